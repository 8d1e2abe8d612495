/*
 * inbox.c
 *	  Inboxes: a consumer's registrations, and how far it has read them.
 *
 * This is their table, and what can be told about one without reading from it.
 * registration.c changes an inbox's registrations, and reading.c reads.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/message.h"
#include "base/shared.h"
#include "shmem_dir.h"
#include "store/inbox.h"
#include "store/run.h"

typedef union PaddedInbox
{
	Inbox inbox;
	char pad[CACHELINEALIGN(sizeof(Inbox))];
} PaddedInbox;

/* The first messages of an inbox. */
typedef struct Head
{
	uint64 stamp; /* of the very first, or zero */
	int32 blocked_by;
	TimestampTz oldest;
} Head;

static PaddedInbox *inboxes;
static pg_atomic_uint64 *last_generation;

static void
set_up_shmem(bool is_new)
{
	const LWLock *model = shared_lock("FastnotifyInbox");

	last_generation = shared_struct("fastnotify generations", sizeof(pg_atomic_uint64));
	inboxes = shared_struct("fastnotify inboxes", inbox_count() * sizeof(PaddedInbox));
	if (!is_new)
		return;
	pg_atomic_init_u64(last_generation, 0);
	for (int number = 0; number < inbox_count(); number++)
	{
		Inbox *inbox = inbox_at(number);

		*inbox = (Inbox){.intake.inbox = number};
		pg_atomic_init_u64(&inbox->intake.arrivals, 0);
		pg_atomic_init_u64(&inbox->intake.promised, 0);
		pg_atomic_init_u64(&inbox->intake.size, 0);
		pg_atomic_init_u64(&inbox->intake.pending, 0);
		pg_atomic_init_u64(&inbox->intake.pending_bytes, 0);
		LWLockInitialize(&inbox->lock, model->tranche);
		dlist_init(&inbox->registrations);
	}
}

const Module inbox_module = {.set_up_shmem = set_up_shmem};

Inbox *
inbox_at(int number)
{
	return &inboxes[number].inbox;
}

/* Returns a number above the generation of any inbox so far, and below that of any later one. */
uint64
inbox_next_generation(void)
{
	return pg_atomic_add_fetch_u64(last_generation, 1);
}

/* Opens an inbox, which is empty and has no registrations.  Cannot fail. */
InboxRef
inbox_open(int number, Oid role)
{
	Inbox *inbox = inbox_at(number);
	InboxRef ref = {number};

	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	Assert(!inbox->status.open && dlist_is_empty(&inbox->registrations) && inbox->heap == NULL);
	Assert(inbox_is_empty(number) && pg_atomic_read_u64(&inbox->intake.pending) == 0);
	ref.generation = inbox_next_generation();
	inbox->status = (InboxStatus){true, ref.generation, MyDatabaseId, role, MyProcPid, MyProc};
	inbox->consumed_at = inbox->marked_at = inbox->read_at = inbox->reached = 0;
	inbox->last_commit = 0;
	LWLockRelease(&inbox->lock);
	return ref;
}

static InboxStatus
copy_status(Inbox *inbox)
{
	InboxStatus status = inbox->status;

	Assert(LWLockHeldByMe(&inbox->lock));
	if (status.open)
	{
		uint64 held = pg_atomic_read_u64(&inbox->intake.pending);

		status.pending = held - Min(held, status.position - inbox->consumed_at);
		status.pending_bytes = pg_atomic_read_u64(&inbox->intake.pending_bytes);

		/* The lengths of what is consumed and still held are not at hand. */
		if (status.pending < held)
			status.pending_bytes = (double) status.pending_bytes / held * status.pending;
	}
	return status;
}

InboxStatus
inbox_status(int number)
{
	Inbox *inbox = inbox_at(number);
	InboxStatus status;

	LWLockAcquire(&inbox->lock, LW_SHARED);
	status = copy_status(inbox);
	LWLockRelease(&inbox->lock);
	return status;
}

