/*
 * inbox.c
 *	  Inboxes: for each listener, the parcels addressed to it, in order.
 *
 * A sender appends one entry, as committing, to each of its inboxes while it holds
 * all of their locks.  Two senders that share an inbox therefore exclude each
 * other, and all inboxes agree on one order without a global lock or counter.
 * When its transaction is over, the sender marks its entries as committed or
 * takes them out.  Readers stop at the first entry that is still committing.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "base/compat.h"
#include "base/message.h"
#include "base/shared.h"
#include "base/test_step.h"
#include "store/inbox.h"
#include "store/inflight.h"

/* A sender may hold them all, and keeps the set in one word. */
#define INBOX_LOCKS 64

typedef union PaddedInbox
{
	Inbox inbox;
	char pad[CACHELINEALIGN(sizeof(Inbox))];
} PaddedInbox;

static PaddedInbox *inboxes;
static LWLockPadded *locks;

/* How many closed inboxes have backlog that is not yet freed. */
static pg_atomic_uint32 *closing;

Inbox *
inbox_at(int number)
{
	return &inboxes[number].inbox;
}

LWLock *
inbox_lock(int number)
{
	return &locks[number % INBOX_LOCKS].lock;
}

static void
queue_shmem_request(void)
{
	RequestAddinShmemSpace(mul_size(inbox_count(), sizeof(PaddedInbox)));
	RequestAddinShmemSpace(sizeof(pg_atomic_uint32));
	named_locks_request("FastnotifyInbox", INBOX_LOCKS);
}

static void
queue_shmem_init(void)
{
	bool found;

	locks = named_locks("FastnotifyInbox");
	closing = ShmemInitStruct("fastnotify closing inboxes", sizeof(pg_atomic_uint32), &found);
	if (!found)
		pg_atomic_init_u32(closing, 0);
	inboxes = ShmemInitStruct("fastnotify inboxes", inbox_count() * sizeof(PaddedInbox), &found);
	for (int number = 0; number < inbox_count() && !found; number++)
	{
		Inbox *inbox = inbox_at(number);

		dlist_init(&inbox->entries);
		pg_atomic_init_u64(&inbox->size, 0);
		pg_atomic_init_u64(&inbox->backlog, 0);
		pg_atomic_init_u64(&inbox->spillable, 0);
		pg_atomic_init_flag(&inbox->spilling);
		inbox->status = (InboxStatus){0};
	}
}

static bool
is_deliverable(Inbox *inbox)
{
	const InboxEntry *first = inbox_first_entry(inbox);

	return first != NULL && first->state == ENTRY_COMMITTED;
}

/* Others may have the start of a spilled file, so only the entry's own part counts. */
static uint64
entry_share(const InboxEntry *entry)
{
	uint64 at_most = entry->bytes + entry->count * (sizeof(Frame) + message_size_for(3));

	return entry->parcel->spilled ? Min(entry->parcel->footprint, at_most)
								  : entry->parcel->footprint;
}

static void
mark_committed(Inbox *inbox, InboxEntry *entry)
{
	entry->state = ENTRY_COMMITTED;
	single_writer_add(&inbox->backlog, entry->parcel->footprint);
	inbox->status.pending += entry->count;
	inbox->status.pending_bytes += entry->bytes;
}

/* The inbox takes a reference of its own. */
void
inbox_link(Inbox *inbox, dlist_node *before, InboxEntry *entry, EntryState state)
{
	Assert(LWLockHeldByMeInMode(inbox_lock(entry->inbox), LW_EXCLUSIVE));
	parcel_retain(entry->parcel, 1);
	dlist_insert_before(before, &entry->link);
	single_writer_add(&inbox->size, entry_share(entry));
	single_writer_add(&inbox->spillable, parcel_spillable_size(entry->parcel));
	entry->state = ENTRY_COMMITTING;
	if (state == ENTRY_COMMITTED)
		mark_committed(inbox, entry);
}

/* Moves the entry to a list for entries_release(), which must wait for the unlock. */
void
inbox_unlink(Inbox *inbox, InboxEntry *entry, dlist_head *garbage)
{
	Assert(LWLockHeldByMeInMode(inbox_lock(entry->inbox), LW_EXCLUSIVE));
	if (entry->state == ENTRY_COMMITTED)
	{
		single_writer_add(&inbox->backlog, -entry->parcel->footprint);
		inbox->status.pending -= entry->count;
		inbox->status.pending_bytes -= entry->bytes;
	}
	entry->state = ENTRY_UNLINKED;
	single_writer_add(&inbox->size, -entry_share(entry));
	single_writer_add(&inbox->spillable, -parcel_spillable_size(entry->parcel));
	dlist_delete(&entry->link);
	dlist_push_tail(garbage, &entry->link);
}

/* The messages' own lengths are not at hand, so the bytes go in proportion. */
void
inbox_trim(Inbox *inbox, InboxEntry *entry, uint32 count, TimestampTz last_commit)
{
	uint64 bytes = (uint64) ((double) entry->bytes * count / entry->count);
	uint64 share = entry_share(entry);

	Assert(LWLockHeldByMeInMode(inbox_lock(entry->inbox), LW_EXCLUSIVE));
	entry->count -= count;
	entry->bytes -= bytes;
	single_writer_add(&inbox->size, entry_share(entry) - share);
	entry->time = Max(entry->time, last_commit);
	inbox->status.pending -= count;
	inbox->status.pending_bytes -= bytes;
}

void
entries_release(dlist_head *garbage)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, garbage)
	{
		parcel_release(dlist_container(InboxEntry, link, iter.cur)->parcel);
	}
}

/*
 * Opens an inbox once its first registrations are made, in a new epoch.
 * It refuses senders with an older one: they may have seen only some of those
 * registrations, or those of the inbox's previous owner.
 */
