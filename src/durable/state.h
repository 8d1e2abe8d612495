/*
 * state.h
 *	  What shared memory knows of durable subscriptions.
 *
 * All of it is rebuilt from the tables when a database first needs it; see load.c.  One
 * ledger lock, chosen by the database, protects a DurableDatabase, its subscriptions with
 * their ledgers, and the Drafts of its senders.
 */
#ifndef FASTNOTIFY_STATE_H
#define FASTNOTIFY_STATE_H

#include "lib/ilist.h"
#include "storage/block.h"
#include "storage/lock.h"
#include "storage/off.h"

#include "consumer/source.h"
#include "durable/catalog.h"
#include "durable/history_state.h"
#include "durable/lane_summary.h"

/* Senders hold up only the subscriptions that they write to, in a database with up to so many. */
#define DRAFT_BITS 4096

/* What a notification adds to a backlog's size, besides its channel and payload. */
#define NOTIFICATION_OVERHEAD 64

/* What fastnotify_configure() sets. */
typedef struct Options
{
	bool is_ordered;
	RetryPolicy retries;
	int64 retain; /* in microseconds */
	bool is_history_only;
} Options;

#define DEFAULT_OPTIONS ((Options){false, {USECS_PER_SEC, 0}, 0, false})

typedef struct DurableDatabase DurableDatabase;

typedef struct DurableSubscription
{
	Ledger ledger;
	DurableDatabase *database; /* valid until the ledger is closed */
	uint64 id;
	uint64 progress; /* stands for it in acknowledgements and lanes; see subscription/seek.c */
	int32 bit;
	Oid owner;
	NameData name;
	bool committed;
	uint64 token;
	uint64 gap_token; /* a token whose readers may have missed something, or zero */
	uint64 gaps_sent; /* how many senders have committed one; see events.c */
	uint64 loaded_at; /* notifications before this position are from before the state was loaded */
	uint64 last_end;  /* it has no notification from this position on */
	uint64 unread_from; /* it has no unacknowledged notification before this position */

	/* Until the backlog from before "loaded_at" has been counted; see count.c. */
	LedgerCopy *at_load; /* what was acknowledged then; NULL for a later subscription */
	Amount overdrawn;	 /* what has been acknowledged beyond "pending" */
	uint64 counted_from; /* the first position that has been counted, or zero */
	uint64 counted_end;

	/* While a transaction is adding channels; see changes.c. */
	uint64 first_change; /* zero if none is */
	uint64 held_from;	 /* the first position that depends on it, or zero */
	int32 changer_pid;
	Amount tentative;

	/* The rest of its Options is in the ledger and in "history". */
	bool is_ordered;
	int32 sole_user; /* a process that keeps takers and fetchers out, or zero; see controls.c */
	VirtualTransactionId awaited; /* the one that it is waiting for; see subscription/takers.c */

	History history;

	LaneSummary *lanes;				/* NULL until it has had a lane, and once it is closed */
	uint64 set_aside_upto;			/* see set_aside.c */
	int postponed;					/* likewise */
	TimestampTz favors_fresh_until; /* see subscription/take.c */
	bool favors_fresh;				/* did the last take return a row that was retried? */

	Amount pending; /* includes what senders are committing, and not what is in lanes */
	uint64 delivered;
	TimestampTz oldest;
	TimestampTz last_delivery;
	TimestampTz last_warning;
	pg_atomic_uint64 last_used;

	/* Some watched tables whose events it was refused, until a reader is warned. */
	int refused_count;
	Oid refused[32];
} DurableSubscription;

/* The positions that a sender has drawn, until it has committed or rolled back. */
typedef struct Draft
{
	dlist_node link;
	Oid dbid;
	int32 pid;
	uint64 position; /* the first */
	uint64 recipients[DRAFT_BITS / 64];
} Draft;

/* How far the backlogs have been counted.  Rows go by their column "subscription" and position. */
typedef struct CountCursor
{
	uint64 subscription;
	uint64 position;
	bool is_in_lanes; /* they come last */
} CountCursor;

typedef enum MovePhase
{
	MOVE_NONE,
	MOVE_WEIGHING, /* the rows that are still needed are being added up */
	MOVE_COPYING,
	MOVE_COPIED
} MovePhase;

/* How far the old log has been emptied, by transactions that have committed. */
typedef struct Move
{
	MovePhase phase;
	Oid file;		   /* the log's relfilenode; in another, the rows have other places */
	BlockNumber block; /* with "offset", the next row */
	OffsetNumber offset;
	uint64 needed;	   /* the bytes of the rows that the weighing has found */
	uint64 churn;	   /* the database's, when the weighing began */
	bool compacts;	   /* was it begun for the acknowledgements on a full disk? */
	bool was_lockable; /* could the log be locked just now?  See move_at_once(). */
} Move;