/* Takes a registration's first messages into account, and returns its tally. */
static Tally
look_at_head(Registration *registration, Head *head)
{
	Stream *stream = registration->stream;
	Tally pending;
	Run *run;

	LWLockAcquire(stream_lock(stream), LW_SHARED);
	pending = registration->pending;
	run = stream_find_run(stream, registration->consumed.address, registration->consumed_hint);
	if (run != NULL && run->address < registration->end)
	{
		const Run *committing = stream->first_committing;

		if (head->stamp == 0 || run->origin.stamp < head->stamp)
		{
			head->stamp = run->origin.stamp;
			head->blocked_by = committing != NULL && committing->address <= run->address
								   ? committing->origin.pid
								   : registration->tentative_for;
		}
		while (pending.count > 0 && run->is_committing)
			run = stream_run_at(stream, run->link.next);
		if (pending.count > 0 && (head->oldest == 0 || run->origin.commit.time < head->oldest))
			head->oldest = run->origin.commit.time;
	}
	LWLockRelease(stream_lock(stream));
	return pending;
}

/* Tells whether one of these prefixes has all that is sent to a stream, and is not its own. */
static bool
is_covered(const Stream *stream, const List *prefixes)
{
	const ChannelKey *key = registry_key(stream);
	ListCell *cell;

	foreach(cell, prefixes)
	{
		const ChannelKey *prefix = lfirst(cell);

		if (prefix != key && prefix->length <= key->length &&
			memcmp(prefix->name, key->name, prefix->length) == 0)
			return true;
	}
	return false;
}

#define registration_at(iter) dlist_container(Registration, inbox_link, (iter).cur)

/* Bounds the work of counting each message once, for an inbox with many busy prefixes. */
#define MAX_PREFIXES_COMPARED 256

/* Like inbox_status(), with the fields that take a look at each registration. */
InboxStatus
inbox_details(int number)
{
	Inbox *inbox = inbox_at(number);
	InboxStatus status;
	List *prefixes = NIL;
	Head head = {0};
	dlist_iter iter;

	LWLockAcquire(&inbox->lock, LW_SHARED);
	status = copy_status(inbox);
	if (inbox_is_empty(number))
	{
		LWLockRelease(&inbox->lock);
		return status;
	}

	dlist_foreach(iter, &inbox->registrations)
	{
		const ChannelKey *key = registry_key(registration_at(iter)->stream);

		if (key->is_prefix && list_length(prefixes) < MAX_PREFIXES_COMPARED &&
			look_at_head(registration_at(iter), &head).count > 0)
			prefixes = lappend(prefixes, unconstify(ChannelKey *, key));
	}
	dlist_foreach(iter, &inbox->registrations)
	{
		Tally pending = look_at_head(registration_at(iter), &head);

		if (pending.count > 0 && is_covered(registration_at(iter)->stream, prefixes))
		{
			status.pending -= Min(status.pending, pending.count);
			status.pending_bytes -= Min(status.pending_bytes, pending.bytes);
		}
	}
	status.oldest = Max(head.oldest, inbox->last_commit);
	status.blocked_by = head.blocked_by;
	LWLockRelease(&inbox->lock);
	list_free(prefixes);
	return status;
}

/*
 * Returns zero if nothing can be read now, and otherwise an upper bound on what can.  This looks
 * at each registration.  Cannot fail.
 */
uint64
inbox_deliverable(int number)
{
	Inbox *inbox = inbox_at(number);
	Head head = {0};
	uint64 count;
	dlist_iter iter;

	if (inbox_is_empty(number))
		return 0;
	LWLockAcquire(&inbox->lock, LW_SHARED);
	dlist_foreach(iter, &inbox->registrations)
	{
		look_at_head(registration_at(iter), &head);
	}
	count = head.stamp != 0 && head.blocked_by == 0 ? copy_status(inbox).pending : 0;
	LWLockRelease(&inbox->lock);
	return count;
}

void
inboxes_reset_stats(void)
{
	for (int number = 0; number < inbox_count(); number++)
	{
		Inbox *inbox = inbox_at(number);

		LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
		inbox->status.delivered = 0;
		inbox->status.last_delivery = 0;
		LWLockRelease(&inbox->lock);
	}
}
