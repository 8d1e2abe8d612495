/*
 * registration.c
 *	  Starts and ends the listens of an inbox.
 *
 * A registration is open until its owner ends it.  If it is to keep its backlog, it is then closed:
 * it gets nothing new, and is freed here once its backlog has been consumed.  Closing an inbox
 * detaches all of its registrations from their streams, and leaves the open ones for their owner.
 */
#include "postgres.h"

#include "base/compat.h"
#include "shmem_dir.h"
#include "store/bundle.h"
#include "store/places.h"
#include "store/registration.h"
#include "store/run.h"
#include "store/tidy.h"
#include "store/windows.h"

static Inbox *
inbox_of(const Registration *registration)
{
	return inbox_at(registration->intake->inbox);
}

/*
 * Returns what an open registration adds to its stream's listener_sum: a hash of its inbox, or while
 * it is tentative, of something that no other has.  The caller has the inbox's lock.
 */
static uint64
listener_term(const Registration *registration)
{
	return bundle_term(registration->tentative_for != 0 ? (uintptr_t) registration
														: registration->intake->inbox + 1);
}

/* Counts an open registration in its stream, or with -1 takes it out of the counts. */
static void
count_listener(Registration *registration, int change)
{
	Stream *stream = registration->stream;

	Assert(LWLockHeldByMeInMode(stream_lock(stream), LW_EXCLUSIVE));
	stream->listeners_proof = NO_PROOF;
	pg_atomic_fetch_add_u32(&stream->listeners, change);
	pg_atomic_fetch_add_u64(&stream->listener_sum, change * listener_term(registration));
	if (registration->takes_copies)
		pg_atomic_fetch_add_u32(&stream->copy_takers, change);
}

static void
attach(Inbox *inbox, Registration *registration)
{
	Stream *stream = registration->stream;

	registration->is_attached = true;
	registration->serial = ++inbox->last_serial;
	dlist_push_tail(&inbox->registrations, &registration->inbox_link);
	inbox->registration_count++;

	LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
	registration->consumed.address = stream->end;
	registration->marked = registration->read = registration->consumed;
	dlist_push_tail(&stream->registrations, &registration->stream_link);
	count_listener(registration, 1);
	LWLockRelease(stream_lock(stream));
}

/*
 * Makes an inbox hold what is sent to a channel or prefix from now on.  The caller must then wait
 * for the senders in flight; see inflight.h.
 */
Registration *
registration_add(InboxRef ref, const ChannelKey *key, Oid role, bool takes_copies)
{
	Inbox *inbox = inbox_at(ref.number);
	bool is_reserved;
	Registration *registration;

	/* One process at a time adds to an inbox that has reserved listens, so this needs no lock. */
	is_reserved = inbox->reserved_in_use < consumer_of(ref.number)->reserved_listens;
	registration = registry_add_listen(key, role, is_reserved);
	registration->intake = &inbox->intake;
	registration->end = NO_END;
	registration->is_parked = true;
	registration->takes_copies = takes_copies;
	registration->tentative_for = MyProcPid;

	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	inbox->reserved_in_use += is_reserved;
	if (inbox_is_current(inbox, ref.generation))
		attach(inbox, registration);
	LWLockRelease(&inbox->lock);
	return registration;
}

const ChannelKey *
registration_key(const Registration *registration)
{
	return registry_key(registration->stream);
}

/* Tells whether others may hold messages of a registration's.  The caller has the stream's lock. */
static bool
may_have_bundled(const Registration *registration)
{
	return registration->is_bundled && !inbox_is_empty(registration->intake->inbox);
}

/* Returns true only if the inbox holds nothing for a registration, committed or not. */
bool
registration_is_empty(Registration *registration)
{
	bool is_empty;

	LWLockAcquire(stream_lock(registration->stream), LW_SHARED);
	is_empty = registration->consumed.address == registration_limit(registration) &&
			   !may_have_bundled(registration);
	LWLockRelease(stream_lock(registration->stream));
	return is_empty;
}

