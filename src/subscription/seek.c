/*
 * seek.c
 *	  Moves what a durable subscription has acknowledged, back or forward.
 *
 * The log only ever adds to acknowledgements, attempts and lanes, and a seek must undo all three.  So their
 * rows do not have the subscription's id, but its "progress": the id plus the number of its seeks.  A seek
 * writes one row, with the next number and the position.  If that commits, loading and reclaiming find none
 * of the older rows, and if it does not, nothing has happened.  That covers savepoints, crashes and copies.
 *
 * Shared memory changes at the commit, by what the statement has worked out.  For that to be still true,
 * the statement waits for all who may hold rows, and keeps new ones out.  Its own transaction can neither
 * use the backlog nor be prepared.  Senders go on, since they only add behind the horizon.  History does
 * not expire meanwhile, because that needs the lock on the name.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/settings.h"
#include "base/test_step.h"
#include "durable/controls.h"
#include "durable/history.h"
#include "durable/lanes.h"
#include "durable/reading.h"
#include "durable/segments.h"
#include "subscription/configure.h"
#include "subscription/read.h"
#include "subscription/seek.h"
#include "subscription/takers.h"

/* Between which positions a seek can go. */
typedef struct Reach
{
	uint64 start;
	TimestampTz gone_until; /* nothing before the start was sent later */
	uint64 horizon;
} Reach;

typedef struct TimeSearch
{
	TimestampTz since;
	uint64 position; /* after the last notification that was older */
} TimeSearch;

/* Waits until nobody else is using the backlog, and it has been counted. */
static Reach
begin_seek(Reader *reader, const Definition *definition)
{
	const DurableSubscription *subscription = durable_of(&reader->source);
	Reach reach;

	takers_exclude(reader, definition);
	reader_await_count(reader, false);
	LWLockAcquire(subscription->ledger.lock, LW_SHARED);
	reach = (Reach){history_start(subscription), history_gone_until(subscription)};

	/* If this transaction has switched history off, it will be gone before the seek takes effect. */
	if (durable_options(subscription).retain == 0)
	{
		reach.start = Max(reach.start, ledger_last_done(&subscription->ledger));
		reach.gone_until = Max(reach.gone_until, subscription->history.acknowledged_at);
	}
	LWLockRelease(subscription->ledger.lock);
	reach.horizon = durable_await_horizon(subscription);
	return reach;
}

static void
refuse_gone(const Source *source)
{
	ereport(ERROR, (errcode(ERRCODE_FASTNOTIFY_GAP),
					errmsg("cannot seek to there in subscription \"%s\"", NameStr(source->name)),
					errdetail("Some notifications after that point may no longer be retained."),
					errhint("Seek to a later point.")));
}

static bool
count_revived(const SourceItem *item, void *arg)
{
	Seek *seek = arg;

	if (seek->revived.count == 0)
		seek->oldest = item->commit_time;
	amount_add(&seek->revived, (Amount){1, item->channel.length + item->payload.length});
	return true;
}

static bool
count_skipped(const SourceItem *item, void *seek)
{
	amount_add(&((Seek *) seek)->skipped, (Amount){1, item->channel.length + item->payload.length});
	return true;
}

static bool
note_backlog(const SourceItem *item, void *seek)
{
	((Seek *) seek)->leaves_backlog = true;
	return false;
}

static void
scan_between(const Source *source, uint64 from, uint64 to,
			 bool (*visit)(const SourceItem *, void *), void *arg)
{
	CHECK_FOR_INTERRUPTS();
	(void) source->methods->scan(source, &(SourceScan){from, to, 1, NULL, visit, arg});
}

/* Works out what a seek does to the backlog.  Rows in lanes count as acknowledged in the log. */
static Seek
weigh(const Source *source, uint64 position, const Reach *reach)
{
	Seek seek = {position};

	test_step("seek-placed");
	for (uint64 from = 0; from != LAST_POSITION;)
	{
		Range range = read_next_range(source, from, NULL);

		/* If the range starts after "from", all in between is acknowledged. */
		scan_between(source, Max(from, position),
					 range.state == RANGE_DONE ? range.end : range.start, count_revived, &seek);
		if (range.state != RANGE_DONE)
			scan_between(source, range.start, Min(range.end, position), count_skipped, &seek);
		from = range.end;
	}
	scan_between(source, position, reach->horizon, note_backlog, &seek);
	return seek;
}

