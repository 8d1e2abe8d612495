/*
 * history_state.h
 *	  What shared memory knows of a subscription's history.  Its size does not depend on that history.
 */
#ifndef FASTNOTIFY_HISTORY_STATE_H
#define FASTNOTIFY_HISTORY_STATE_H

#include "access/transam.h"

#include "consumer/ledger.h"

#define NUM_SUMMARY_LEVELS 3
#define NUM_SENDER_MARKS 32

/* A snapshot that sees this sender as ended sees all that have a position before this one. */
typedef struct SenderMark
{
	FullTransactionId xid;
	uint64 position;
} SenderMark;

/* The ledger's lock protects it. */
typedef struct History
{
	/* The options, as they have been committed. */
	int64 retain;
	bool is_only;

	int pins; /* how many statements of an open transaction have set "retain" */

	/* While history is kept, all notifications from this position on are there.  It only rises. */
	uint64 start;
	TimestampTz started_at; /* when it last did */
	TimestampTz gone_until; /* none before it has a later commit time */

	/* See retention.c. */
	Amount retained; /* acknowledged, and not before the start */
	TimestampTz acknowledged_at;
	uint64 filed_upto;
	bool has_unfiled;
	TimestampTz due; /* of the next step, or zero */
	TimestampTz stepped_at;

	/* See summaries.c. */
	uint64 unsummarized[NUM_SUMMARY_LEVELS]; /* weights */
	uint64 shared_rows;						 /* the database's, at its last sender */

	/* The subscription has no notification between these two; see history_last_id(). */
	uint64 known_last;
	uint64 known_upto;
} History;

static inline bool
history_is_kept(const History *history)
{
	return history->retain > 0 || history->pins > 0;
}

#endif
