/*
 * queue.h
 *	  Inboxes: for each listener, the parcels addressed to it, in order.
 */
#ifndef FASTNOTIFY_QUEUE_H
#define FASTNOTIFY_QUEUE_H

#include "storage/lwlock.h"
#include "storage/proc.h"

#include "parcel.h"

typedef enum InboxKind
{
	INBOX_BACKEND,
	INBOX_SUBSCRIPTION,
	INBOX_GROUP
} InboxKind;

/* What the views show, and what evict.c needs to know. */
typedef struct InboxStatus
{
	bool open;
	uint64 since; /* the epoch at which it was opened; identifies that opening */
	Oid dbid;
	Oid role;
	int32 pid;		 /* of a backend's inbox */
	PGPROC *proc;	 /* likewise */
	uint64 position; /* how many messages have been consumed */
	uint64 pending;	 /* committed messages, including those behind one in doubt */
	uint64 pending_bytes;
	uint64 delivered;
	TimestampTz last_delivery;

	/* Filled in by inbox_status() only. */
	TimestampTz oldest; /* the commit time of the first pending message */
	int32 blocked_by;	/* the sender whose entry is first, if it is in doubt */
} InboxStatus;

/*
 * Protected by inbox_lock().  The atomics are also written under that lock,
 * except "spilling", and may be read without it.
 */
typedef struct Inbox
{
	dlist_head entries;
	pg_atomic_uint64 held;	  /* the entries' shares of their parcels */
	pg_atomic_uint64 backlog; /* the footprint of the committed entries' parcels */
	pg_atomic_uint64 loose;	  /* the parcels' parcel_loose_size() */
	InboxStatus status;
	pg_atomic_flag spilling;
} Inbox;

/* Some messages of a parcel, to which the reader holds a reference. */
typedef struct Slice
{
	Parcel *parcel;
	uint32 first;
	uint32 count;
} Slice;

/* Bounds how long a reader holds the lock. */
#define MAX_SLICES 256

/* What a reader asks for. */
typedef struct Peek
{
	uint64 since;	 /* as returned by inbox_open() */
	uint64 position; /* of the first message wanted */
	uint64 max_count;
	uint64 max_bytes; /* approximate; at least one message is returned */
} Peek;

/* What a reader is done with. */
typedef struct Consumed
{
	uint64 since;
	uint64 position;		 /* after the last message */
	uint64 discarded;		 /* how many were not delivered */
	TimestampTz last_commit; /* of the last message or the next; zero if not known */
} Consumed;

typedef enum PeekResult
{
	PEEK_OK,
	PEEK_GONE,	/* the inbox was closed, or the position consumed */
	PEEK_BEYOND /* the position has not been reached */
} PeekResult;

/* A process has one reading at a time. */
typedef struct Reading
{
	uint64 pending; /* in the whole inbox */
	uint64 count;	/* in the slices */
	int nslices;
	Slice slices[MAX_SLICES];
} Reading;

extern Reading reading;

extern void queue_shmem_request(void);
extern void queue_shmem_init(void);

/* Inboxes are numbered: first those of backends, by backend number. */
extern int inbox_count(void);
extern int inbox_number(InboxKind kind, int slot);
extern InboxKind inbox_kind(int number);
extern Inbox *inbox_at(int number);
extern LWLock *inbox_lock(int number);

extern uint64 inbox_open(int number, Oid role);
extern bool inbox_close(int number, uint64 since);
extern bool inboxes_are_closing(void);
extern InboxStatus inbox_status(int number);
extern uint64 inbox_deliverable(int number);
extern bool inbox_is_empty(int number);
extern void inboxes_reset_stats(void);

extern void inboxes_append(InboxEntry *const *entries, int count, uint64 epoch);
extern bool inbox_resolve(InboxEntry *entry, bool committed);

extern PeekResult inbox_peek(int number, const Peek *peek);
extern void reading_release(void);
extern uint64 inbox_consume(int number, const Consumed *consumed);

/* For spill.c, which holds the lock. */
extern void inbox_link(Inbox *inbox, dlist_node *before, InboxEntry *entry, EntryState state);
extern void inbox_unlink(Inbox *inbox, InboxEntry *entry, dlist_head *garbage);
extern void entries_release(dlist_head *garbage);

#endif
