/*
 * holds.h
 *	  Which lanes and channels are held by open transactions.
 */
#ifndef FASTNOTIFY_HOLDS_H
#define FASTNOTIFY_HOLDS_H

#include "durable/lanes.h"

/* What rollbacks have done to a lane's head, beyond what its stored state says. */
typedef struct Rollback
{
	int32 failures;	 /* all of the head's; zero if there is no such rollback */
	bool had_failed; /* does the stored state count as waiting? */
	TimestampTz due;
	uint64 suspect_upto;
} Rollback;

typedef enum HoldResult
{
	HOLD_OK,
	HOLD_BUSY,		/* another transaction has the key, or this one for another purpose */
	HOLD_BUSY_LONG, /* likewise, and it has had it for a while */
	HOLD_DOUBTFUL,	/* what the caller has read about the key may be outdated */
	HOLD_TABLE_FULL
} HoldResult;

extern const Module holds_module;

extern uint64 holds_clock(void);
extern void holds_lock(void);
extern void holds_unlock(void);

/* The caller of these has that lock.  It may have taken the ledger's lock before. */
extern HoldResult hold_for_log(DurableSubscription *subscription, uint64 key, uint64 clock,
							   TimestampTz now, bool acquires);
extern void holds_outdate(uint64 key);

extern bool hold_peek_at_lane(const Lane *lane, LaneList list, Rollback *rollback);
extern HoldResult hold_for_lane(DurableSubscription *subscription, const Lane *lane, uint64 clock);
extern void hold_note_rollback(uint64 key, const Rollback *rollback);
extern bool hold_next_rollback(DurableSubscription *subscription, uint64 *key, Rollback *rollback);
extern void holds_report_full(void);
extern void holds_note_freed_rows(void);
extern void holds_settle(SubTransactionId subid, bool committed);

static inline void
lane_apply_rollback(Lane *lane, const Rollback *rollback)
{
	if (rollback->failures == 0)
		return;
	lane->failures = rollback->failures;
	lane->due = rollback->due != 0 ? rollback->due : lane->due;
	lane->suspect_upto = Max(lane->suspect_upto, rollback->suspect_upto);
}

/* Returns a lane with the rollbacks that its stored state lacks. */
static inline Lane
lane_with_rollbacks(const Lane *stored)
{
	Lane lane = *stored;
	Rollback rollback;

	(void) hold_peek_at_lane(stored, LIST_HEADS, &rollback);
	lane_apply_rollback(&lane, &rollback);
	return lane;
}

#endif
