/*
 * cells.h
 *	  Pools of equal pieces of shared memory.
 */
#ifndef FASTNOTIFY_CELLS_H
#define FASTNOTIFY_CELLS_H

#include "storage/lwlock.h"

/* Streams, and the free cells of a pool, are divided among so many locks. */
#define PARTITIONS 64

/* The start of each cell. */
typedef struct Cell
{
	struct Cell *next; /* in its chain */
	void *owner;	   /* NULL, except in a Run that is part of a stream */
} Cell;

typedef struct CellPool CellPool;

/* A place in the space that a chain of cells has after their headers. */
typedef struct ChainPlace
{
	Cell *cell;
	size_t offset; /* may lie in a later cell */
	size_t cell_space;
} ChainPlace;

extern Size pool_size(uint64 cells, size_t cell_size);
extern void pool_init(CellPool *pool, uint64 cells, size_t cell_size, const LWLock *lock);
extern void pool_stop_partitioning(CellPool *pool);

extern Cell *pool_take(CellPool *pool, int partition, uint32 count);
extern void pool_give(CellPool *pool, int partition, Cell *chain, uint32 count);
extern uint64 pool_used_at_most(CellPool *pool);
extern uint64 pool_used(CellPool *pool);

extern void chain_write(ChainPlace place, const char *data, size_t length);
extern void chain_read(ChainPlace place, char *data, size_t length);

#endif