/* It is freed only under an exclusive lock on the table of subscriptions, or with the database. */
struct DurableDatabase
{
	dlist_node link;
	Oid dbid;
	Oid table; /* of subscriptions; tells one installation of the extension from the next */
	uint64 next_position;
	int count;
	int capacity;
	DurableSubscription **subscriptions; /* in the order of their ids */
	uint64 pending;						 /* the sum of their counts, with lanes and history */
	bool is_half_restored; /* there are channels, but their subscriptions are yet to come */
	bool may_be_restoring; /* a restore may have more tables to fill; see load.c */

	/* See count.c. */
	bool is_counting;
	CountCursor counted;
	uint64 loaded_at;
	uint64 size_at_load;

	/* See reclaim.c. */
	int current_log;
	uint64 size;	  /* of both logs, roughly */
	uint64 churn;	  /* bytes written and acknowledged since the last attempt */
	uint64 max_churn; /* at which the next one is due */
	TimestampTz readers_yield_until;
	Move move;
	bool lacks_space; /* see reserve.c */
	bool lacks_reserve;
	int acknowledgements; /* rows written without a reserve, since they were last compacted */

	/* See set_aside.c. */
	bool has_much_to_set_aside;

	/* See history.c, retention.c and summaries.c. */
	SenderMark marks[NUM_SENDER_MARKS];
	uint32 senders;			 /* how many have set a mark */
	TimestampTz history_due; /* no subscription's History is due earlier; zero if none is */
	uint64 shared_rows;		 /* how many that have several recipients have been written */
	bool has_much_to_summarize;

	/* See maintenance.c. */
	bool needs_repair;
	bool has_worker;
	bool lacks_worker;
	bool has_given_up; /* its last worker found the disk full */
	bool has_open_request;
	TimestampTz worker_requested;
};

extern const Module durable_state_module;

extern LWLock *durable_lock(Oid dbid);
extern DurableDatabase *durable_database_create(Oid table);
extern void durable_database_free(DurableDatabase *database);
extern void durable_database_forget(Oid dbid);
extern void durable_visit_all(void (*visit)(const DurableSubscription *, void *), void *arg);
extern Oid durable_database_search(bool (*test)(const DurableDatabase *));
extern int durable_subscription_count(void);
extern bool durable_has_open_requests(void);
extern Oid durable_owner_of(const DurableDatabase *database, uint64 id);
extern void durable_warn_half_full(const char *name);

/* The caller of these holds the lock, in exclusive mode to change something. */
extern DurableDatabase *durable_database_find(Oid dbid);
extern void durable_database_publish(DurableDatabase *database);
extern DurableSubscription *durable_subscription_find(const DurableDatabase *database, uint64 id);
extern DurableSubscription *durable_subscription_by_progress(const DurableDatabase *database,
															 uint64 progress);
extern DurableSubscription *durable_subscription_add(DurableDatabase *database,
													 const Definition *definition);
extern void durable_subscription_remove(DurableSubscription *subscription);
extern void durable_subscription_add_lanes(DurableSubscription *subscription, bool are_new);
extern void durable_add_to_lanes(DurableSubscription *subscription, const LaneTotals *totals);
extern void durable_clear_lanes(DurableSubscription *subscription);
extern Options durable_committed_options(const DurableSubscription *subscription);
extern void durable_set_options(DurableSubscription *subscription, Options options);
extern void durable_set_open_request(DurableDatabase *database, bool is_open);
extern void durable_add_pending(DurableSubscription *subscription, Amount amount);
extern void durable_subtract_pending(DurableSubscription *subscription, Amount amount);
extern void durable_add_retained(DurableSubscription *subscription, Amount amount);
extern void durable_subtract_retained(DurableSubscription *subscription, Amount amount);
extern uint64 durable_horizon(const DurableSubscription *subscription, int32 *blocked_by);
extern Draft *draft_begin(DurableDatabase *database, uint64 count);
extern void draft_mark(DurableDatabase *database, const Draft *draft, FullTransactionId xid);
extern void draft_end(Draft *draft);

static inline DurableSubscription *
durable_of(const Source *source)
{
	return (DurableSubscription *) source->ledger;
}

static inline uint64
backlog_size(Amount amount)
{
	return amount.bytes + amount.count * NOTIFICATION_OVERHEAD;
}

static inline void
draft_add_recipient(Draft *draft, int32 bit)
{
	draft->recipients[bit % DRAFT_BITS / 64] |= UINT64CONST(1) << (bit % 64);
}

#endif
