/*
 * set_aside.c
 *	  Moves what takers have to pass over into lanes, and records rollbacks.
 *
 * That is what rollbacks have left waiting or dead, and in an ordered subscription all free rows up
 * to where a taker has asked for it.  Setting a row aside is never wrong, only unnecessary, so
 * nothing is checked again here.
 *
 * A take does not do this itself.  It would keep those rows from others for as long as its
 * transaction is open, and its rollback would waste the work.  Instead the next reader that commits
 * does one step just before that, and the database's worker does the rest if there is more.  Until
 * then takers pass over the rows, which is right but slower.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/test_step.h"
#include "durable/budget.h"
#include "durable/holds.h"
#include "durable/lane_writes.h"
#include "durable/maintenance.h"
#include "durable/reading.h"
#include "durable/set_aside.h"

/* These bound what is read at a time, and so by how much a step can overrun. */
#define MAX_PORTION_ROWS 128
#define MAX_PORTION_BYTES (256 * 1024)

/* Reading through so many other positions is cheaper than starting a new scan. */
#define MAX_SCAN_GAP 512

/* With more ranges than this, takers are cutting up the ledger faster than it is being mended. */
#define MANY_RANGES 1024

/* After so many rollbacks, or commits that could not do a step, the worker is called. */
#define MAX_POSTPONED 32

/* The step of the current transaction. */
static struct
{
	Source source; /* with a reference, if there is a step */
	bool is_ordered;
	uint64 upto;
	Budget budget;
	uint64 headed[64]; /* some keys whose lanes have a head before all that is yet to be added */
	List *moved;	   /* Ranges */
	bool is_in_worker; /* which goes on to other subscriptions */
	bool has_written;
	bool is_complete;
} step;

/* Some free ranges that are close to each other, and their first rows. */
typedef struct Portion
{
	Range ranges[MAX_PORTION_ROWS];
	List *items[MAX_PORTION_ROWS];
	bool follows_open[MAX_PORTION_ROWS]; /* is a range just before it unacknowledged? */
	int count;
	int current;
	Amount amount;
} Portion;

/*
 * Asks for the free rows before a position to be set aside.  If they are many, the worker starts on
 * them at once, since the caller may not commit for a long time.
 */
void
set_aside_request(DurableSubscription *subscription, uint64 upto, bool is_much)
{
	bool calls_worker = false;

	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	subscription->set_aside_upto = Max(subscription->set_aside_upto, upto);
	if (is_much && !subscription->ledger.closed)
		calls_worker = subscription->database->has_much_to_set_aside = true;
	LWLockRelease(subscription->ledger.lock);
	if (calls_worker)
		maintenance_call_worker();
}

/* A full disk is left to those who empty it.  The caller has the ledger's lock. */
static bool
is_due(const DurableSubscription *subscription)
{
	return !subscription->ledger.closed &&
		   (subscription->set_aside_upto != 0 || subscription->ledger.has_delays ||
			(subscription->lanes != NULL && !dlist_is_empty(&subscription->lanes->rollbacks))) &&
		   subscription->sole_user == 0 && !subscription->database->lacks_space &&
		   !subscription->database->may_be_restoring;
}

/* Notes that a transaction has ended without a step.  Cannot fail. */
void
set_aside_postpone(DurableSubscription *subscription)
{
	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	if (is_due(subscription) && ++subscription->postponed >= MAX_POSTPONED)
	{
		subscription->database->has_much_to_set_aside = true;
		subscription->postponed = 0;
	}
	LWLockRelease(subscription->ledger.lock);
}

/* Begins a step.  A change of "ordered" that begins after this waits for our lock of the lanes. */
static void
adopt(DurableSubscription *subscription)
{
	Assert(LWLockHeldByMeInMode(subscription->ledger.lock, LW_EXCLUSIVE));
	subscription->postponed = 0;
	durable_source_of(subscription, &step.source);
	step.is_ordered = subscription->is_ordered;
	step.upto = subscription->set_aside_upto;
	subscription->database->has_much_to_set_aside &= !subscription->database->lacks_worker;
	step.has_written = step.is_complete = false;
}

/*
 * Tells whether this transaction is to do a step, and if so takes the lock of the lanes.  It does
 * not wait for that, unless the work is piling up.  The library of 1.1 would not know of lanes,
 * so there are none until the extension has been updated.
 */
