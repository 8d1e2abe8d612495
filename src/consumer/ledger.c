/*
 * ledger.c
 *	  Records which of a subscription's notifications are acknowledged, held or free.
 *
 * Ranges are split only when they are taken hold of, so settling them allocates nothing.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "consumer/ledger.h"

/* A ledger keeps room for so many ranges once it has had one. */
#define MIN_RANGES 8

/*
 * Room for so many is left to whoever holds the oldest rows: a batch, and then one row of it if
 * that fails.  So a ledger that is full can always be worked off.
 */
#define SPARE_RANGES 2

static void
free_ranges(Ledger *ledger)
{
	if (ledger->capacity > MIN_RANGES)
		ledger_large_free(ledger->ranges, ledger->capacity * sizeof(Range));
	else
		ledger_memory_free(ledger->ranges, ledger->capacity * sizeof(Range));
	ledger->ranges = NULL;
	ledger->capacity = 0;
}

/* Makes room for holding a part of a range, or returns false. */
static bool
reserve_ranges(Ledger *ledger, const Range *whole, const Range *part)
{
	int more = (whole->start < part->start) + (whole->end > part->end) +
			   (part->start > ledger->floor ? SPARE_RANGES : 0);
	int capacity = Max(2 * ledger->capacity, MIN_RANGES);
	Range *ranges = NULL;

	if (ledger->count + more <= ledger->capacity)
		return true;
	if (capacity == MIN_RANGES)
		ranges = ledger_memory_alloc(capacity * sizeof(Range));
	else if (capacity <= MAX_RANGES)
		ranges = ledger_large_try_alloc(capacity * sizeof(Range));
	if (ranges == NULL)
		return false;
	if (ledger->count > 0)
		memcpy(ranges, ledger->ranges, ledger->count * sizeof(Range));
	free_ranges(ledger);
	ledger->ranges = ranges;
	ledger->capacity = capacity;
	return true;
}

/* Makes a ledger with one reference, at the start of a zeroed struct of this size. */
Ledger *
ledger_create(Size size, LWLock *lock, uint64 start)
{
	Ledger *ledger = ledger_memory_alloc(size);

	pg_atomic_init_u32(&ledger->references, 1);
	pg_atomic_init_u64(&ledger->promised_at, 0);
	ConditionVariableInit(&ledger->arrived);
	ConditionVariableInit(&ledger->takeable);
	dlist_init(&ledger->takers);
	ledger->size = size;
	ledger->lock = lock;
	ledger->acknowledged = ledger->floor = start;
	return ledger;
}

void
ledger_retain(Ledger *ledger)
{
	pg_atomic_add_fetch_u32(&ledger->references, 1);
}

/* Drops a reference.  Cannot fail. */
void
ledger_release(Ledger *ledger)
{
	if (pg_atomic_sub_fetch_u32(&ledger->references, 1) > 0)
		return;
	free_ranges(ledger);
	ledger_memory_free(ledger, ledger->size);
}

/* Wakes one of those who wait to take.  Cannot fail. */
void
ledger_wake_taker(Ledger *ledger)
{
	pg_atomic_write_u64(&ledger->promised_at, GetCurrentTimestamp());
	ConditionVariableSignal(&ledger->takeable);
}

/* Tells readers that there may be more to read, or that the ledger is closed.  Cannot fail. */
void
ledger_wake(Ledger *ledger)
{
	ConditionVariableBroadcast(&ledger->arrived);
	if (ledger->closed)
		ConditionVariableBroadcast(&ledger->takeable);
	else
		ledger_wake_taker(ledger);
}

