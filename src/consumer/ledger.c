/*
 * ledger.c
 *	  Records which of a subscription's notifications are acknowledged, held or free.
 *
 * Ranges are split only when they are taken hold of, so settling them allocates nothing.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "base/shared.h"
#include "consumer/ledger.h"

/* A ledger keeps room for so many ranges once it has had one. */
#define MIN_RANGES 8

/* A range stands for a run of rows that one subtransaction holds, or that failed. */
#define MAX_RANGES 65536

/* For a subscription of each kind, and for two ledgers that have MAX_RANGES. */
#define MEMORY_PER_SUBSCRIPTION 2048
#define MEMORY_FOR_RANGES (2 * MAX_RANGES * sizeof(Range))

typedef struct LedgerMemory
{
	pg_atomic_uint64 small;
	pg_atomic_uint64 large; /* arrays of more than MIN_RANGES */
} LedgerMemory;

static LWLockPadded *locks;
static LedgerMemory *used;
static dsa_area *area;

static Size
small_limit(void)
{
	return (Size) (fastnotify_settings.max_subscriptions + 512) * MEMORY_PER_SUBSCRIPTION;
}

/* The allocator rounds sizes up, by less than half. */
static Size
area_size(void)
{
	return (small_limit() + MEMORY_FOR_RANGES) / 2 * 3;
}

static void
ledger_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(LedgerMemory));
	shmem_area_request(area_size());
	named_locks_request("FastnotifyLedger", NUM_LEDGER_LOCKS);
}

static void
ledger_shmem_init(void)
{
	bool found;

	locks = named_locks("FastnotifyLedger");
	area = shmem_area_init("fastnotify ledgers", area_size(), locks->lock.tranche);
	used = ShmemInitStruct("fastnotify ledger memory", sizeof(LedgerMemory), &found);
	if (found)
		return;
	pg_atomic_init_u64(&used->small, 0);
	pg_atomic_init_u64(&used->large, 0);
}

const Module ledger_module = {.shmem_request = ledger_shmem_request,
							  .shmem_init = ledger_shmem_init};

LWLock *
ledger_lock(uint32 partition)
{
	return &locks[partition % NUM_LEDGER_LOCKS].lock;
}

/* Each object is preceded by the allocator's name for it. */
typedef union Allocation
{
	dsa_pointer pointer;
	uint64 alignment;
} Allocation;

/* Returns zeroed shared memory, or NULL if that would exceed the limit of its kind. */
static void *
allocate(Size size, pg_atomic_uint64 *usage, Size limit)
{
	dsa_pointer pointer = InvalidDsaPointer;
	Allocation *allocation;

	if (pg_atomic_add_fetch_u64(usage, size) <= limit)
		pointer = dsa_allocate_extended(area, sizeof(Allocation) + size,
										DSA_ALLOC_NO_OOM | DSA_ALLOC_ZERO);
	if (!DsaPointerIsValid(pointer))
	{
		pg_atomic_sub_fetch_u64(usage, size);
		return NULL;
	}
	allocation = dsa_get_address(area, pointer);
	allocation->pointer = pointer;
	return allocation + 1;
}

static void
deallocate(void *object, Size size, pg_atomic_uint64 *usage)
{
	dsa_free(area, ((Allocation *) object - 1)->pointer);
	pg_atomic_sub_fetch_u64(usage, size);
}

/* Returns zeroed shared memory, for what grows with the number of subscriptions. */
void *
ledger_memory_alloc(Size size)
{
	void *object = allocate(size, &used->small, small_limit());

	if (object == NULL)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("too many subscriptions"),
						errhint("Increase \"%s\".", "fastnotify.max_subscriptions")));
	return object;
}

void
ledger_memory_free(void *object, Size size)
{
	if (object != NULL)
		deallocate(object, size, &used->small);
}

static void
free_ranges(Ledger *ledger)
{
	if (ledger->ranges != NULL)
		deallocate(ledger->ranges, ledger->capacity * sizeof(Range),
				   ledger->capacity > MIN_RANGES ? &used->large : &used->small);
	ledger->ranges = NULL;
	ledger->capacity = 0;
}

