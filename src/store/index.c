/*
 * index.c
 *	  The cells that describe files and the runs in them.
 *
 * They have a pool of their own, so that full memory cannot keep a sender from using the disk.
 * A process reserves all that it may need at once.  Two senders can therefore not each hold a part
 * and wait for the rest.  squeeze.c makes room when a reservation fails.
 */
#include "postgres.h"

#include "base/settings.h"
#include "base/shared.h"
#include "store/index.h"

typedef struct IndexShared
{
	pg_atomic_uint64 used;		/* taken or reserved */
	pg_atomic_uint64 unsettled; /* reserved by moves and transactions that have not ended */
} IndexShared;

static IndexShared *shared;
static CellPool *pool;

static uint64 my_unsettled;
static uint64 my_untaken;

/*
 * Returns the capacity.  Merging can leave one short run for each listen, and a transaction adds
 * one for each channel.  The registry's limit keeps the sum of those within twice max_channels().
 * The rest is for long runs, for files, and to spare.
 */
static uint64
index_cells(void)
{
	return 2 * max_channels() + 32768;
}

void
index_set_up(size_t cell_size, const LWLock *lock, bool is_new)
{
	pool = shared_mapping("fastnotify index", pool_size(index_cells(), cell_size));
	shared = shared_struct("fastnotify index usage", sizeof(IndexShared));
	if (!is_new)
		return;
	pool_init(pool, index_cells(), cell_size, lock);
	pool_stop_partitioning(pool);
	pg_atomic_init_u64(&shared->used, 0);
	pg_atomic_init_u64(&shared->unsettled, 0);
}

/* Reserves so many cells, or returns false if too few would be left. */
bool
index_reserve(uint64 count, IndexSpare spare)
{
	uint64 used = pg_atomic_read_u64(&shared->used);

	do
	{
		if (used + count + spare > index_cells())
			return false;
	} while (!pg_atomic_compare_exchange_u64(&shared->used, &used, used + count));
	pg_atomic_fetch_add_u64(&shared->unsettled, count);
	my_unsettled += count;
	my_untaken += count;
	return true;
}

/* Returns one of the reserved cells. */
Cell *
index_take(void)
{
	Assert(my_untaken > 0);
	my_untaken--;
	return pool_take(pool, 0, 1);
}

/* Gives back the reserved cells that were not taken.  The others are no longer this process's. */
void
index_settle(void)
{
	if (my_unsettled == 0)
		return;
	pg_atomic_fetch_sub_u64(&shared->used, my_untaken);
	pg_atomic_fetch_sub_u64(&shared->unsettled, my_unsettled);
	my_unsettled = my_untaken = 0;
}

void
index_give(Cell *cell)
{
	pool_give(pool, 0, cell, 1);
	pg_atomic_fetch_sub_u64(&shared->used, 1);
}

uint64
index_free_cells(void)
{
	return index_cells() - pg_atomic_read_u64(&shared->used);
}

uint64
index_unsettled_cells(void)
{
	return pg_atomic_read_u64(&shared->unsettled);
}
