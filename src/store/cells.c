/*
 * cells.c
 *	  Pools of equal pieces of shared memory.
 *
 * Anything larger than a cell is a chain of them, so a pool cannot fragment, and a failed
 * allocation leaves nothing behind.  Each partition keeps a few free cells and trades them
 * with the pool in batches, so that work in different partitions seldom shares a lock.
 * Cells that were never used are not touched, and so take no physical memory.
 *
 * Free cells are not chained, since following a chain through cold memory costs more than filling
 * it.  Some of them are racks instead, which hold the addresses of others.
 */
#include "postgres.h"

#include "storage/shmem.h"

#include "base/prefetch.h"
#include "base/shared.h"
#include "store/cells.h"

/* A partition keeps up to two batches.  All together keep an eighth of the pool at most. */
#define MAX_BATCH 64
#define BATCHES_PER_POOL (16 * PARTITIONS)

/* So many free cells are prefetched at most, for the next chain. */
#define MAX_PREFETCHED 4

/* A free cell with the addresses of others.  It is chained to the next rack, which is full. */
typedef struct Rack
{
	Cell cell;
	size_t count;
	Cell *cells[FLEXIBLE_ARRAY_MEMBER];
} Rack;

/* Protected by its lock.  The count may be read without. */
typedef struct FreeList
{
	LWLock lock;
	Rack *first;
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

Size
pool_size(uint64 cells, size_t cell_size)
{
	return add_size(CACHELINEALIGN(sizeof(CellPool)), mul_size(cells, cell_size));
}

/* Makes a pool in shared memory of pool_size().  Its locks are in the given one's tranche. */
void
pool_init(CellPool *pool, uint64 cells, size_t cell_size, const LWLock *lock)
{
	Assert(cell_size > sizeof(Rack) && cell_size == MAXALIGN(cell_size));
	for (int i = 0; i < PARTITIONS; i++)
		init_free_list(&pool->partitions[i].list, 0, lock->tranche);
	init_free_list(&pool->central.list, cells, lock->tranche);
	pool->unused = (char *) pool + CACHELINEALIGN(sizeof(CellPool));
	pool->cells = cells;
	pool->cell_size = cell_size;
	pool->batch = Min(cells / BATCHES_PER_POOL, MAX_BATCH);
}

/* Keeps all free cells of a new pool in one list, so that the very last can be taken. */
void
pool_stop_partitioning(CellPool *pool)
{
	pool->batch = 0;
}

/* Takes a cell off a list that has one.  The caller corrects the count. */
static inline Cell *
pop_cell(CellPool *pool, FreeList *list)
{
	Rack *rack = list->first;
	Cell *cell;

	if (rack != NULL && rack->count > 0)
		return rack->cells[--rack->count];
	if (rack != NULL)
	{
		list->first = (Rack *) rack->cell.next;
		if (list->first != NULL)
			prefetch(list->first->cell.next, pool->cell_size);
		return &rack->cell;
	}
	Assert(list == &pool->central.list);
	cell = (Cell *) pool->unused;
	cell->owner = NULL;
	pool->unused += pool->cell_size;
	return cell;
}

/* Puts a cell on a list.  The caller corrects the count. */
static inline void
push_cell(CellPool *pool, FreeList *list, Cell *cell)
{
	Rack *rack = list->first;

	if (rack != NULL && rack->count < (pool->cell_size - sizeof(Rack)) / sizeof(Cell *))
		rack->cells[rack->count++] = cell;
	else
	{
		cell->next = (Cell *) rack;
		list->first = (Rack *) cell;
		list->first->count = 0;
	}
}

/* Takes a chain of cells off a list, or returns NULL if it has too few. */
static Cell *
pop_chain(CellPool *pool, FreeList *list, uint32 count)
{
	Cell *chain = NULL;
	Cell **end = &chain;
	Rack *rack;

	Assert(LWLockHeldByMeInMode(&list->lock, LW_EXCLUSIVE));
	if (pg_atomic_read_u64(&list->count) < count)
		return NULL;
	single_writer_add(&list->count, -(uint64) count);
	for (uint32 i = 0; i < count; i++)
	{
		*end = pop_cell(pool, list);
		end = &(*end)->next;
	}
	*end = NULL;

	/* The next chain is likely to be as long as this one. */
	rack = list->first;
	for (uint32 i = 1; rack != NULL && i <= Min(rack->count, Min(count, MAX_PREFETCHED)); i++)
		prefetch(rack->cells[rack->count - i], pool->cell_size);
	return chain;
}

/* Moves a batch of cells between a partition's list and the central one, if there are so many. */
static void
trade_batch(CellPool *pool, FreeList *from, FreeList *to)
{
	LWLockAcquire(&pool->central.list.lock, LW_EXCLUSIVE);
	Assert(LWLockHeldByMeInMode(&from->lock, LW_EXCLUSIVE) &&
		   LWLockHeldByMeInMode(&to->lock, LW_EXCLUSIVE));
	if (pg_atomic_read_u64(&from->count) >= pool->batch)
	{
		single_writer_add(&from->count, -(uint64) pool->batch);
		for (uint32 i = 0; i < pool->batch; i++)
			push_cell(pool, to, pop_cell(pool, from));
		single_writer_add(&to->count, pool->batch);
	}
	LWLockRelease(&pool->central.list.lock);
}

/* Returns a chain of so many cells, or NULL if the pool has too few. */
Cell *
pool_take(CellPool *pool, int partition, uint32 count)
{
	FreeList *list = &pool->partitions[partition].list;
	FreeList *central = &pool->central.list;
	Cell *chain = NULL;

	Assert(count > 0);
	if (count <= pool->batch)
	{
		LWLockAcquire(&list->lock, LW_EXCLUSIVE);
		if (pg_atomic_read_u64(&list->count) < count)
			trade_batch(pool, central, list);
		chain = pop_chain(pool, list, count);
		LWLockRelease(&list->lock);
	}
	if (chain == NULL)
	{
		LWLockAcquire(&central->lock, LW_EXCLUSIVE);
		chain = pop_chain(pool, central, count);
		LWLockRelease(&central->lock);
	}
	return chain;
}

/* Frees a chain of so many cells.  Cannot fail. */
void
pool_give(CellPool *pool, int partition, Cell *chain, uint32 count)
{
	FreeList *central = &pool->central.list;
	FreeList *list = count <= pool->batch ? &pool->partitions[partition].list : central;

	Assert(chain->owner == NULL);
	LWLockAcquire(&list->lock, LW_EXCLUSIVE);
	for (uint32 left = count; left > 0; left--)
	{
		Cell *cell = chain;

		Assert((cell->next == NULL) == (left == 1));
		if (left > 1)
			chain = cell->next;
		push_cell(pool, list, cell);
	}
	single_writer_add(&list->count, count);
	if (list != central && pg_atomic_read_u64(&list->count) > 2 * pool->batch)
		trade_batch(pool, list, central);
	LWLockRelease(&list->lock);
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
