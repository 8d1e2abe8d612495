/*
 * failures.c
 *	  Retries, discards and lists the failed rows of a durable subscription.
 *
 * A row that is waiting or dead is the head of a lane.  Only if a rollback has just made it so, or
 * the extension has not been updated, is it still in the log, in a range of the ledger that has a
 * due time.
 *
 * Transactions that name such a row take turns, by the lock on the subscription's name.  They also
 * hold its key, to keep takers away.  No taker wants a dead lane, so any number of those can be
 * named in one transaction.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "durable/holds.h"
#include "durable/lane_writes.h"
#include "durable/reading.h"
#include "privilege/privilege.h"
#include "subscription/configure.h"
#include "subscription/failures.h"
#include "subscription/read.h"

/* What has come of trying to hold a row that is waiting or dead. */
typedef enum Grasp
{
	GRASP_HELD,
	GRASP_BUSY, /* another transaction has it, or an earlier row of its channel */
	GRASP_NONE, /* it is not waiting or dead, at least not where we have looked */
	GRASP_AGAIN /* something has changed meanwhile */
} Grasp;

typedef struct Listing
{
	Reader *reader;
	FailedSink sink;
	void *arg;
	List *from_log; /* the Ranges that have been listed */
	int next_from_log;
} Listing;

static Range
range_at(const Source *source, uint64 position)
{
	Range range;

	LWLockAcquire(source->ledger->lock, LW_SHARED);
	range = ledger_range_at(source->ledger, position);
	LWLockRelease(source->ledger->lock);
	return range;
}

/* Returns a row that this transaction holds, or NULL. */
static HeldRow *
find_held(Reader *reader, uint64 position)
{
	HeldRow *row = outcomes_find(reader, position);
	SourceItem *item;

	/* Rows from the log of a subscription that is not ordered are known only by their ranges. */
	if (row != NULL || !reader_has_taken(reader, position) || reader_options(reader).is_ordered ||
		(item = source_row_at(&reader->source, position)) == NULL)
		return row;
	return outcomes_note_log_row(reader,
								 lane_key(durable_of(&reader->source)->progress, false, item),
								 position, range_at(&reader->source, position).failures, true);
}

static Grasp
grasp_of(HoldResult result)
{
	if (result == HOLD_TABLE_FULL)
		holds_report_full();
	return result == HOLD_OK ? GRASP_HELD : result == HOLD_DOUBTFUL ? GRASP_AGAIN : GRASP_BUSY;
}

static Grasp
grasp_in_log(Reader *reader, uint64 position, uint64 clock, HeldRow **row)
{
	const Source *source = &reader->source;
	bool is_ordered = reader_options(reader).is_ordered;
	Range range = range_at(source, position);
	Grasp grasp = GRASP_HELD;
	const SourceItem *item;
	uint64 key;

	if (range.start != position || range.due == 0 ||
		(item = source_row_at(source, position)) == NULL)
		return GRASP_NONE;
	if (range.state != RANGE_FREE)
		return GRASP_BUSY;
	key = lane_key(durable_of(source)->progress, is_ordered, item);
	if (is_ordered)
	{
		holds_lock();
		grasp = grasp_of(hold_for_log(durable_of(source), key, clock, GetCurrentTimestamp(), true));
		holds_unlock();
	}
	if (grasp != GRASP_HELD)
		return grasp;
	if (!reader_claim(reader, &range,
					  &(Range){position, position + 1, RANGE_MOVING,
							   .amount = {1, item->channel.length + item->payload.length}}))
		return GRASP_AGAIN;
	*row = outcomes_note_log_row(reader, key, position, range.failures, false);
	return GRASP_HELD;
}

static bool
is_another_channel(const SourceItem *item, void *arg)
{
	SourceItem *head = arg;

	if (spans_equal(item->channel, head->channel))
		head->position = item->position;
	return head->position != item->position;
}

/*
 * Tells whether the log has an unacknowledged row of a channel before its lane's head.  Finishing
 * that head first would bring it back when the earlier row is set aside in front of it.
 */