bool
set_aside_begin(DurableSubscription *subscription)
{
	LWLock *lock = subscription->ledger.lock;
	bool must_wait;
	bool is_wanted;

	LWLockAcquire(lock, LW_SHARED);
	is_wanted = is_due(subscription);
	must_wait =
		is_wanted &&
		(subscription->ledger.count > MANY_RANGES ||
		 (subscription->database->has_much_to_set_aside && subscription->database->lacks_worker));
	LWLockRelease(lock);
	if (likely(!is_wanted) || extension_is_1_1())
		return false;
	if (!lanes_lock(ExclusiveLock, must_wait))
	{
		set_aside_postpone(subscription);
		return false;
	}
	LWLockAcquire(lock, LW_EXCLUSIVE);
	if ((is_wanted = is_due(subscription)))
		adopt(subscription);
	LWLockRelease(lock);
	if (!is_wanted)
		lanes_unlock(ExclusiveLock);
	return is_wanted;
}

/* Returns false if the budget has run out. */
static bool
record_rollbacks(LaneWriter *writer)
{
	Rollback rollback;
	uint64 key;

	while (hold_next_rollback(durable_of(&step.source), &key, &rollback))
	{
		Lane old = lane_writer_read(writer, key);
		Lane lane = old;

		lane_apply_rollback(&lane, &rollback);
		lane_replace(writer, &old, lane);
		step.has_written = true;
		if (!budget_spend(&step.budget, 0))
			return false;
	}
	return true;
}

static bool
add_to_portion(const SourceItem *item, void *arg)
{
	Portion *portion = arg;

	while (portion->ranges[portion->current].end <= item->position)
		portion->current++;
	if (item->position < portion->ranges[portion->current].start)
		return true;
	portion->items[portion->current] =
		lappend(portion->items[portion->current], source_item_copy(item));
	amount_add(&portion->amount, (Amount){1, item->channel.length + item->payload.length});
	return portion->amount.count < MAX_PORTION_ROWS && portion->amount.bytes < MAX_PORTION_BYTES;
}

/* Lists the next ranges to set aside, from a position on.  Returns false if there are none. */
static bool
list_ranges(uint64 position, Portion *portion)
{
	Ledger *ledger = step.source.ledger;

	LWLockAcquire(ledger->lock, LW_SHARED);
	position = ledger_first_free(ledger, position).start;
	while (position != LAST_POSITION && portion->count < lengthof(portion->ranges))
	{
		Range range = ledger_range_at(ledger, position);

		position = range.end;
		if (range.state == RANGE_FREE && (range.due != 0 || range.start < step.upto))
		{
			range.end = range.due != 0 ? range.end : Min(range.end, step.upto);
			portion->ranges[portion->count++] = range;
			if (range.end < position)
				break;
		}
		else if (portion->count > 0 && range.end - range.start > MAX_SCAN_GAP)
			break;
		else if (portion->count > 0 && range.state != RANGE_DONE)
			portion->follows_open[portion->count] = true;
	}
	LWLockRelease(ledger->lock);
	return portion->count > 0;
}

/* Holds the first part of a range, which has these rows.  Returns false if that cannot be done now. */
static bool
hold_range(const Range *seen, uint64 end, const List *items)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Ledger *ledger = step.source.ledger;
	Range wanted = {seen->start, end, RANGE_MOVING};
	Range *moved = palloc0(sizeof(Range));
	ListCell *cell;
	bool is_held;

	step.moved = lappend(step.moved, moved);
	MemoryContextSwitchTo(caller);
	foreach(cell, items)
	{
		const SourceItem *item = lfirst(cell);

		amount_add(&wanted.amount, (Amount){1, item->channel.length + item->payload.length});
	}
	LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
	is_held = ledger_has_room(ledger, &wanted) && ledger_hold(ledger, seen, &wanted, false);
	LWLockRelease(ledger->lock);
	if (is_held)
		*moved = wanted;
	step.has_written |= is_held;
	return is_held;
}

/* Returns the start of a held range, with what the ledger has skipped just before it. */
static uint64
with_skipped(uint64 start)
{
	Ledger *ledger = step.source.ledger;

	LWLockAcquire(ledger->lock, LW_SHARED);
	if (start == ledger->floor)
		start = ledger->acknowledged;
	LWLockRelease(ledger->lock);
	return start;
}

static void
write_rows(LaneWriter *writer, const Range *range, const List *items)
{
	uint64 start = with_skipped(range->start);
	ListCell *cell;

	foreach(cell, items)
	{
		const SourceItem *item = lfirst(cell);
		uint64 key = lane_key(durable_of(&step.source)->progress, step.is_ordered, item);
		uint64 *headed = &step.headed[key % lengthof(step.headed)];
		Lane old;

		lane_add_row(writer, key, item, range->failures, start);
		start = item->position + 1;
		if (key != *headed &&
			((old = lane_writer_read(writer, key)).is_empty || old.head > item->position))
			lane_replace(writer, &old,
						 (Lane){key, .head = item->position, .failures = range->failures,
								.due = range->due, .suspect_upto = old.suspect_upto});
		*headed = key;
	}
}

