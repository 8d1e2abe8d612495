/*
 * gaps.h
 *	  Remembers for a worker group which watched tables have had an event withheld.
 */
#ifndef FASTNOTIFY_GAPS_H
#define FASTNOTIFY_GAPS_H

#include "store/reading.h"

/* The tables whose next event needs a reload.  Protected by the group's lock. */
typedef struct GroupGaps
{
	int count;
	Oid tables[64];
} GroupGaps;

extern void group_gaps_follow(GroupGaps *gaps, Batch *batch);

#endif
