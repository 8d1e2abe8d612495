/*
 * inbox.h
 *	  Inboxes: a consumer's registrations, and how far it has read them.
 */
#ifndef FASTNOTIFY_INBOX_H
#define FASTNOTIFY_INBOX_H

#include "storage/proc.h"

#include "base/module.h"
#include "store/consumer.h"
#include "store/stream.h"

/* What the views show, and what evict.c needs to know. */
typedef struct InboxStatus
{
	bool open;
	uint64 generation; /* higher for each opening of any inbox */
	Oid dbid;
	Oid role;
	int32 pid;		 /* of the backend that opened it */
	PGPROC *proc;	 /* likewise */
	uint64 position; /* how many messages have been consumed */
	uint64 delivered;
	TimestampTz last_delivery;

	/* Filled in by inbox_status().  A message counts for each registration that has it. */
	uint64 pending; /* committed messages, including those behind one still committing */
	uint64 pending_bytes;

	/* Filled in by inbox_details() only, which also counts each message once. */
	TimestampTz oldest; /* the commit time of the first pending message */
	int32 blocked_by;	/* the process whose transaction holds up the first message */
} InboxStatus;

/*
 * All but the intake is protected by the lock.
 *
 * Each registration has three places, and the inbox knows the position of each set of them:
 * "consumed" is what has been let go of, "read" is where the last peek ended, and "marked"
 * where one started.  status.position can be ahead of consumed_at, if a reader acknowledged
 * a position between those; the next peek then catches up.
 */
typedef struct Inbox
{
	Intake intake;
	char pad[PG_CACHE_LINE_SIZE - sizeof(Intake)];

	LWLock lock;
	InboxStatus status;
	dlist_head registrations;
	uint32 registration_count;
	uint64 last_serial;
	pairingheap_node *heap;		  /* the registrations that may have more to read, by key */
	pairingheap_node *last_added; /* to the heap, or NULL if it has left */
	Registration *ahead;		  /* those whose "read" may differ from "consumed" */
	Registration *unmarked;		  /* those whose "read" may differ from "marked" */
	uint64 consumed_at;
	uint64 marked_at;
	uint64 read_at;
	uint64 reached;			 /* the highest read_at so far */
	TimestampTz last_commit; /* no pending message is much older than this */
	int32 last_reader;		 /* the pid of the process that merged last; see windows.c */
	int reserved_in_use;	 /* outlasts a closing, as the registrations do */
} Inbox;

extern const Module inbox_module;

extern Inbox *inbox_at(int number);
extern uint64 inbox_next_generation(void);
extern InboxRef inbox_open(int number, Oid role);
extern InboxStatus inbox_status(int number);
extern InboxStatus inbox_details(int number);
extern uint64 inbox_deliverable(int number);
extern void inboxes_reset_stats(void);

/* Tells whether the inbox is open, and still in this generation.  The caller has its lock. */
static inline bool
inbox_is_current(const Inbox *inbox, uint64 generation)
{
	return inbox->status.open && inbox->status.generation == generation;
}

/* Returns the bytes that the inbox holds, shared or not, committed or not. */
static inline uint64
inbox_size(int number)
{
	return pg_atomic_read_u64(&inbox_at(number)->intake.size);
}

static inline bool
inbox_is_empty(int number)
{
	return inbox_size(number) == 0;
}

/* Tells whether the inbox holds something that is committed. */
static inline bool
inbox_has_pending(int number)
{
	return pg_atomic_read_u64(&inbox_at(number)->intake.pending) > 0;
}

#endif