static void
acknowledge(uint64 start, uint64 end)
{
	step.source.methods->record(&step.source, with_skipped(start), end);
}

/*
 * Sets aside what has been read of a portion, up to the first range that a taker has got meanwhile.
 * One acknowledgement covers all that have only acknowledged ranges between them.  Returns where to go on.
 */
static uint64
move_portion(LaneWriter *writer, const Portion *portion, uint64 reached)
{
	uint64 start = portion->ranges[0].start;
	uint64 end = 0;

	for (int i = 0; i < portion->count && portion->ranges[i].start < reached; i++)
	{
		const Range *range = &portion->ranges[i];

		if (!hold_range(range, Min(range->end, reached), portion->items[i]))
		{
			reached = Min(range->end, reached);
			break;
		}
		if (portion->follows_open[i])
		{
			acknowledge(start, end);
			start = range->start;
		}
		write_rows(writer, range, portion->items[i]);
		end = Min(range->end, reached);
	}
	if (end != 0)
		acknowledge(start, end);
	return reached;
}

/* Returns false if the budget has run out. */
static bool
move_ranges(LaneWriter *writer)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify portion", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	bool may_go_on = true;
	uint64 position = 0;
	Portion *portion;

	while (may_go_on && list_ranges(position, portion = palloc0(sizeof(Portion))))
	{
		SourceScan scan = {portion->ranges[0].start, portion->ranges[portion->count - 1].end,
						   MAX_PORTION_ROWS,		 NULL,
						   add_to_portion,			 portion};

		position = durable_scan(durable_of(&step.source), &scan);
		if (position <= scan.from)
			break;
		position = move_portion(writer, portion, position);
		may_go_on = budget_spend(&step.budget, portion->amount.bytes);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return may_go_on;
}

static void
write_step(LaneWriter *writer, void *arg)
{
	step.budget = budget_for_step();
	memset(step.headed, 0xff, sizeof(step.headed));
	step.is_complete = record_rollbacks(writer) && move_ranges(writer);
	test_step("lanes-set-aside");
}

/* Does the step that has been begun. */
void
set_aside_step(void)
{
	maintenance_note_step();
	lanes_write(durable_of(&step.source), write_step, NULL);
}

/* Does a step for any subscription that is due one.  Returns false if none is. */
bool
set_aside_step_in_worker(DurableDatabase *database)
{
	LWLock *lock = durable_lock(MyDatabaseId);
	bool may_write;

	if (!database->has_much_to_set_aside)
		return false;
	may_write = !extension_is_1_1();
	(void) lanes_lock(ExclusiveLock, true);
	LWLockAcquire(lock, LW_EXCLUSIVE);
	for (int i = 0; may_write && i < database->count && step.source.ledger == NULL; i++)
		if (is_due(database->subscriptions[i]))
			adopt(database->subscriptions[i]);
	database->has_much_to_set_aside = false;
	LWLockRelease(lock);
	if (step.source.ledger == NULL)
	{
		lanes_unlock(ExclusiveLock);
		return false;
	}
	step.is_in_worker = true;
	set_aside_step();
	return true;
}

/* Settles what the step has held.  Cannot fail. */
void
set_aside_at_end(bool committed)
{
	DurableSubscription *subscription = durable_of(&step.source);
	Ledger *ledger = step.source.ledger;
	ListCell *cell;

	if (likely(ledger == NULL))
		return;
	lane_writes_settle(InvalidSubTransactionId, committed);
	LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
	foreach(cell, step.moved)
	{
		const Range *range = lfirst(cell);

		(void) ledger_settle(ledger, range->start, range->end,
							 committed ? SETTLE_DONE : SETTLE_FAILED);
	}
	ledger_tidy(ledger);
	if (committed && step.is_complete && subscription->set_aside_upto == step.upto)
		subscription->set_aside_upto = 0;
	if (committed && step.has_written && !ledger->closed)
		subscription->database->has_much_to_set_aside |= !step.is_complete || step.is_in_worker;
	LWLockRelease(ledger->lock);
	holds_settle(InvalidSubTransactionId, committed);
	step.source.methods->discard(&step.source, (Amount){0}, false, 0);
	ledger_wake_taker(ledger);
	ledger_release(ledger);
	step.source.ledger = NULL;
	step.moved = NIL;
}