/* Returns the index of the first range that ends after the position. */
static int
find_range(const Ledger *ledger, uint64 position)
{
	int low = 0;
	int high = ledger->count;

	while (low < high)
	{
		int middle = (low + high) / 2;

		if (ledger->ranges[middle].end > position)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static Range
range_or_rest(const Ledger *ledger, int index)
{
	if (index < ledger->count)
		return ledger->ranges[index];
	return (Range){index == 0 ? ledger->floor : ledger->ranges[index - 1].end, LAST_POSITION,
				   RANGE_FREE};
}

/* Returns the part of a range from this position on, or the first if it is below the floor. */
Range
ledger_range_at(const Ledger *ledger, uint64 position)
{
	Range range = range_or_rest(ledger, find_range(ledger, position));

	Assert(LWLockHeldByMe(ledger->lock));
	range.start = Max(range.start, position);
	return range;
}

/* Returns the first free range, or part of one, from this position on. */
Range
ledger_first_free(const Ledger *ledger, uint64 position)
{
	int index = find_range(ledger, Max(position, ledger->free_from));
	Range range;

	Assert(LWLockHeldByMe(ledger->lock));
	while ((range = range_or_rest(ledger, index)).state != RANGE_FREE)
		index++;
	range.start = Max(range.start, position);
	return range;
}

/*
 * Returns the start of the acknowledged run that reaches up to a position, if no transaction can
 * acknowledge across that start any more.  Otherwise it returns the position.
 */
uint64
ledger_done_since(const Ledger *ledger, uint64 position)
{
	int index = find_range(ledger, position - 1);
	RangeState before;

	Assert(LWLockHeldByMe(ledger->lock));
	if (index == 0 || index == ledger->count || ledger->ranges[index].state != RANGE_DONE)
		return position;

	/* Fetches can hold the same range, so one may still hold what another has acknowledged. */
	before = ledger->ranges[index - 1].state;
	return before == RANGE_FREE || before == RANGE_TAKEN ? ledger->ranges[index].start : position;
}

/* Returns the position from which nothing is acknowledged. */
uint64
ledger_last_done(const Ledger *ledger)
{
	Assert(LWLockHeldByMe(ledger->lock));
	for (int i = ledger->count - 1; i >= 0; i--)
		if (ledger->ranges[i].state == RANGE_DONE)
			return ledger->ranges[i].end;
	return ledger->acknowledged;
}

LedgerSummary
ledger_summary(const Ledger *ledger)
{
	LedgerSummary summary = {0};

	Assert(LWLockHeldByMe(ledger->lock));
	for (int i = 0; i < ledger->count; i++)
	{
		if (ledger->ranges[i].state == RANGE_TAKEN)
			summary.taken += ledger->ranges[i].amount.count;
		else if (ledger->ranges[i].state == RANGE_DONE)
			amount_add(&summary.done, ledger->ranges[i].amount);
		if (ledger->ranges[i].due != 0)
			*(ledger->ranges[i].due == NEVER_DUE ? &summary.dead : &summary.waiting) +=
				ledger->ranges[i].amount.count;
	}
	return summary;
}

/* Makes the part of a range before a position a range of its own, with this amount. */
static void
split_range(Ledger *ledger, int index, uint64 position, Amount before)
{
	Range *range = &ledger->ranges[index];

	Assert(ledger->count < ledger->capacity);
	if (index == ledger->count)
		*range = range_or_rest(ledger, index);
	else
	{
		memmove(range + 1, range, (ledger->count - index) * sizeof(Range));
		range[1].start = position;
		amount_subtract(&range[1].amount, before);
	}
	ledger->count++;
	range->end = position;
	range->amount = before;
}

/* Tells whether ledger_hold() would find room, for a caller that must not fail for lack of it. */
bool
ledger_has_room(Ledger *ledger, const Range *wanted)
{
	Range now = range_or_rest(ledger, find_range(ledger, wanted->start));

	return reserve_ranges(ledger, &now, wanted);
}

/*
 * Takes hold of "wanted", which is the first part of a range that the caller has seen.
 * Returns false if that has changed since.  With "extends", the range before it is held by
 * the same subtransaction in the same way, and the two may become one.
 */
bool
ledger_hold(Ledger *ledger, const Range *seen, const Range *wanted, bool extends)
{
	int index = find_range(ledger, wanted->start);
	Range now = range_or_rest(ledger, index);
	Range *range;

	Assert(LWLockHeldByMeInMode(ledger->lock, LW_EXCLUSIVE));
	Assert(wanted->start == seen->start && wanted->start < wanted->end);
	Assert(seen->state == RANGE_FREE ||
		   (seen->state == RANGE_ACKNOWLEDGING && wanted->state == RANGE_ACKNOWLEDGING));
	if (now.start > wanted->start || now.end < wanted->end || now.state != seen->state ||
		now.failures != seen->failures || now.due != seen->due)
		return false;

	if (!reserve_ranges(ledger, &now, wanted))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("too many separate runs of notifications are taken"),
						errhint("Commit more often, or take more at a time.")));
	if (now.start < wanted->start)
		split_range(ledger, index++, wanted->start, (Amount){0});
	if (now.end > wanted->end)
		split_range(ledger, index, wanted->end, wanted->amount);
	range = &ledger->ranges[index];
	range->state = wanted->state;
	range->amount = wanted->amount;
	range->holders++;

	if (extends && index > 0 && range->holders == 1 && range[-1].holders == 1 &&
		range[-1].state == range->state && range[-1].failures == range->failures &&
		range[-1].due == range->due)
	{
		range[-1].end = range->end;
		amount_add(&range[-1].amount, range->amount);
		memmove(range, range + 1, (--ledger->count - index) * sizeof(Range));
	}
	ledger->free_from = ledger_first_free(ledger, 0).start;
	return true;
}

