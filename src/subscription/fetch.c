/*
 * fetch.c
 *	  Fetches from a subscription of either kind, and acknowledges up to an id.
 *
 * A fetch reads the log a portion at a time.  Rows that takers have failed may have been set aside
 * from there, and fetch_aside.c finds those.  They go from the log to a lane and never back, so a
 * fetch always looks in that order.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "durable/controls.h"
#include "durable/history.h"
#include "durable/lane_writes.h"
#include "subscription/configure.h"
#include "subscription/fetch.h"
#include "subscription/fetch_aside.h"
#include "subscription/read.h"
#include "subscription/takers.h"

/* A fetch that is under way. */
typedef struct Fetch
{
	Reader *reader;
	const RowSink *sink;
	uint64 max_count;
	uint64 rows;
	uint64 bytes;
} Fetch;

static uint64
acknowledged_position(const Source *source)
{
	uint64 position;

	LWLockAcquire(source->ledger->lock, LW_SHARED);
	position = source->ledger->acknowledged;
	LWLockRelease(source->ledger->lock);
	return position;
}

static Range
last_fetch(const Source *source)
{
	Range range;

	LWLockAcquire(source->ledger->lock, LW_SHARED);
	range = source->ledger->last_fetch;
	LWLockRelease(source->ledger->lock);
	return range;
}

static bool
note_position(const SourceItem *item, void *arg)
{
	*(uint64 *) arg = item->position + 1;
	return false;
}

/* A fetch knows nothing of channels that takers hold. */
static void
check_fetchable(const Reader *reader)
{
	if (reader->source.is_durable && reader_options(reader).is_ordered)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot fetch from ordered subscription \"%s\"",
							   NameStr(reader->source.name)),
						errhint("Read it with fastnotify_take().")));
}

/* Returns the last acknowledged position, as it will be if this transaction commits. */
uint64
fetch_resume_position(const Reader *reader)
{
	uint64 position = acknowledged_position(&reader->source);
	const Seek *seek = durable_staged_seek(durable_of(&reader->source));

	if (seek != NULL)
		return seek->position;

	/* Such an id is only good for a read, and stays so if it is a notification's. */
	if (reader->source.is_durable && reader_options(reader).is_history_only)
		return history_last_id(durable_of(&reader->source), position);
	if (reader->source.is_durable && !reader_options(reader).is_ordered)
		position = aside_acknowledged(reader, position, true);
	return Max(position, reader->acknowledged);
}

/* Raises an error unless a reader can go on from this position without missing anything. */
void
fetch_check_position(const Reader *reader, uint64 after)
{
	const Source *source = &reader->source;
	uint64 acknowledged = acknowledged_position(source);
	uint64 found = 0;

	check_fetchable(reader);
	if (after > acknowledged)
	{
		if (last_fetch(source).end == after)
			return;
		source->methods->scan(source,
							  &(SourceScan){after - 1, after, 1, NULL, note_position, &found});
		if (found == after || aside_has_row(reader, after - 1, after))
			return;
		acknowledged = acknowledged_position(source);
		if (after > acknowledged)
			source->methods->report_unknown(source, after);
	}
	if (after < acknowledged && after < aside_acknowledged(reader, acknowledged, false))
		report_gap(NameStr(source->name), "A later id was acknowledged.");
}

static void
report_conflict(const Source *source)
{
	ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("could not acknowledge notifications of subscription \"%s\" due to a "
						   "concurrent reader",
						   NameStr(source->name)),
					errdetail("Another transaction has acknowledged or holds some that this one "
							  "has fetched."),
					errhint("Roll back, and resume from the last acknowledged id.")));
}

static bool
count_item(const SourceItem *item, void *arg)
{
	amount_add(arg, (Amount){1, item->channel.length + item->payload.length});
	return true;
}

static Amount
amount_between(const Source *source, uint64 start, uint64 end)
{
	Range fetched = last_fetch(source);
	Amount amount = {0};

	if (fetched.start == start && fetched.end == end)
		return fetched.amount;
	source->methods->scan(source,
						  &(SourceScan){start, end, end - start, NULL, count_item, &amount});
	return amount;
}

/*
 * Holds all before a position, except what takers hold.  What this transaction has fetched,
 * it may have acted on, so it must be the only one to acknowledge that.
 */
