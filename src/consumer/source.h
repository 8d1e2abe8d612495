/*
 * source.h
 *	  What readers need of a subscription, whether it is durable or not.
 */
#ifndef FASTNOTIFY_SOURCE_H
#define FASTNOTIFY_SOURCE_H

#include "access/transam.h"
#include "utils/snapshot.h"

#include "base/message.h"
#include "consumer/ledger.h"

#define ERRCODE_FASTNOTIFY_GAP MAKE_SQLSTATE('F', 'N', '0', '0', '1')

/* What an id stands for: a subscription, and the position after a notification. */
typedef struct Cursor
{
	uint64 token;
	uint64 position;
} Cursor;

/* A notification, as a scan passes it on.  The spans last until the visitor returns. */
typedef struct SourceItem
{
	uint64 position;
	Span channel;
	Span payload;
	int32 sender_pid;
	TimestampTz commit_time;
	bool is_refused;			  /* an event that the subscription's owner may not have */
	FullTransactionId sender_xid; /* in a durable subscription */
} SourceItem;

/* The rows of its log that a durable source has gone through, including those for others. */
typedef struct RowsRead
{
	uint64 limit; /* the scan stops after so many; zero for no limit */
	uint64 count;
	uint64 upto; /* where the last one ends */
} RowsRead;

typedef struct SourceScan
{
	uint64 from;
	uint64 to;
	uint64 expected;   /* about how many notifications the visitor wants */
	Snapshot snapshot; /* if there is one, stop before a sender whose writes it cannot see */

	/* Takes a notification, and returns whether it wants another. */
	bool (*visit)(const SourceItem *item, void *arg);
	void *arg;
	RowsRead *rows; /* optional */
} SourceScan;

typedef struct Source Source;

typedef struct SourceMethods
{
	/*
	 * Visits notifications in order, and returns the position before which it has visited all.
	 * It stops early where something may yet come in between.  It may leave out what has been
	 * acknowledged meanwhile.
	 */
	uint64 (*scan)(const Source *source, const SourceScan *scan);

	/* Returns the names of its channels, without its prefixes. */
	List *(*channels)(const Source *source);

	/* Raises the error for a subscription that has ended. */
	void (*report_closed)(const Source *source);

	/* Raises the error for a position that no notification of it ends at. */
	void (*report_unknown)(const Source *source, uint64 position);

	/*
	 * Optional: for a subscription that must not lose a notification unnoticed.  The first tells
	 * whether its reader knows that this one is left out, and the second raises the error if not.
	 */
	bool (*may_leave_out)(const Source *source, const SourceItem *item);
	void (*report_left_out)(const Source *source, Span channel);

	/* Notes that it is in use. */
	void (*touch)(const Source *source);

	/* Optional: stores an acknowledgement with the transaction, just before its commit. */
	void (*record)(const Source *source, uint64 start, uint64 end);

	/*
	 * Lets go of notifications that were acknowledged or left out.  No lock is held.  The time
	 * is that of the last one or the next, or zero.  Cannot fail.
	 */
	void (*discard)(const Source *source, Amount amount, bool delivered, TimestampTz time);
} SourceMethods;

/* A subscription that has been found for reading. */
struct Source
{
	const SourceMethods *methods;
	Ledger *ledger; /* with a reference */
	uint64 token;
	Oid owner;
	NameData name;
	bool is_durable;
};

extern void report_gap(const char *name, const char *cause);
extern void require_ownership(const char *name, Oid owner);
extern bool snapshot_sees(Snapshot snapshot, FullTransactionId xid, FullTransactionId next_xid);
extern void lock_subscription_name(const char *name);
extern bool try_to_lock_subscription_name(const char *name);
extern void await_subscription_name(const char *name);
extern SourceItem *source_row_at(const Source *source, uint64 position);
extern SourceItem *source_item_copy(const SourceItem *item);

#endif
