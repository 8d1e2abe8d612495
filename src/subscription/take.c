/*
 * take.c
 *	  Takes rows from a subscription of either kind.
 *
 * A durable subscription has rows in three places, which are tried in this order: lanes whose head
 * has failed and is due, lanes that are ready, and the log.  The first hold older rows than the last.
 *
 * A row that has failed comes alone.  If there were always one due, as when each of many calls to a
 * dead endpoint takes long, nothing else would be taken.  So after a row that was retried or had to wait, the next
 * take looks at such rows last.  That alone would leave one batch for each call that times out, so if
 * the row was held for long, all takes do that for as long again.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/test_step.h"
#include "durable/holds.h"
#include "durable/reading.h"
#include "subscription/cursors.h"
#include "subscription/ordered.h"
#include "subscription/outcomes.h"
#include "subscription/take.h"
#include "subscription/takers.h"
#include "subscription/unordered.h"

/* The first rows of a lane, which are being read. */
typedef struct LaneBatch
{
	Take *take;
	const Lane *lane;
	uint64 limit; /* rows from this position on may have others of their channel before them */
	FullTransactionId next_xid;
	List *items;
	uint64 bytes;
	bool is_returned; /* or left out, for lack of a right */
	bool has_rows;	  /* is there any, whether or not it may be taken? */
} LaneBatch;

typedef struct LaneTake
{
	Take *take;
	LaneList list;
} LaneTake;

static bool
add_to_batch(const SourceItem *item, int32 failures, void *arg)
{
	LaneBatch *batch = arg;
	const Take *take = batch->take;

	batch->has_rows = true;
	if (item->position >= batch->limit ||
		(batch->items != NIL && (failures > 0 || item->position < batch->lane->suspect_upto)) ||
		(take->sink != NULL && item->position >= durable_of(&take->reader->source)->loaded_at &&
		 !snapshot_sees(GetActiveSnapshot(), item->sender_xid, batch->next_xid)))
		return false;
	batch->items = lappend(batch->items, source_item_copy(item));
	batch->bytes += item->channel.length + item->payload.length;
	return batch->lane->failures == 0 && take->rows + list_length(batch->items) < take->max_count &&
		   take->bytes + batch->bytes < MAX_CALL_BYTES;
}

/* Returns the rows of a lane that is now held.  "stored" is its state without the rollbacks. */
static void
put_batch(Take *take, const LaneBatch *batch, const Lane *stored)
{
	const Lane *lane = batch->lane;
	ListCell *cell;

	if (batch->items == NIL)
		outcomes_note_lane_row(take->reader, stored, NULL, 0, true);
	foreach(cell, batch->items)
	{
		outcomes_note_lane_row(take->reader, stored, lfirst(cell), lane->failures, true);
		if (batch->is_returned)
			take_put(take, lfirst(cell), lane->failures);
	}
}

/* Tells whether a take has room for a lane's head. */
static bool
has_room_for(const Take *take, const Lane *lane)
{
	return take_wants_more(take) && (lane->failures == 0 || take->rows == 0);
}

static Sweep
hold_batch(Take *take, LaneList list, const LaneBatch *batch, const Lane *stored)
{
	Rollback rollback;

	test_step("lane-holding");
	switch (hold_for_lane(durable_of(&take->reader->source), stored, take->clock))
	{
		case HOLD_OK:
			put_batch(take, batch, stored);
			take->has_retried |= list == LIST_FAILED;
			break;
		case HOLD_TABLE_FULL:
			take->is_closed = take->lacks_holds = true;
			return SWEEP_STOP;
		case HOLD_DOUBTFUL:
			take->has_doubted = true;
			return SWEEP_KEEP;
		case HOLD_BUSY:
		case HOLD_BUSY_LONG:
			break;
	}
	return hold_peek_at_lane(stored, list, &rollback) ? SWEEP_PASS : SWEEP_KEEP;
}