static bool
has_earlier_row(const Source *source, const SourceItem *head)
{
	SourceItem first = *head;

	for (Range range = range_at(source, 0);
		 range.start < head->position && first.position == head->position;
		 range = range_at(source, Min(range.end, head->position)))
		if (range.state != RANGE_DONE)
			source->methods->scan(source, &(SourceScan){range.start, Min(range.end, head->position),
														1, NULL, is_another_channel, &first});
	return first.position != head->position;
}

static Grasp
grasp_in_lane(Reader *reader, const Logs *logs, uint64 position, uint64 clock, HeldRow **row,
			  Span *error)
{
	DurableSubscription *subscription = durable_of(&reader->source);
	const SourceItem *head;
	Grasp grasp = GRASP_HELD;
	Lane stored;
	Lane lane;

	if (!lane_find_by_head(logs, subscription->progress, position, &stored))
		return GRASP_NONE;
	lane = lane_with_rollbacks(&stored);
	if (lane.failures == 0)
		return GRASP_NONE;
	head = lane_copy_head(logs, &lane);
	if (head != NULL && head->position != position)
		head = NULL;
	if (head != NULL && reader_options(reader).is_ordered && has_earlier_row(&reader->source, head))
		return GRASP_BUSY;
	if (stored.due != NEVER_DUE)
		grasp = grasp_of(hold_for_lane(subscription, &stored, clock));
	else if (lane_read(logs, lane.key).version != stored.version)
		grasp = GRASP_AGAIN;
	if (grasp == GRASP_HELD)
		*row = outcomes_note_lane_row(reader, &stored, head, lane.failures, false);
	*error = lane.error;
	return grasp;
}

/* Holds a row that is waiting or dead, and sets its last error.  The caller must then judge it. */
static Grasp
grasp_failed(Reader *reader, uint64 position, HeldRow **row, Span *error)
{
	Grasp grasp = GRASP_AGAIN;
	bool has_waited = false;

	lock_subscription_name(NameStr(reader->source.name));
	while (grasp == GRASP_AGAIN)
	{
		uint64 clock = holds_clock();
		Logs logs;

		CHECK_FOR_INTERRUPTS();
		/* Rows move from the log to a lane, so we look in that order. */
		grasp = grasp_in_log(reader, position, clock, row);
		if (grasp == GRASP_NONE && durable_open_logs(durable_of(&reader->source), &logs))
		{
			grasp = grasp_in_lane(reader, &logs, position, clock, row, error);
			logs_close(&logs);
		}

		/* It may only be that a commit is recording the row's last rollback. */
		if (grasp == GRASP_BUSY && !has_waited)
		{
			lanes_await_setting_aside();
			has_waited = true;
			grasp = GRASP_AGAIN;
		}
	}
	return grasp;
}

/*
 * Fails a row that this transaction has taken, or gives one that is waiting or dead another attempt.
 * Returns false if another transaction is busy with it.
 */
bool
failure_retry(Reader *reader, uint64 position, const int64 *delay, Span error)
{
	HeldRow *row = find_held(reader, position);
	Span last_error = row != NULL && row->verdict != NULL ? row->verdict->error : (Span){0};
	Grasp grasp = row != NULL ? GRASP_HELD : grasp_failed(reader, position, &row, &last_error);
	Verdict verdict = {.error = error.data != NULL ? error : last_error, .gives_back = true};

	if (grasp == GRASP_BUSY)
		return false;
	if (grasp == GRASP_NONE || (row->verdict != NULL && row->verdict->is_discarded))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("subscription \"%s\" has no such notification to retry",
							   NameStr(reader->source.name)),
						errdetail("It has not been taken by this transaction, and is neither "
								  "waiting nor dead."),
						errhint("Call fastnotify_retry() in the transaction of the take.")));
	verdict.failures = row->is_attempt ? one_more_failure(row->failures) : row->failures;
	if (row->is_attempt)
	{
		Options options = reader_options(reader);

		verdict.due = retry_due(&options.retries, verdict.failures, true);
	}
	if (verdict.due == 0 || (delay != NULL && verdict.due != NEVER_DUE))
		verdict.due = GetCurrentTimestamp() + (delay != NULL ? *delay : 0);
	outcomes_judge(row, verdict);
	return true;
}