/* Returns the stamp of the last committed message for a registration, or zero if none can be left. */
uint64
registration_last_committed(Registration *registration)
{
	uint64 stamp;

	LWLockAcquire(stream_lock(registration->stream), LW_SHARED);
	stamp = registration->pending.count > 0 || may_have_bundled(registration)
				? registration->stream->last_committed
				: 0;
	LWLockRelease(stream_lock(registration->stream));
	return stamp;
}

/* Wakes an inbox's readers if a tentative registration may have held them up. */
static void
wake_if_held_up(int inbox, bool was_tentative)
{
	if (was_tentative && !inbox_is_empty(inbox))
		consumer_of(inbox)->wake(inbox);
}

/* Lets readers have a registration's messages.  The caller may hold no lock that a wakeup takes. */
void
registration_confirm(Registration *registration)
{
	Inbox *inbox = inbox_of(registration);
	bool was_tentative;
	uint64 old_term;

	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	was_tentative = registration->tentative_for != 0;
	old_term = listener_term(registration);
	registration->tentative_for = 0;
	if (registration->is_attached)
		pg_atomic_fetch_add_u64(&registration->stream->listener_sum,
								listener_term(registration) - old_term);
	LWLockRelease(&inbox->lock);
	wake_if_held_up(inbox->intake.inbox, was_tentative);
}

void
registration_set_takes_copies(Registration *registration, bool takes_copies)
{
	Inbox *inbox = inbox_of(registration);
	Stream *stream = registration->stream;

	if (registration->takes_copies == takes_copies)
		return;
	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
	registration->takes_copies = takes_copies;
	if (registration->is_attached)
		pg_atomic_fetch_add_u32(&stream->copy_takers, takes_copies ? 1 : -1);
	LWLockRelease(stream_lock(stream));
	LWLockRelease(&inbox->lock);
}

/*
 * Lets go of a registration's messages up to an address.  The caller has the stream's lock, which
 * this releases.  The inbox's size shrinks last: while a full queue counts these runs, it must
 * blame this inbox and no other.
 */
static void
release_and_unlock(Registration *registration, uint64 address, Tally tally)
{
	dlist_head garbage = DLIST_STATIC_INIT(garbage);
	Intake *intake = registration->intake;
	uint64 size = address - registration->consumed.address;

	Assert(registration->pending.count >= tally.count);
	registration->pending.count -= tally.count;
	registration->pending.bytes -= tally.bytes;
	stream_release(registration, address, &garbage);
	if (!registration->is_attached)
	{
		dlist_delete(&registration->stream_link);
		registration->stream->closed -= registration->end != NO_END;
	}
	LWLockRelease(stream_lock(registration->stream));

	runs_free(&garbage);
	tidy_note_freed(size);
	pg_atomic_fetch_sub_u64(&intake->pending, tally.count);
	pg_atomic_fetch_sub_u64(&intake->pending_bytes, tally.bytes);
	pg_atomic_fetch_sub_u64(&intake->size, size);
}

/* Takes a registration out of its inbox and its stream, with all of its backlog. */
static void
detach(Inbox *inbox, Registration *registration)
{
	Stream *stream = registration->stream;

	Assert(registration->is_attached && !registration->is_ahead && !registration->is_unmarked);
	registration->is_attached = false;
	dlist_delete(&registration->inbox_link);
	inbox->registration_count--;
	window_drop(inbox, registration);

	LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
	places_forget(inbox, registration);
	if (registration->end == NO_END)
		count_listener(registration, -1);
	release_and_unlock(registration, registration_limit(registration), registration->pending);
}

static void
destroy(Inbox *inbox, Registration *registration)
{
	Assert(LWLockHeldByMeInMode(&inbox->lock, LW_EXCLUSIVE));
	if (registration->is_attached)
		detach(inbox, registration);
	inbox->reserved_in_use -= registration->is_reserved;
	registry_remove_listen(registration);
}

/* Closes a registration at the end of its stream.  Returns false if it holds nothing. */
static bool
close_registration(Registration *registration)
{
	Stream *stream = registration->stream;
	bool holds_some;

	LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
	count_listener(registration, -1);
	stream->closed++;
	registration->end = stream->end;
	holds_some = registration->consumed.address < stream->end;
	LWLockRelease(stream_lock(stream));
	return holds_some;
}