InboxRef
inbox_open(int number, Oid role)
{
	InboxStatus status = {.open = true, .dbid = MyDatabaseId, .role = role};

	status.pid = MyProcPid;
	status.proc = MyProc;

	LWLockAcquire(inbox_lock(number), LW_EXCLUSIVE);
	Assert(!inbox_at(number)->status.open);
	status.generation = inflight_next_epoch();
	inbox_at(number)->status = status;
	LWLockRelease(inbox_lock(number));
	return (InboxRef){number, status.generation};
}

/* Discards all entries.  Returns false if someone else has closed it first. */
bool
inbox_close(InboxRef ref)
{
	int number = ref.number;
	Inbox *inbox = inbox_at(number);
	dlist_head garbage = DLIST_STATIC_INIT(garbage);
	InboxEntry *entry;
	bool was_open;

	LWLockAcquire(inbox_lock(number), LW_EXCLUSIVE);
	was_open = inbox_is_current(inbox, ref.generation);
	if (was_open)
	{
		inbox->status.open = false;
		if (!dlist_is_empty(&inbox->entries))
			pg_atomic_add_fetch_u32(closing, 1);
		while ((entry = inbox_first_entry(inbox)) != NULL)
			inbox_unlink(inbox, entry, &garbage);
	}
	LWLockRelease(inbox_lock(number));

	if (!dlist_is_empty(&garbage))
	{
		test_step("inbox-closed");
		entries_release(&garbage);
		pg_atomic_sub_fetch_u32(closing, 1);
	}
	return was_open;
}

/* Tells whether some inbox has been closed, and its backlog is not yet freed. */
bool
inboxes_are_closing(void)
{
	bool any;

	pg_read_barrier();
	any = pg_atomic_read_u32(closing) > 0;
	pg_read_barrier();
	return any;
}

InboxStatus
inbox_status(int number)
{
	Inbox *inbox = inbox_at(number);
	InboxStatus status;
	dlist_iter iter;

	LWLockAcquire(inbox_lock(number), LW_SHARED);
	status = inbox->status;
	dlist_foreach(iter, &inbox->entries)
	{
		const InboxEntry *entry = dlist_container(InboxEntry, link, iter.cur);

		if (entry->state == ENTRY_COMMITTED)
		{
			status.oldest = entry->time;
			break;
		}
		if (status.blocked_by == 0)
			status.blocked_by = entry->parcel->pid;
	}
	LWLockRelease(inbox_lock(number));
	return status;
}

/* Zero if nothing can be read now, and otherwise an upper bound on what can. */
uint64
inbox_deliverable(int number)
{
	Inbox *inbox = inbox_at(number);
	uint64 count;

	LWLockAcquire(inbox_lock(number), LW_SHARED);
	count = is_deliverable(inbox) ? inbox->status.pending : 0;
	LWLockRelease(inbox_lock(number));
	return count;
}

/* Tells whether the inbox has no entry at all, not even of a sender that is committing. */
bool
inbox_is_empty(int number)
{
	bool empty;

	LWLockAcquire(inbox_lock(number), LW_SHARED);
	empty = dlist_is_empty(&inbox_at(number)->entries);
	LWLockRelease(inbox_lock(number));
	return empty;
}

void
inboxes_reset_stats(void)
{
	for (int number = 0; number < inbox_count(); number++)
	{
		LWLockAcquire(inbox_lock(number), LW_EXCLUSIVE);
		inbox_at(number)->status.delivered = 0;
		inbox_at(number)->status.last_delivery = 0;
		LWLockRelease(inbox_lock(number));
	}
}

/* Fixes a transaction's place in the order.  Cannot fail. */
void
inboxes_append(InboxEntry *const *entries, int count, uint64 epoch)
{
	uint64 needed = 0;

	for (int i = 0; i < count; i++)
		needed |= UINT64CONST(1) << (entries[i]->inbox % INBOX_LOCKS);

	for (uint64 rest = needed; rest != 0; rest &= rest - 1)
		LWLockAcquire(&locks[pg_rightmost_one_pos64(rest)].lock, LW_EXCLUSIVE);

	for (int i = 0; i < count; i++)
	{
		Inbox *inbox = inbox_at(entries[i]->inbox);

		if (inbox->status.open && epoch >= inbox->status.generation)
			inbox_link(inbox, &inbox->entries.head, entries[i], ENTRY_COMMITTING);
	}

	/* LWLockRelease() finds the latest lock first. */
	while (needed != 0)
	{
		int last = pg_leftmost_one_pos64(needed);

		LWLockRelease(&locks[last].lock);
		needed &= ~(UINT64CONST(1) << last);
	}
}

/*
 * Marks an entry as committed, or takes it out.  Returns whether there is now
 * something to wake the inbox's reader for; if an earlier sender is still committing,
 * that one will do it.
 */
bool
inbox_resolve(InboxEntry *entry, bool committed)
{
	int number = entry->inbox;
	Inbox *inbox = inbox_at(number);
	dlist_head garbage = DLIST_STATIC_INIT(garbage);
	bool wake = false;

	LWLockAcquire(inbox_lock(number), LW_EXCLUSIVE);
	if (entry->state == ENTRY_COMMITTING)
	{
		entry->time = entry->parcel->stamp.time;
		if (committed)
			mark_committed(inbox, entry);
		else
			inbox_unlink(inbox, entry, &garbage);
		wake = is_deliverable(inbox);
	}
	LWLockRelease(inbox_lock(number));
	entries_release(&garbage);
	return wake;
}

const Module inbox_module = {.shmem_request = queue_shmem_request, .shmem_init = queue_shmem_init};
