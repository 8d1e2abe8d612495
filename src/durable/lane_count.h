/*
 * lane_count.h
 *	  Counts what the lanes had when a database was loaded.
 */
#ifndef FASTNOTIFY_LANE_COUNT_H
#define FASTNOTIFY_LANE_COUNT_H

#include "durable/budget.h"
#include "durable/state.h"

/* What a step has found for one subscription. */
typedef struct LaneTally
{
	uint64 id;
	LaneTotals totals;
} LaneTally;

extern bool lanes_count(uint64 run, CountCursor *cursor, Budget *budget, List **tallies);

#endif