static void
acknowledge(Reader *reader, uint64 after)
{
	const Source *source = &reader->source;
	uint64 position = reader->acknowledged;
	uint64 awaited = LAST_POSITION;

	while (position < after)
	{
		Range seen = read_next_range(source, position, NULL);
		Range wanted = {seen.start, Min(seen.end, after), RANGE_ACKNOWLEDGING};

		CHECK_FOR_INTERRUPTS();
		if (reader_has_fetched(reader, position,
							   seen.state == RANGE_FREE ? Min(seen.start, after) : wanted.end))
			report_conflict(source);
		if (seen.start >= after)
			break;
		refuse_dead_row(source, seen.due);

		/* No taker has a row that is being set aside.  It is about to be in a lane, or free again. */
		if (seen.state == RANGE_MOVING && awaited != position)
		{
			lanes_await_setting_aside();
			awaited = position;
			continue;
		}
		if (seen.state == RANGE_FREE || seen.state == RANGE_ACKNOWLEDGING)
		{
			wanted.amount = amount_between(source, wanted.start, wanted.end);
			if (!reader_claim(reader, &seen, &wanted))
				continue;
		}
		position = wanted.end;
	}
	if (!aside_acknowledge(reader, after))
		report_conflict(source);
}

static void
remember_fetch(const Source *source, const Range *range, bool goes_on)
{
	Range *last = &source->ledger->last_fetch;

	LWLockAcquire(source->ledger->lock, LW_EXCLUSIVE);
	if (goes_on && last->end == range->start)
	{
		last->end = range->end;
		amount_add(&last->amount, range->amount);
	}
	else
		*last = *range;
	LWLockRelease(source->ledger->lock);
}

static void
put_row(Fetch *fetch, const SourceItem *item)
{
	fetch->sink->put((Cursor){fetch->reader->source.token, item->position + 1}, item, 0,
					 fetch->sink->arg);
	fetch->rows++;
	fetch->bytes += item->channel.length + item->payload.length;
}

static void
put_portion(Fetch *fetch, const Portion *portion)
{
	ListCell *cell;

	reader_note_fetched(fetch->reader, ((SourceItem *) linitial(portion->items))->position,
						portion->range.end);
	remember_fetch(portion->source, &portion->range, fetch->rows > 0);
	if (fetch->rows == 0)
		fetch->reader->oldest_left = portion->first_time;
	foreach(cell, portion->items)
		put_row(fetch, lfirst(cell));
}

/* Returns the position of a list's item, or LAST_POSITION after the last. */
static uint64
position_of(const List *items, int index)
{
	return index < list_length(items) ? ((SourceItem *) list_nth(items, index))->position
									  : LAST_POSITION;
}

/* Puts rows from the log and from lanes in order.  One that has just moved can be among both. */
static void
put_merged(Fetch *fetch, const Portion *portion, const AsideRows *aside)
{
	int next_in_log = 0;
	int next_aside = 0;

	while (fetch->rows < fetch->max_count)
	{
		uint64 in_log = position_of(portion->items, next_in_log);
		uint64 in_lane = position_of(aside->items, next_aside);

		if (Min(in_log, in_lane) >= aside->reached)
			break;
		if (in_lane <= in_log)
		{
			aside_note_fetched(fetch->reader, in_lane);
			put_row(fetch, list_nth(aside->items, next_aside++));
			next_in_log += in_lane == in_log;
		}
		else
		{
			reader_note_fetched(fetch->reader, in_log, in_log + 1);
			put_row(fetch, list_nth(portion->items, next_in_log++));
		}
	}
}

/* Puts some rows from a position on, and advances that.  Returns whether more may follow. */
static bool
fetch_some(Fetch *fetch, uint64 *position)
{
	const Source *source = &fetch->reader->source;
	uint64 wanted = fetch->max_count - fetch->rows;
	Range range = read_next_unacknowledged(source, *position);
	Portion portion = read_portion(source, &range, wanted, true);
	AsideRows aside = aside_read(fetch->reader, *position, portion.reached, wanted);

	if (aside.reached > range.start)
		refuse_dead_row(source, range.due);
	if (aside.items != NIL || aside.reached < portion.reached)
		put_merged(fetch, &portion, &aside);
	else if (portion.rows > 0)
		put_portion(fetch, &portion);
	*position = aside.reached;
	return aside.reached < portion.reached ? aside.is_full
										   : portion.is_full || portion.reached >= range.end;
}

/* Acknowledges all before a position, and returns the unacknowledged rows that follow it. */
void
fetch_rows(Reader *reader, uint64 after, uint64 max_count, const RowSink *sink)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify portion", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Fetch fetch = {reader, sink, max_count};

	read_check_rights(&reader->source);
	fetcher_enter(reader);
	fetch_check_position(reader, after);
	acknowledge(reader, after);
	while (fetch.rows < max_count && fetch.bytes < MAX_CALL_BYTES && fetch_some(&fetch, &after))
		MemoryContextReset(context);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Tells whether a fetch from this position, with a new snapshot, would come to a row. */
bool
fetch_is_possible(const Reader *reader, uint64 after)
{
	TimestampTz commit_time;

	return read_find_row(&reader->source, after, NULL, &commit_time) ||
		   aside_has_row(reader, after, LAST_POSITION);
}
