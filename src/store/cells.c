/*
 * cells.c
 *	  Pools of equal pieces of shared memory.
 *
 * Anything larger than a cell is a chain of them, so a pool cannot fragment, and a failed
 * allocation leaves nothing behind.  Each partition keeps a few free cells and trades them
 * with the pool in batches, so that work in different partitions seldom shares a lock.
 * Cells that were never used are not touched, and so take no physical memory.
 */
#include "postgres.h"

#include "storage/shmem.h"

#include "base/shared.h"
#include "store/cells.h"

/* A partition keeps up to two batches.  All together keep an eighth of the pool at most. */
#define MAX_BATCH 64
#define BATCHES_PER_POOL (16 * PARTITIONS)

/* Protected by its lock.  The count may be read without. */
typedef struct FreeList
{
	LWLock lock;
	Cell *first;
	pg_atomic_uint64 count;
} FreeList;

typedef union PaddedFreeList
{
	FreeList list;
	char pad[PG_CACHE_LINE_SIZE];
} PaddedFreeList;

/* A partition's lock is taken before the central one. */
struct CellPool
{
	PaddedFreeList partitions[PARTITIONS];
	PaddedFreeList central; /* its count includes the cells that were never used */
	char *unused;			/* the first of those; protected by the central lock */
	uint64 cells;
	size_t cell_size;
	uint32 batch;
};

static void
init_free_list(FreeList *list, uint64 count, int tranche)
{
	LWLockInitialize(&list->lock, tranche);
	list->first = NULL;
	pg_atomic_init_u64(&list->count, count);
}

/* Sets up a pool as shared_struct() does a struct.  Its locks are in the given one's tranche. */
CellPool *
pool_set_up(const char *name, uint64 cells, size_t cell_size, const LWLock *lock, bool is_new)
{
	CellPool *pool =
		shared_struct(name, add_size(CACHELINEALIGN(sizeof(CellPool)), mul_size(cells, cell_size)));

	Assert(cell_size > sizeof(Cell) && cell_size == MAXALIGN(cell_size));
	if (!is_new)
		return pool;
	for (int i = 0; i < PARTITIONS; i++)
		init_free_list(&pool->partitions[i].list, 0, lock->tranche);
	init_free_list(&pool->central.list, cells, lock->tranche);
	pool->unused = (char *) pool + CACHELINEALIGN(sizeof(CellPool));
	pool->cells = cells;
	pool->cell_size = cell_size;
	pool->batch = Min(cells / BATCHES_PER_POOL, MAX_BATCH);
	return pool;
}

/* Keeps all free cells of a new pool in one list, so that the very last can be taken. */
void
pool_stop_partitioning(CellPool *pool)
{
	pool->batch = 0;
}

/* Takes a chain of cells off a list, or returns NULL if it has too few. */
static Cell *
pop_chain(CellPool *pool, FreeList *list, uint32 count)
{
	Cell *chain = NULL;
	Cell **end = &chain;

	Assert(LWLockHeldByMeInMode(&list->lock, LW_EXCLUSIVE));
	if (pg_atomic_read_u64(&list->count) < count)
		return NULL;
	single_writer_add(&list->count, -(uint64) count);
	for (; count > 0; count--)
	{
		if ((*end = list->first) != NULL)
			list->first = list->first->next;
		else
		{
			Assert(list == &pool->central.list);
			*end = (Cell *) pool->unused;
			(*end)->owner = NULL;
			pool->unused += pool->cell_size;
		}
		end = &(*end)->next;
	}
	*end = NULL;
	return chain;
}

/* Returns the length of a chain, and finds its last cell. */
static uint32
measure_chain(Cell *chain, Cell **last)
{
	uint32 count = 1;

	for (*last = chain; (*last)->next != NULL; *last = (*last)->next)
		count++;
	return count;
}

static void
push_chain(FreeList *list, Cell *chain, Cell *last, uint32 count)
{
	Assert(LWLockHeldByMeInMode(&list->lock, LW_EXCLUSIVE));
	last->next = list->first;
	list->first = chain;
	single_writer_add(&list->count, count);
}

static Cell *
take_central(CellPool *pool, uint32 count)
{
	Cell *chain;

	LWLockAcquire(&pool->central.list.lock, LW_EXCLUSIVE);
	chain = pop_chain(pool, &pool->central.list, count);
	LWLockRelease(&pool->central.list.lock);
	return chain;
}

/* Returns a chain of so many cells, or NULL if the pool has too few. */
Cell *
pool_take(CellPool *pool, int partition, uint32 count)
{
	FreeList *list = &pool->partitions[partition].list;
	Cell *chain = NULL;

	Assert(count > 0);
	if (count <= pool->batch)
	{
		LWLockAcquire(&list->lock, LW_EXCLUSIVE);
		if (pg_atomic_read_u64(&list->count) < count &&
			(chain = take_central(pool, pool->batch)) != NULL)
		{
			Cell *last;

			measure_chain(chain, &last);
			push_chain(list, chain, last, pool->batch);
		}
		chain = pop_chain(pool, list, count);
		LWLockRelease(&list->lock);
	}
	return chain != NULL ? chain : take_central(pool, count);
}

/* Frees a chain of cells.  Cannot fail. */
void
pool_give(CellPool *pool, int partition, Cell *chain)
{
	FreeList *list = &pool->partitions[partition].list;
	Cell *last;
	uint32 count = measure_chain(chain, &last);

	Assert(chain->owner == NULL);
	if (count <= pool->batch)
	{
		LWLockAcquire(&list->lock, LW_EXCLUSIVE);
		push_chain(list, chain, last, count);
		chain = pg_atomic_read_u64(&list->count) > 2 * pool->batch
					? pop_chain(pool, list, pool->batch)
					: NULL;
		LWLockRelease(&list->lock);
		if (chain == NULL)
			return;
		count = measure_chain(chain, &last);
	}
	LWLockAcquire(&pool->central.list.lock, LW_EXCLUSIVE);
	push_chain(&pool->central.list, chain, last, count);
	LWLockRelease(&pool->central.list.lock);
}

/* Counts the cells that are in use or kept by partitions.  This reads one quiet cache line. */
uint64
pool_used_at_most(CellPool *pool)
{
	return pool->cells - pg_atomic_read_u64(&pool->central.list.count);
}

/* Counts the cells in use, exactly unless that is changing meanwhile. */
uint64
pool_used(CellPool *pool)
{
	uint64 used = pool_used_at_most(pool);

	for (int i = 0; i < PARTITIONS; i++)
	{
		uint64 kept = pg_atomic_read_u64(&pool->partitions[i].list.count);

		used -= Min(used, kept);
	}
	return used;
}

/* Returns the next piece of at most "*length" bytes, sets its length, and moves past it. */
static inline char *
next_piece(ChainPlace *place, size_t *length)
{
	for (; place->offset >= place->cell_space; place->offset -= place->cell_space)
		place->cell = place->cell->next;
	*length = Min(*length, place->cell_space - place->offset);
	place->offset += *length;
	return (char *) (place->cell + 1) + place->offset - *length;
}

void
chain_write(ChainPlace place, const char *data, size_t length)
{
	for (size_t done = 0, part; done < length; done += part)
	{
		char *piece;

		part = length - done;
		piece = next_piece(&place, &part);
		memcpy(piece, data + done, part);
	}
}

void
chain_read(ChainPlace place, char *data, size_t length)
{
	for (size_t done = 0, part; done < length; done += part)
	{
		const char *piece;

		part = length - done;
		piece = next_piece(&place, &part);
		memcpy(data + done, piece, part);
	}
}
