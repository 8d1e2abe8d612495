/*
 * lanes.h
 *	  Notifications that have been set aside, as the log stores them.
 *
 * A notification that has failed, or that waits behind another of its channel, would hold back the
 * ledger's floor, and each take would have to pass over it.  So it is copied into a row of its own,
 * and its position is acknowledged in the same transaction.
 *
 * Such rows are in lanes.  In an ordered subscription a lane has the rows of one channel, and
 * otherwise just one row.  A lane is handled in the order of positions, so only its first row, the
 * head, can have failed.  All of its rows before the head are finished with, and all others are not.
 *
 * Like all in the log, nothing is ever updated or deleted, which is why an old snapshot causes no
 * bloat.  A lane's state is the row with its highest version.  Three lists lead to the lanes of a
 * subscription.  An entry in one of them counts only as long as its lane's state agrees with it.
 *
 * README.md has the format, and says why order is kept.
 */
#ifndef FASTNOTIFY_LANES_H
#define FASTNOTIFY_LANES_H

#include "consumer/source.h"
#include "durable/log.h"

typedef struct Lane
{
	uint64 key;
	uint64 subscription;
	uint64 version; /* zero if it has no state */
	bool is_empty;
	uint64 head;		 /* a position; if it is empty, one after all of its rows */
	int32 failures;		 /* of the head */
	TimestampTz due;	 /* when the head may be taken, or NEVER_DUE */
	uint64 suspect_upto; /* rows before this position were in a batch that failed */
	Span error;			 /* the head's last one; "data" is NULL if there is none */
} Lane;

/* Takes one of a lane's rows, which had failed so often when it was set aside. */
typedef bool (*LaneRowVisitor)(const SourceItem *item, int32 failures, void *arg);

/* What to do about a list's entry. */
typedef enum Sweep
{
	SWEEP_PASS, /* nobody need look at it again until the list's hint is lowered */
	SWEEP_KEEP,
	SWEEP_STOP /* keep it, and look no further */
} Sweep;

typedef Sweep (*LaneVisitor)(const Logs *logs, const Lane *lane, void *arg);

extern uint64 lane_key(uint64 id, bool is_ordered, const SourceItem *item);
extern Lane lane_read(const Logs *logs, uint64 key);
extern bool lane_find_by_head(const Logs *logs, uint64 id, uint64 position, Lane *lane);
extern void lane_visit_rows(const Logs *logs, uint64 key, uint64 from, LaneRowVisitor visit,
							void *arg);
extern SourceItem *lane_copy_head(const Logs *logs, const Lane *lane);
extern uint64 lane_acknowledged_before(const Logs *logs, const Lane *lane);
extern bool lane_list_value(const Lane *lane, LaneList list, int64 *value);
extern bool lane_is_listed_at(const Lane *lane, LaneList list, int64 value);

/* For lane_writes.c. */
extern uint64 lane_insert_row(Relation table, const DurableSubscription *subscription, uint64 key,
							  const SourceItem *item, int32 failures, uint64 start);
extern uint64 lane_insert_state(Relation table, const DurableSubscription *subscription,
								const Lane *old, const Lane *lane);

/* For the other users of the log. */
extern bool lanes_exist(const Logs *logs, uint64 id);
extern uint64 lane_row_subscription(const LogRow *row);
extern bool lane_row_is_needed(const Logs *logs, Relation kept, const LogRow *row);
extern Lane lane_from_row(const LogRow *row);
extern bool lane_row_is_from_run(const LogRow *row, uint64 run);
extern Lane lane_read_before_run(const Logs *logs, uint64 key, uint64 run);

/* In lane_lists.c. */
extern RowKind lane_list_kind(LaneList list);
extern int64 lanes_sweep_between(DurableSubscription *subscription, LaneList list, int64 from,
								 int64 until, LaneVisitor visit, void *arg);
extern TimestampTz lanes_find_oldest(uint64 id);
extern void lanes_lower_hint(LaneSummary *summary, LaneList list, int64 value);

/* Sweeps a list from its start. */
static inline int64
lanes_sweep(DurableSubscription *subscription, LaneList list, int64 until, LaneVisitor visit,
			void *arg)
{
	return lanes_sweep_between(subscription, list, PG_INT64_MIN, until, visit, arg);
}

/* Adds a lane to the counts of those that are waiting or dead, or with -1 takes it off. */
static inline void
lane_count_state(LaneTotals *totals, const Lane *lane, int sign)
{
	if (!lane->is_empty && lane->failures > 0)
		*(lane->due == NEVER_DUE ? &totals->dead : &totals->waiting) += sign;
}

/* Likewise for one of its rows. */
static inline void
lane_count_row(LaneTotals *totals, uint64 key, int64 bytes, int sign)
{
	totals->rows += sign;
	totals->bytes += sign * bytes;
	totals->rows_by_key[lane_key_slot(key)] += sign;
}

static inline void
lane_count_time(LaneTotals *totals, TimestampTz commit_time)
{
	if (totals->oldest == 0 || commit_time < totals->oldest)
		totals->oldest = commit_time;
}

#endif