/*
 * Ends a listen, and returns whether some of its backlog may stay in the inbox.  The caller has no
 * lock of ours.
 *
 * Discarding backlog changes the positions of the other pending messages, unless the registration
 * was tentative.  It is kept regardless if the inbox's position has to be found again by counting,
 * or if it may be mixed with other channels' in a bundle.
 */
bool
registration_end(Registration *registration, bool keep_backlog)
{
	Inbox *inbox = inbox_of(registration);
	bool was_tentative;
	bool holds_some;
	bool is_bundled;

	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	was_tentative = registration->tentative_for != 0;
	holds_some = registration->is_attached && !was_tentative && close_registration(registration);

	/* No sender changes this once the registration is closed. */
	is_bundled = registration->is_bundled;
	keep_backlog =
		holds_some && (keep_backlog || is_bundled || inbox->consumed_at < inbox->status.position);
	if (!keep_backlog)
	{
		if (registration->is_ahead)
			places_rewind(inbox, false);
		destroy(inbox, registration);
	}
	LWLockRelease(&inbox->lock);

	wake_if_held_up(inbox->intake.inbox, was_tentative);
	return keep_backlog || (is_bundled && !inbox_is_empty(inbox->intake.inbox));
}

/*
 * Discards the tentative registrations that hold something, and returns whether there were any.
 * They are left for their owner, who finds out from registration_secure().
 */
bool
inbox_discard_tentative(int number)
{
	Inbox *inbox = inbox_at(number);
	bool has_discarded = false;
	dlist_mutable_iter iter;

	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	dlist_foreach_modify(iter, &inbox->registrations)
	{
		Registration *registration = dlist_container(Registration, inbox_link, iter.cur);

		if (registration->tentative_for == 0 || registration->is_secured ||
			registration_is_empty(registration))
			continue;
		if (registration->is_ahead)
			places_rewind(inbox, false);
		detach(inbox, registration);
		has_discarded = true;
	}
	LWLockRelease(&inbox->lock);
	return has_discarded;
}

/* Keeps a tentative registration from being discarded.  Returns false if it is too late. */
bool
registration_secure(Registration *registration)
{
	Inbox *inbox = inbox_of(registration);
	bool is_attached;

	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	registration->is_secured = true;
	is_attached = registration->is_attached;
	LWLockRelease(&inbox->lock);
	return is_attached;
}

/* Discards all that an inbox holds.  Returns false if someone else has closed it first. */
bool
inbox_close(InboxRef ref)
{
	Inbox *inbox = inbox_at(ref.number);
	bool was_open;

	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	was_open = inbox_is_current(inbox, ref.generation);
	if (was_open)
	{
		inbox->status.open = false;
		places_rewind(inbox, false);
		while (!dlist_is_empty(&inbox->registrations))
		{
			Registration *first =
				dlist_head_element(Registration, inbox_link, &inbox->registrations);

			detach(inbox, first);
			if (first->end != NO_END)
				destroy(inbox, first);
		}
	}
	LWLockRelease(&inbox->lock);
	return was_open;
}

/* Lets go of all before the marked places.  The caller has the inbox's exclusive lock. */
void
registrations_consume_marked(Inbox *inbox)
{
	Registration **link = &inbox->ahead;
	Registration *registration;

	Assert(LWLockHeldByMeInMode(&inbox->lock, LW_EXCLUSIVE));
	Assert(inbox->marked_at <= inbox->read_at);
	inbox->consumed_at = inbox->marked_at;
	while ((registration = *link) != NULL)
	{
		StreamPlace *marked = &registration->marked;
		Tally tally;
		bool is_spent;

		LWLockAcquire(stream_lock(registration->stream), LW_EXCLUSIVE);
		tally = (Tally){marked->count, marked->bytes};
		registration->read.count -= tally.count;
		registration->read.bytes -= tally.bytes;
		marked->count = marked->bytes = 0;
		registration->consumed.offset = marked->offset;
		is_spent = marked->address == registration->end;
		release_and_unlock(registration, marked->address, tally);

		if (registration->is_unmarked)
		{
			link = &registration->next_ahead;
			continue;
		}
		*link = registration->next_ahead;
		registration->is_ahead = false;
		if (is_spent)
			destroy(inbox, registration);
	}
}