/* Makes room for two more ranges. */
static void
reserve_ranges(Ledger *ledger)
{
	int capacity = Max(2 * ledger->capacity, MIN_RANGES);
	Range *ranges = NULL;

	if (ledger->count + 2 <= ledger->capacity)
		return;
	if (capacity == MIN_RANGES)
		ranges = ledger_memory_alloc(capacity * sizeof(Range));
	else if (capacity <= MAX_RANGES)
		ranges = allocate(capacity * sizeof(Range), &used->large, MEMORY_FOR_RANGES);
	if (ranges == NULL)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("too many separate runs of notifications are taken"),
						errhint("Commit more often, or take more at a time.")));
	if (ledger->count > 0)
		memcpy(ranges, ledger->ranges, ledger->count * sizeof(Range));
	free_ranges(ledger);
	ledger->ranges = ranges;
	ledger->capacity = capacity;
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
	return (Range){index == 0 ? ledger->floor : ledger->ranges[index - 1].end, NO_END, RANGE_FREE};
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
		now.failures != seen->failures)
		return false;

	reserve_ranges(ledger);
	if (now.start < wanted->start)
		split_range(ledger, index++, wanted->start, (Amount){0});
	if (now.end > wanted->end)
		split_range(ledger, index, wanted->end, wanted->amount);
	range = &ledger->ranges[index];
	range->state = wanted->state;
	range->amount = wanted->amount;
	range->holders++;

	if (extends && index > 0 && range->holders == 1 && range[-1].holders == 1 &&
		range[-1].state == range->state && range[-1].failures == range->failures)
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
ledger_settle(Ledger *ledger, uint64 start, uint64 end, bool committed)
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
		if (committed)
		{
			amount_add(&done, range->amount);
			*range = (Range){range->start, range->end, RANGE_DONE, .amount = range->amount};
		}
		else if (--range->holders == 0)
		{
			range->failures += range->state == RANGE_TAKEN && range->failures < PG_INT32_MAX - 1;
			range->state = RANGE_FREE;
			ledger->free_from = Min(ledger->free_from, range->start);
		}
	}
	return done;
}

/* Joins like ranges that nobody holds, and raises the floor.  Cannot fail. */
void
ledger_tidy(Ledger *ledger)
{
	int kept = 0;

	Assert(LWLockHeldByMeInMode(ledger->lock, LW_EXCLUSIVE));
	for (int i = 0; i < ledger->count; i++)
	{
		Range range = ledger->ranges[i];
		Range *last = kept > 0 ? &ledger->ranges[kept - 1] : NULL;

		if (last == NULL && range.state == RANGE_DONE)
			ledger->acknowledged = ledger->floor = range.end;
		else if (last != NULL && range.holders == 0 && last->state == range.state &&
				 last->failures == range.failures)
		{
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
ledger_skip(Ledger *ledger, uint64 from, uint64 to)
{
	Assert(LWLockHeldByMeInMode(ledger->lock, LW_EXCLUSIVE));
	if (ledger->count > 0 || ledger->floor != from || to <= from)
		return false;
	ledger->floor = to;
	return true;
}

/* Enters an acknowledgement from before a restart.  Calls come in the order of "start". */
void
ledger_restore(Ledger *ledger, uint64 start, uint64 end)
{
	uint64 frontier = range_or_rest(ledger, ledger->count).start;

	Assert(LWLockHeldByMeInMode(ledger->lock, LW_EXCLUSIVE));
	if (end <= frontier)
		return;
	if (start > frontier)
	{
		reserve_ranges(ledger);
		ledger->ranges[ledger->count++] = (Range){frontier, start, RANGE_FREE};
		ledger->ranges[ledger->count++] = (Range){start, end, RANGE_DONE};
	}
	else if (ledger->count > 0)
		ledger->ranges[ledger->count - 1].end = end;
	else
		ledger->acknowledged = ledger->floor = end;
}
