/*
 * index.h
 *	  The cells that describe files and the runs in them.
 */
#ifndef FASTNOTIFY_INDEX_H
#define FASTNOTIFY_INDEX_H

#include "storage/lwlock.h"

#include "store/cells.h"

/* How many cells a reservation must leave free.  Merging thus always has some to work with. */
typedef enum IndexSpare
{
	SPARE_AT_MERGE = 0,
	SPARE_AT_COMPACTION = 1024,
	SPARE_AT_SEND = 4096
} IndexSpare;

extern void index_set_up(size_t cell_size, const LWLock *lock, bool is_new);

/* A process reserves cells, takes some of them, and settles.  None of these can fail. */
extern bool index_reserve(uint64 count, IndexSpare spare);
extern Cell *index_take(void);
extern void index_settle(void);
extern void index_give(Cell *cell);

extern uint64 index_free_cells(void);
extern uint64 index_unsettled_cells(void);

#endif
