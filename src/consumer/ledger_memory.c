/*
 * ledger_memory.c
 *	  The shared memory and the locks of ledgers.
 *
 * Long arrays of ranges have a budget of their own, so that takers cannot use up what
 * subscriptions need to exist.  Ledgers that are restored count against it too, but may overdraw
 * it: takers in other databases may have used it up since the restart.
 */
#include "postgres.h"

#include "base/settings.h"
#include "base/shared.h"
#include "consumer/ledger.h"

/* For a subscription of each kind, and for two ledgers that have MAX_RANGES. */
#define MEMORY_PER_SUBSCRIPTION 2048
#define MEMORY_FOR_RANGES (2 * MAX_RANGES * sizeof(Range))

/* Restored ledgers may need as much again. */
#define MEMORY_TO_RESTORE (2 * MEMORY_FOR_RANGES)

/* For the copies of all those, in which a run stands for two ranges. */
#define MEMORY_FOR_COPIES (MEMORY_TO_RESTORE / (2 * sizeof(Range)) * sizeof(DoneRun))

/* A copy with up to so many runs is part of its subscription's memory. */
#define FEW_RUNS 4

typedef struct LedgerMemory
{
	pg_atomic_uint64 small;
	pg_atomic_uint64 large;	 /* long arrays of ranges */
	pg_atomic_uint64 copies; /* those with many runs */
} LedgerMemory;

static LWLockPadded *locks;
static LedgerMemory *used;
static dsa_area *area;

static Size
small_limit(void)
{
	return (Size) (fastnotify_settings.max_subscriptions + 512) * MEMORY_PER_SUBSCRIPTION;
}

/* The allocator rounds sizes up, by less than half.  Large ones leave enough of that over. */
static Size
area_size(void)
{
	return (small_limit() + MEMORY_FOR_RANGES) / 2 * 3 + (MEMORY_TO_RESTORE - MEMORY_FOR_RANGES) +
		   MEMORY_FOR_COPIES;
}

static void
set_up_shmem(bool is_new)
{
	locks = shared_locks("FastnotifyLedger", NUM_LEDGER_LOCKS);
	area = shared_area("fastnotify ledgers", area_size(), (LWLock *) locks);
	used = shared_struct("fastnotify ledger memory", sizeof(LedgerMemory));
	if (!is_new)
		return;
	pg_atomic_init_u64(&used->small, 0);
	pg_atomic_init_u64(&used->large, 0);
	pg_atomic_init_u64(&used->copies, 0);
}

const Module ledger_module = {.set_up_shmem = set_up_shmem};

LWLock *
ledger_lock(uint32 partition)
{
	return &locks[partition % NUM_LEDGER_LOCKS].lock;
}

/* Returns zeroed shared memory, or NULL if that would exceed the limit of its kind. */
static void *
allocate(Size size, pg_atomic_uint64 *usage, Size limit)
{
	dsa_pointer pointer = InvalidDsaPointer;
	uint64 *header; /* precedes the object, and has the allocator's name for it */

	if (pg_atomic_add_fetch_u64(usage, size) <= limit)
		pointer =
			dsa_allocate_extended(area, sizeof(*header) + size, DSA_ALLOC_NO_OOM | DSA_ALLOC_ZERO);
	if (!DsaPointerIsValid(pointer))
	{
		pg_atomic_sub_fetch_u64(usage, size);
		return NULL;
	}
	header = dsa_get_address(area, pointer);
	*header = pointer;
	return header + 1;
}

static void
deallocate(void *object, Size size, pg_atomic_uint64 *usage)
{
	dsa_free(area, ((uint64 *) object)[-1]);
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

/* Returns memory for a long array of ranges, or NULL. */
void *
ledger_large_try_alloc(Size size)
{
	return allocate(size, &used->large, MEMORY_FOR_RANGES);
}

static void *
allocate_to_restore(Size size, pg_atomic_uint64 *usage, Size limit)
{
	void *object = allocate(size, usage, limit);

	if (object == NULL)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("too many separate runs of notifications are acknowledged"),
						errhint("Read or drop the subscriptions of other databases.")));
	return object;
}

/* Returns memory for the long array of a ledger that is being restored. */
void *
ledger_large_alloc_to_restore(Size size)
{
	return allocate_to_restore(size, &used->large, MEMORY_TO_RESTORE);
}

void
ledger_large_free(void *object, Size size)
{
	deallocate(object, size, &used->large);
}

static Size
copy_size(int count)
{
	return offsetof(LedgerCopy, runs) + count * sizeof(DoneRun);
}

LedgerCopy *
ledger_copy_create(uint64 floor, const DoneRun *runs, int count)
{
	LedgerCopy *copy =
		count <= FEW_RUNS ? ledger_memory_alloc(copy_size(count))
						  : allocate_to_restore(copy_size(count), &used->copies, MEMORY_FOR_COPIES);

	copy->floor = floor;
	copy->count = count;
	memcpy(copy->runs, runs, count * sizeof(DoneRun));
	return copy;
}

void
ledger_copy_free(LedgerCopy *copy)
{
	deallocate(copy, copy_size(copy->count),
			   copy->count <= FEW_RUNS ? &used->small : &used->copies);
}