/* Drops a row that is waiting or dead.  Returns false if there is none, or somebody is busy with it. */
bool
failure_discard(Reader *reader, uint64 position)
{
	HeldRow *row = find_held(reader, position);
	Span error;

	if (row != NULL ? (row->verdict != NULL ? row->verdict->is_discarded : row->failures == 0)
					: grasp_failed(reader, position, &row, &error) != GRASP_HELD)
		return false;
	outcomes_judge(row, (Verdict){.is_discarded = true, .gives_back = row->verdict != NULL});
	return true;
}

static void
list_row(const Listing *listing, const SourceItem *item, const Verdict *state)
{
	const Source *source = &listing->reader->source;
	const HeldRow *held = outcomes_find(listing->reader, item->position);
	SourceItem shown = *item;

	/* The caller's own verdicts have been listed already. */
	if (held != NULL && held->verdict != NULL && held->verdict != state)
		return;
	if (!privilege_has(source->owner, item->channel, PRIVILEGE_LISTEN))
		shown.payload = (Span){0};
	listing->sink((Cursor){source->token, item->position + 1}, &shown, state, listing->arg);
}

static void
list_own_verdicts(const Listing *listing)
{
	const Source *source = &listing->reader->source;
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify failed", ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;

	foreach(cell, outcomes_list_judged(listing->reader))
	{
		const HeldRow *row = lfirst(cell);
		MemoryContext caller = MemoryContextSwitchTo(context);
		const SourceItem *item = NULL;
		Logs logs;

		if (!row->verdict->is_discarded && !row->is_in_lane)
			item = source_row_at(source, row->position);
		else if (!row->verdict->is_discarded && durable_open_logs(durable_of(source), &logs))
		{
			item = lane_copy_head(&logs, &(Lane){row->key, .head = row->position});
			logs_close(&logs);
		}
		if (item != NULL)
			list_row(listing, item, row->verdict);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
}

static bool
list_log_row(const SourceItem *item, void *arg)
{
	const Listing *listing = arg;
	const Range *range = llast(listing->from_log);

	list_row(listing, item, &(Verdict){.failures = range->failures, .due = range->due});
	return true;
}

static void
list_from_log(Listing *listing)
{
	const Source *source = &listing->reader->source;

	for (Range range = range_at(source, 0); range.end != LAST_POSITION;
		 range = range_at(source, range.end))
	{
		if (range.due == 0)
			continue;
		listing->from_log = lappend(listing->from_log, palloc(sizeof(Range)));
		*(Range *) llast(listing->from_log) = range;
		source->methods->scan(
			source, &(SourceScan){range.start, range.end, 1, NULL, list_log_row, listing});
	}
}

/* Tells whether a row was listed while it was in the log.  They are asked about in order. */
static bool
was_in_log(Listing *listing, uint64 position)
{
	while (listing->next_from_log < list_length(listing->from_log))
	{
		const Range *range = list_nth(listing->from_log, listing->next_from_log);

		if (range->end > position)
			return range->start <= position;
		listing->next_from_log++;
	}
	return false;
}

static Sweep
list_lane(const Logs *logs, const Lane *stored, void *arg)
{
	const SourceItem *head;
	Lane lane = lane_with_rollbacks(stored);

	if (lane.failures > 0 && !was_in_log(arg, lane.head) &&
		(head = lane_copy_head(logs, &lane)) != NULL)
		list_row(arg, head, &(Verdict){false, lane.failures, lane.due, lane.error});
	return SWEEP_KEEP;
}

/* Lists the rows that are waiting or dead, as they will be if this transaction commits. */
void
failures_list(Reader *reader, FailedSink sink, void *arg)
{
	Listing listing = {reader, sink, arg};

	read_check_rights(&reader->source);
	list_own_verdicts(&listing);
	list_from_log(&listing);
	(void) lanes_sweep(durable_of(&reader->source), LIST_HEADS, PG_INT64_MAX, list_lane, &listing);
}