static Sweep
note_lane(const Logs *logs, const Lane *lane, void *found)
{
	*(bool *) found = true;
	return SWEEP_STOP;
}

/*
 * Whoever goes back wants to have more, and may not think of the rows that have been failing since
 * before that point.  So such a seek must not pass over anything unfinished, in the log or in a lane.
 */
static void
refuse_to_drop(const Source *source, const Seek *seek)
{
	bool found = seek->skipped.count > 0;

	if (!found)
		(void) lanes_sweep(durable_of(source), LIST_HEADS, seek->position, note_lane, &found);
	if (found)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("seeking back would drop notifications of subscription \"%s\"",
						NameStr(source->name)),
				 errdetail("Some before the new position are still pending, waiting or dead."),
				 errhint("Take or discard them first.  To drop them all, commit a seek to infinity "
						 "first.")));
}

/* History never makes a sender fail, but it does once a seek has turned it into backlog. */
static void
check_room(const Source *source, const Seek *seek)
{
	uint64 limit = SETTING_BYTES(max_durable_backlog);
	Amount backlog = seek->revived;

	LWLockAcquire(source->ledger->lock, LW_SHARED);
	amount_add(&backlog, durable_of(source)->pending);
	LWLockRelease(source->ledger->lock);
	amount_subtract(&backlog, seek->skipped);
	if (backlog_size(backlog) > limit)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("this seek would fill the backlog of durable subscription \"%s\"",
							   NameStr(source->name)),
						errdetail("Senders on its channels would fail."),
						errhint("Seek to a later point, or increase \"%s\".",
								"fastnotify.max_durable_backlog")));
	if (backlog_size(backlog) > limit / 2)
		durable_warn_half_full(NameStr(source->name));
}

static uint64
finish_seek(Reader *reader, const Definition *definition, Seek seek)
{
	if (reader_options(reader).is_history_only && seek.leaves_backlog)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot seek back in subscription \"%s\", which is history only",
							   NameStr(reader->source.name)),
						errhint("Use fastnotify_read(), or switch history_only off first.")));
	if (seek.revived.count > 0)
	{
		refuse_to_drop(&reader->source, &seek);
		check_room(&reader->source, &seek);
	}
	durable_seek(definition, seek);
	return seek.position;
}

uint64
seek_to_position(Reader *reader, const Definition *definition, uint64 after)
{
	Reach reach = begin_seek(reader, definition);

	if (after < reach.start)
		refuse_gone(&reader->source);
	history_check_id(&reader->source, after);
	return finish_seek(reader, definition, weigh(&reader->source, after, &reach));
}

static bool
pass_if_older(const SourceItem *item, void *arg)
{
	TimeSearch *search = arg;

	if (item->commit_time >= search->since)
		return false;
	search->position = item->position + 1;
	return true;
}

/* Goes to just before the first notification that has this commit time or a later one. */
uint64
seek_to_time(Reader *reader, const Definition *definition, TimestampTz since)
{
	const Source *source = &reader->source;
	DurableSubscription *subscription = durable_of(source);
	Reach reach = begin_seek(reader, definition);
	TimeSearch search = {since};
	Seek seek;

	if (since == DT_NOEND)
		search.position = Max(history_last_id(subscription, reach.horizon), reach.start);
	else
	{
		search.position = segments_skip_older(subscription, reach.start, since);
		scan_between(source, search.position, reach.horizon, pass_if_older, &search);
	}
	seek = weigh(source, search.position, &reach);

	/* Minus infinity asks for all that there is, so it counts as going back even if it revives nothing. */
	if (since == DT_NOBEGIN)
		refuse_to_drop(source, &seek);
	else if (seek.position == reach.start && since <= reach.gone_until)
		refuse_gone(source);
	return finish_seek(reader, definition, seek);
}
