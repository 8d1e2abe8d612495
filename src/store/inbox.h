/*
 * inbox.h
 *	  Inboxes: for each listener, the parcels addressed to it, in order.
 */
#ifndef FASTNOTIFY_INBOX_H
#define FASTNOTIFY_INBOX_H

#include "storage/lwlock.h"
#include "storage/proc.h"

#include "base/module.h"
#include "store/consumer.h"
#include "store/parcel.h"

/* What the views show, and what evict.c needs to know. */
typedef struct InboxStatus
{
	bool open;
	uint64 generation; /* the epoch at which it was opened */
	Oid dbid;
	Oid role;
	int32 pid;		 /* of the backend that opened it */
	PGPROC *proc;	 /* likewise */
	uint64 position; /* how many messages have been consumed */
	uint64 pending;	 /* committed messages, including those behind one still committing */
	uint64 pending_bytes;
	uint64 delivered;
	TimestampTz last_delivery;

	/* Filled in by inbox_status() only. */
	TimestampTz oldest; /* the commit time of the first pending message */
	int32 blocked_by;	/* the sender whose entry is first, if it is still committing */
} InboxStatus;

/*
 * Protected by inbox_lock().  The atomics are also written under that lock,
 * except "spilling", and may be read without it.
 */
typedef struct Inbox
{
	dlist_head entries;
	pg_atomic_uint64 size;		/* the entries' shares of their parcels */
	pg_atomic_uint64 backlog;	/* the footprint of the committed entries' parcels */
	pg_atomic_uint64 spillable; /* the parcels' parcel_spillable_size() */
	InboxStatus status;
	pg_atomic_flag spilling;
} Inbox;

extern const Module inbox_module;

extern Inbox *inbox_at(int number);
extern LWLock *inbox_lock(int number);

extern InboxRef inbox_open(int number, Oid role);
extern bool inbox_close(InboxRef ref);
extern bool inboxes_are_closing(void);
extern InboxStatus inbox_status(int number);
extern uint64 inbox_deliverable(int number);
extern bool inbox_is_empty(int number);
extern void inboxes_reset_stats(void);

extern void inboxes_append(InboxEntry *const *entries, int count, uint64 epoch);
extern bool inbox_resolve(InboxEntry *entry, bool committed);

/* For spill.c and reading.c, which hold the lock. */
static inline InboxEntry *
inbox_first_entry(Inbox *inbox)
{
	return dlist_is_empty(&inbox->entries) ? NULL
										   : dlist_head_element(InboxEntry, link, &inbox->entries);
}

/* Tells whether the inbox is open, and still in this generation. */
static inline bool
inbox_is_current(const Inbox *inbox, uint64 generation)
{
	return inbox->status.open && inbox->status.generation == generation;
}

extern void inbox_link(Inbox *inbox, dlist_node *before, InboxEntry *entry, EntryState state);
extern void inbox_unlink(Inbox *inbox, InboxEntry *entry, dlist_head *garbage);
extern void inbox_trim(Inbox *inbox, InboxEntry *entry, uint32 count, TimestampTz last_commit);
extern void entries_release(dlist_head *garbage);

#endif
