/*
 * lane_summary.h
 *	  What shared memory knows of a subscription's lanes.  Its size does not depend on their number.
 */
#ifndef FASTNOTIFY_LANE_SUMMARY_H
#define FASTNOTIFY_LANE_SUMMARY_H

#include "lib/ilist.h"

#include "consumer/ledger.h"

#define LANE_KEY_SLOTS 128

/* What a row of a lane takes in the log at least, besides its channel and payload. */
#define LANE_ROW_OVERHEAD 170

typedef enum LaneList
{
	LIST_HEADS,	 /* all lanes that have rows, by the position of the head */
	LIST_READY,	 /* those whose head has not failed, by when it became the head */
	LIST_FAILED, /* those whose head is waiting, by when it is due */
	NUM_LISTS
} LaneList;

/* Sums, or the differences that a transaction makes to them. */
typedef struct LaneTotals
{
	int64 rows;
	int64 bytes;
	int64 waiting;
	int64 dead;
	TimestampTz oldest; /* the commit time of the first row or an earlier one, or zero */

	/* If a channel's slot has no rows, a taker need not look for its lane. */
	uint32 rows_by_key[LANE_KEY_SLOTS];
} LaneTotals;

/* See lane_lists.c. */
typedef struct ListHint
{
	int64 from;
	uint32 lowerings;
	int64 recent[16];
} ListHint;

/* The ledger's lock protects it. */
typedef struct LaneSummary
{
	bool is_counted; /* if not, the totals lack what was there when the database was loaded */
	LaneTotals totals;
	ListHint hints[NUM_LISTS];
	dlist_head rollbacks; /* the Holds that have an unrecorded one; see holds.c */
} LaneSummary;

/* In holds.c.  The caller of these has the ledger's lock. */
extern void holds_count_rollbacks(const LaneSummary *summary, int64 *waiting, int64 *dead);
extern void holds_forget_rollbacks(LaneSummary *summary);

static inline int
lane_key_slot(uint64 key)
{
	return key % LANE_KEY_SLOTS;
}

static inline void
lane_totals_add(LaneTotals *totals, const LaneTotals *more)
{
	if (more->oldest != 0 &&
		(totals->rows == 0 || totals->oldest == 0 || more->oldest < totals->oldest))
		totals->oldest = more->oldest;
	totals->rows += more->rows;
	totals->bytes += more->bytes;
	totals->waiting += more->waiting;
	totals->dead += more->dead;
	for (int i = 0; i < LANE_KEY_SLOTS; i++)
		totals->rows_by_key[i] += more->rows_by_key[i];
}

/* Returns what is in the lanes.  It is too low until they have been counted. */
static inline Amount
lanes_amount(const LaneSummary *summary)
{
	return summary != NULL ? (Amount){Max(summary->totals.rows, 0), Max(summary->totals.bytes, 0)}
						   : (Amount){0};
}

static inline uint64
lanes_size(const LaneSummary *summary)
{
	return lanes_amount(summary).bytes + lanes_amount(summary).count * LANE_ROW_OVERHEAD;
}

#endif
