/*
 * outcomes.h
 *	  What is to become of the rows that this transaction holds in durable subscriptions.
 */
#ifndef FASTNOTIFY_OUTCOMES_H
#define FASTNOTIFY_OUTCOMES_H

#include "durable/lanes.h"
#include "subscription/reader.h"

/* What fastnotify_retry() or fastnotify_discard() has said of a row. */
typedef struct Verdict
{
	bool is_discarded;
	int32 failures;
	TimestampTz due;
	Span error; /* "data" is NULL if there is none */
	bool
		gives_back; /* has it been retried, so that the caller has skipped its channel's later rows? */
} Verdict;

/* A row that this transaction holds.  A pointer to it lasts until another is noted. */
typedef struct HeldRow
{
	SubTransactionId subid;
	int32 failures; /* before this transaction */
	Reader *reader;
	uint64 key;
	uint64 position;
	uint32 bytes;
	bool
		is_attempt; /* was it taken, and not just named or acknowledged while it was waiting or dead? */
	bool is_in_lane;
	bool is_missing;		/* from its lane, after a restore of a dump that was not whole */
	bool lane_had_failed;	/* by its stored state */
	const Verdict *verdict; /* or NULL */
} HeldRow;

extern HeldRow *outcomes_note_log_row(Reader *reader, uint64 key, uint64 position, int32 failures,
									  bool is_attempt);
extern HeldRow *outcomes_note_lane_row(Reader *reader, const Lane *stored, const SourceItem *item,
									   int32 failures, bool is_attempt);
extern HeldRow *outcomes_find(const Reader *reader, uint64 position);
extern void outcomes_judge(HeldRow *row, Verdict verdict);
extern void outcomes_visit_failed_keys(const Reader *reader, void (*visit)(uint64 key, void *arg),
									   void *arg);
extern List *outcomes_list_judged(const Reader *reader);

/* For claims.c. */
extern int64 outcomes_to_write(void);
extern void outcomes_write(Reader *reader);
extern uint64 outcomes_count_lane_attempts(SubTransactionId subid);
extern bool outcomes_settle(SubTransactionId subid, Settlement how);

#endif