/* Lets go of what was held.  Returns what has become acknowledged.  Cannot fail. */
Amount
ledger_settle(Ledger *ledger, uint64 start, uint64 end, Settlement how)
{
	Amount done = {0};

	Assert(LWLockHeldByMeInMode(ledger->lock, LW_EXCLUSIVE));
	for (int i = find_range(ledger, start); i < ledger->count && ledger->ranges[i].start < end; i++)
	{
		Range *range = &ledger->ranges[i];

		/* Another transaction that was acknowledging it may have committed. */
		if (range->state == RANGE_DONE)
			continue;
		Assert(range->holders > 0);
		if (how == SETTLE_DONE)
		{
			amount_add(&done, range->amount);
			*range = (Range){range->start, range->end, RANGE_DONE, .amount = range->amount};
		}
		else if (--range->holders == 0)
		{
			if (range->state == RANGE_TAKEN)
			{
				range->failures = one_more_failure(range->failures);
				range->due = range->amount.count == 0 ? 0
													  : retry_due(&ledger->retries, range->failures,
																  how == SETTLE_FAILED_ALONE);
			}
			range->state = RANGE_FREE;
			ledger->free_from = Min(ledger->free_from, range->start);
		}
	}
	amount_add(&ledger->finished, done);
	return done;
}

/* Rows that wait keep their own times, unless the ledger is short of room. */
static bool
may_join(const Ledger *ledger, const Range *first, const Range *second)
{
	return second->holders == 0 && first->state == second->state &&
		   first->failures == second->failures &&
		   (first->due == second->due ||
			(ledger->count > MAX_RANGES / 2 && Max(first->due, second->due) != NEVER_DUE));
}

/* Joins like ranges that nobody holds, and raises the floor.  Cannot fail. */
void
ledger_tidy(Ledger *ledger)
{
	int kept = 0;

	Assert(LWLockHeldByMeInMode(ledger->lock, LW_EXCLUSIVE));
	ledger->has_delays = false;
	for (int i = 0; i < ledger->count; i++)
	{
		Range range = ledger->ranges[i];
		Range *last = kept > 0 ? &ledger->ranges[kept - 1] : NULL;

		ledger->has_delays |= range.state == RANGE_FREE && range.due != 0;
		if (last == NULL && range.state == RANGE_DONE)
			ledger->acknowledged = ledger->floor = range.end;
		else if (last != NULL && may_join(ledger, last, &range))
		{
			last->due = Max(last->due, range.due);
			last->end = range.end;
			amount_add(&last->amount, range.amount);
		}
		else
			ledger->ranges[kept++] = range;
	}
	if (kept > 0 && ledger->ranges[kept - 1].state == RANGE_FREE &&
		ledger->ranges[kept - 1].failures == 0)
		kept--;
	ledger->count = kept;
	if (kept == 0 && ledger->capacity > MIN_RANGES)
		free_ranges(ledger);
}

/*
 * Raises the floor over positions that have nothing to read.  Returns false, and does nothing,
 * unless they begin at the floor and there are no ranges.
 */
bool
ledger_skip(Ledger *ledger, uint64 from, uint64 to, Amount amount)
{
	Assert(LWLockHeldByMeInMode(ledger->lock, LW_EXCLUSIVE));
	if (ledger->count > 0 || ledger->floor != from || to <= from)
		return false;
	ledger->floor = to;
	amount_add(&ledger->finished, amount);
	return true;
}

/*
 * Makes all before a position acknowledged, and all from there on free, without failures.  Returns
 * false, and does nothing, if anything is held.
 */
bool
ledger_reset(Ledger *ledger, uint64 position)
{
	Assert(LWLockHeldByMeInMode(ledger->lock, LW_EXCLUSIVE));
	for (int i = 0; i < ledger->count; i++)
		if (ledger->ranges[i].holders > 0)
			return false;
	ledger->acknowledged = ledger->floor = ledger->free_from = position;
	ledger->last_fetch = (Range){0};
	ledger->count = 0;
	ledger_tidy(ledger);
	return true;
}

/*
 * Enters the acknowledgements from before a restart into a new ledger.  The array is allocated
 * once, since growing it would need more memory than it had then.
 */
void
ledger_restore(Ledger *ledger, const LedgerCopy *copy)
{
	int capacity = MIN_RANGES;

	Assert(LWLockHeldByMeInMode(ledger->lock, LW_EXCLUSIVE));
	Assert(ledger->capacity == 0);
	ledger->acknowledged = ledger->floor = copy->floor;
	if (copy->count == 0)
		return;
	while (capacity < 2 * copy->count + SPARE_RANGES)
		capacity *= 2;
	ledger->ranges = capacity == MIN_RANGES
						 ? ledger_memory_alloc(capacity * sizeof(Range))
						 : ledger_large_alloc_to_restore(capacity * sizeof(Range));
	ledger->capacity = capacity;
	for (const DoneRun *run = copy->runs; run < copy->runs + copy->count; run++)
	{
		uint64 frontier = range_or_rest(ledger, ledger->count).start;

		ledger->ranges[ledger->count++] = (Range){frontier, run->start, RANGE_FREE};
		ledger->ranges[ledger->count++] = (Range){run->start, run->end, RANGE_DONE};
	}
}