static Sweep
take_from_lane(const Logs *logs, const Lane *stored, void *arg)
{
	Take *take = ((LaneTake *) arg)->take;
	LaneList list = ((LaneTake *) arg)->list;
	Lane lane = *stored;
	LaneBatch batch = {take, &lane, LAST_POSITION};
	Rollback rollback;

	if (!has_room_for(take, stored))
		return SWEEP_STOP;
	if (hold_peek_at_lane(stored, list, &rollback))
		return SWEEP_PASS;
	lane_apply_rollback(&lane, &rollback);
	if (rollback.due != 0 && take_must_wait_for(take, rollback.due))
		return SWEEP_KEEP;

	/* A rollback or a crash can leave an earlier row of the channel in the log. */
	if (take->order != NULL)
	{
		take_in_order(take, lane.head);
		batch.limit = order_limit(take, lane.key);
	}
	if (!has_room_for(take, &lane) || batch.limit <= lane.head)
		return SWEEP_KEEP;

	batch.next_xid = ReadNextFullTransactionId();
	lane_visit_rows(logs, lane.key, lane.head, add_to_batch, &batch);
	if (batch.items == NIL && batch.has_rows)
		return SWEEP_KEEP;

	/* The rows have one channel, and if the last is left out, all are. */
	batch.is_returned =
		batch.items != NIL && read_may_return(&take->reader->source, llast(batch.items));
	if (take->sink != NULL)
		return hold_batch(take, list, &batch, stored);
	take->rows++;
	return SWEEP_STOP;
}

static void
take_from_list(Take *take, LaneList list)
{
	int64 next = lanes_sweep(durable_of(&take->reader->source), list, take->now, take_from_lane,
							 &(LaneTake){take, list});

	if (next > take->now)
		take->next_due = Min(take->next_due, next);
	else
		take->leaves_more = true;
}

/* Goes through the subscription once. */
static void
attempt(Take *take, const TakeMode *mode, bool with_waiting)
{
	take->now = GetCurrentTimestamp();
	take->due_by = with_waiting ? take->now : 0;
	take->has_doubted = false;
	if (mode->is_ordered || mode->has_lanes)
		take->clock = holds_clock();
	if (mode->is_ordered)
		order_begin(take);
	if (mode->has_lanes && with_waiting)
		take_from_list(take, LIST_FAILED);
	if (mode->has_lanes && take_wants_more(take))
		take_from_list(take, LIST_READY);
	if (mode->is_ordered)
		take_in_order(take, LAST_POSITION);
	else
		take_in_any_order(take);
}

static void
run(Take *take, const TakeMode *mode)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify take", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	bool with_waiting = !mode->favors_fresh || take->sink == NULL;

	for (;;)
	{
		attempt(take, mode, with_waiting);
		if (take->rows > 0 || !take_wants_more(take) || (with_waiting && !take->has_doubted))
			break;
		with_waiting = true;
		MemoryContextReset(context);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Returns and holds the oldest rows that are free and due. */
void
take_rows(Reader *reader, uint64 max_count, const RowSink *sink)
{
	Take take = {reader, sink, max_count, .next_due = NEVER_DUE};
	Ledger *ledger = reader->source.ledger;
	TakeMode mode;

	read_check_rights(&reader->source);
	mode = taker_enter(reader);
	run(&take, &mode);
	if (take.rows == 0 && take.lacks_holds)
		holds_report_full();
	if (take.rows > 0)
		cursors_note_take();
	taker_note_take(reader, &mode, take.rows > 0 ? take.oldest : DT_NOEND, take.has_retried);
	if (take.rows > 0)
		pg_atomic_write_u64(&ledger->promised_at, 0);
	if (take.rows > 0 && take.leaves_more)
		ledger_wake_taker(ledger);
}

/*
 * Tells whether a take, with a new snapshot, would return a row.  If not, it sets the time at which
 * one may fall due.
 */
bool
take_is_possible(Reader *reader, TimestampTz *next_due)
{
	Take take = {reader, NULL, 1, .next_due = NEVER_DUE};
	TakeMode mode = taker_mode(reader);

	read_check_rights(&reader->source);
	run(&take, &mode);
	*next_due = take.next_due;
	return take.rows > 0;
}
