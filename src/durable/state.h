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

#include "consumer/ledger.h"
#include "durable/catalog.h"

/* Senders hold up only the subscriptions that they write to, in a database with up to so many. */
#define DRAFT_BITS 4096

/* What a notification adds to a backlog's size, besides its channel and payload. */
#define NOTIFICATION_OVERHEAD 64

typedef struct DurableDatabase DurableDatabase;

typedef struct DurableSubscription
{
	Ledger ledger;
	DurableDatabase *database; /* valid until the ledger is closed */
	uint64 id;
	int32 bit;
	Oid owner;
	NameData name;
	bool committed;
	uint64 token;
	uint64 gap_token; /* a token whose readers may have missed something, or zero */
	uint64 loaded_at; /* notifications before this position are from before the state was loaded */
	uint64 last_end;  /* it has no notification from this position on */

	/* While a transaction is adding channels; see changes.c. */
	uint64 first_change; /* zero if none is */
	uint64 held_from;	 /* the first position that depends on it, or zero */
	int32 changer_pid;
	Amount tentative;

	Amount pending; /* includes what senders are committing */
	uint64 delivered;
	TimestampTz oldest;
	TimestampTz last_delivery;
	TimestampTz last_warning;
	pg_atomic_uint64 last_used;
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
	uint64 pending;						 /* the sum of their counts */
	bool is_half_restored; /* there are channels, but their subscriptions are yet to come */

	/* See reclaim.c. */
	int current_log;
	uint64 size;	  /* of both logs, roughly */
	uint64 churn;	  /* bytes written and acknowledged since the last attempt */
	uint64 max_churn; /* at which the next one is due */
	TimestampTz readers_yield_until;

	/* See maintenance.c. */
	bool needs_repair;
	bool has_worker;
	bool lacks_worker;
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

/* The caller of these holds the lock, in exclusive mode to change something. */
extern DurableDatabase *durable_database_find(Oid dbid);
extern void durable_database_publish(DurableDatabase *database);
extern DurableSubscription *durable_subscription_find(const DurableDatabase *database, uint64 id);
extern DurableSubscription *durable_subscription_add(DurableDatabase *database,
													 const Definition *definition);
extern void durable_subscription_remove(DurableSubscription *subscription);
extern void durable_add_pending(DurableSubscription *subscription, Amount amount);
extern void durable_subtract_pending(DurableSubscription *subscription, Amount amount);
extern uint64 durable_horizon(const DurableSubscription *subscription, int32 *blocked_by);
extern Draft *draft_begin(DurableDatabase *database, uint64 count);
extern void draft_end(Draft *draft);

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
