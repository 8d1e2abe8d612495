/*
 * append.c
 *	  Adds a transaction's runs to their streams, and gives it its place in the order.
 *
 * Before its commit, a sender links its runs while it holds the locks of all their streams,
 * and takes the next stamp.  Each stream is thus sorted by stamp, and each reader merges its
 * streams by stamp.  Afterwards the sender marks its runs as committed or takes them out.  Readers
 * stop at a run that is still committing.
 *
 * A reader does not look at streams that it has read to their end: those registrations are
 * parked.  It must not pass a stamp that a sender has put into one of them:
 *
 *	  Sender:							Reader:
 *		push the registration;			  find its next message, under that stream's lock;
 *		take a stamp;					  take the pushed registrations;
 *
 * A sender with a lower stamp than that message's had pushed before the message's sender took its
 * stamp, and so before the reader could find it.  No barrier is needed beyond the counter and the
 * lock, since each step of that chain reads what the one before has written.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "store/append.h"
#include "store/bundle.h"
#include "store/cells.h"
#include "store/consumer.h"
#include "store/stamp.h"

StaticAssertDecl(PARTITIONS <= 64, "a sender keeps the set of its locks in one word");

/* For appends_resolve(), which cannot allocate: Reached.to_wake, and which inboxes are in it. */
static int *to_wake;
static bool *is_to_wake;

/* See appends_watch(). */
static int watched_inbox = -1;
static uint64 watched_stamp;

/* Hands a parked registration back to its inbox's readers. */
static void
unpark(Registration *registration)
{
	Intake *intake = registration->intake;
	uint64 top = pg_atomic_read_u64(&intake->arrivals);

	registration->is_parked = false;
	registration->key = (OrderKey){pg_atomic_read_u64(&intake->promised) + 1};
	do
		registration->next_arrival = (Registration *) (uintptr_t) top;
	while (!pg_atomic_compare_exchange_u64(&intake->arrivals, &top, (uintptr_t) registration));
}

/* Links a stream's new runs, still without their stamp. */
static void
link_runs(StreamAppend *append)
{
	Stream *stream = append->stream;
	uint64 start = stream->end;

	append->first = dlist_head_element(Run, link, &append->runs);
	while (!dlist_is_empty(&append->runs))
	{
		Run *run = dlist_container(Run, link, dlist_pop_head_node(&append->runs));

		run->address = stream->end;
		run->readers = pg_atomic_read_u32(&stream->listeners);
		run->is_committing = true;
		stream->end += run->size;
		stream_insert_run(stream, &stream->runs.head, run);
	}
	if (stream->first_committing == NULL)
		stream->first_committing = append->first;

	foreach_registration(registration, stream)
	{
		if (registration->end != NO_END)
			continue;
		pg_atomic_fetch_add_u64(&registration->intake->size, stream->end - start);
		if (registration->is_parked)
			unpark(registration);
	}
}

static void
stamp_runs(StreamAppend *append, uint64 stamp, int32 pid)
{
	for (Run *run = append->first; run != NULL; run = stream_run_at(append->stream, run->link.next))
		run->origin = (Origin){.stamp = stamp, .pid = pid, .ordinal = run->origin.ordinal};
}

static void
link_and_stamp(StreamAppend *appends, int count, int32 pid)
{
	uint64 stamp;

	for (int i = 0; i < count; i++)
		if (appends[i].nruns > 0)
			link_runs(&appends[i]);

	stamp = stamp_take();
	for (int i = 0; i < count; i++)
		if (appends[i].nruns > 0)
			stamp_runs(&appends[i], stamp, pid);
}

/*
 * Fixes a transaction's place in the order.  Returns false if the streams of a bundle turn out to
 * have different listeners.  Then, and after an error, it has linked nothing.
 */
bool
appends_link(StreamAppend *appends, int count, int32 pid)
{
	uint64 partitions = 0;
	bool is_confirmed = true;

	if (to_wake == NULL)
	{
		is_to_wake = MemoryContextAllocZero(TopMemoryContext, inbox_count() * sizeof(bool));
		to_wake = MemoryContextAlloc(TopMemoryContext, inbox_count() * sizeof(int));
	}

	for (int i = 0; i < count; i++)
		if (appends[appends[i].bundle].nruns > 0)
			partitions |= UINT64CONST(1) << appends[i].stream->partition;
	for (uint64 rest = partitions; rest != 0; rest &= rest - 1)
		LWLockAcquire(partition_lock(pg_rightmost_one_pos64(rest)), LW_EXCLUSIVE);

	for (int i = 0; i < count && is_confirmed; i++)
		if (appends[i].nruns > 0 && appends[i].next_in_bundle != 0)
			is_confirmed = bundle_confirm(appends, i);
	if (is_confirmed)
		link_and_stamp(appends, count, pid);

	/* LWLockRelease() finds the latest lock first. */
	while (partitions != 0)
	{
		int last = pg_leftmost_one_pos64(partitions);

		LWLockRelease(partition_lock(last));
		partitions &= ~(UINT64CONST(1) << last);
	}
	return is_confirmed;
}

/* Closes the gap that an aborted transaction has left at an address, before this run. */
static void
close_gap(Stream *stream, uint64 address, uint64 size, Run *next)
{
	for (; next != NULL; next = stream_run_at(stream, next->link.next))
		next->address -= size;
	stream->end -= size;
	if (stream->is_moving && stream->move_address > address)
		stream->move_address -= size;

	foreach_registration(registration, stream)
	{
		if (registration->end <= address)
			continue;
		if (registration->end != NO_END)
			registration->end -= size;
		if (registration->consumed.address <= address)
			pg_atomic_fetch_sub_u64(&registration->intake->size, size);
		else
		{
			Assert(registration->read.address == registration->consumed.address);
			registration->consumed.address -= size;
			registration->marked = registration->read = registration->consumed;
		}
	}
}

/* Counts committed messages for the registrations that hold them, and notes whom to wake. */
static void
tell_registrations(const StreamAppend *append, bool committed, Reached *reached)
{
	Stream *stream = append->stream;
	uint64 address = append->first->address;

	foreach_registration(registration, stream)
	{
		Intake *intake = registration->intake;

		if (registration->end <= address)
			continue;
		if (committed && registration->consumed.address <= address)
		{
			registration->pending.count += append->stored.count;
			registration->pending.bytes += append->stored.bytes;
			pg_atomic_fetch_add_u64(&intake->pending, append->stored.count);
			pg_atomic_fetch_add_u64(&intake->pending_bytes, append->stored.bytes);
			if (intake->inbox == watched_inbox)
				watched_stamp = append->first->origin.stamp;
		}

		/* An abort matters only to a reader that it has held up. */
		if (registration->is_parked || pg_atomic_read_u64(&intake->pending) == 0)
			continue;
		if (stream->first_committing != append->first)
			reached->not_woken++;
		else if (!is_to_wake[intake->inbox])
		{
			is_to_wake[intake->inbox] = true;
			reached->to_wake[reached->count++] = intake->inbox;
		}
	}
}

/* Marks a stream's runs as committed, or without a commit takes them out. */
static void
resolve_runs(StreamAppend *append, const CommitStamp *commit, dlist_head *garbage)
{
	Stream *stream = append->stream;
	Run *run = append->first;
	bool was_first = stream->first_committing == run;
	uint64 address = run->address;
	uint64 size = 0;

	if (was_first)
		stream->first_committing = NULL;
	for (int i = 0; i < append->nruns; i++)
	{
		Run *next = stream_run_at(stream, run->link.next);

		Assert(run->is_committing && run->address == address + size);
		run->is_committing = false;
		size += run->size;
		if (commit != NULL)
			run->origin.commit = *commit;
		if (commit == NULL || run->readers == 0)
			stream_remove_run(stream, run, garbage);
		run = next;
	}
	if (commit == NULL)
		close_gap(stream, address, size, run);

	if (was_first)
	{
		while (run != NULL && !run->is_committing)
			run = stream_run_at(stream, run->link.next);
		stream->first_committing = run;
	}
}

/*
 * Ends a transaction, which has aborted if "commit" is NULL, and frees any runs that were never
 * linked.  The result is valid until the next call.  Cannot fail.
 *
 * The appends are in the order of their first messages, and are resolved backwards.  So a reader
 * that can read its first message of the transaction can read the others too.
 */
Reached
appends_resolve(StreamAppend *appends, int count, const CommitStamp *commit)
{
	Reached reached = {to_wake};

	for (StreamAppend *append = appends + count; append-- != appends;)
	{
		Stream *stream = append->stream;
		const Run *linked = appends[append->bundle].first; /* it is not resolved yet */

		LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
		if (commit != NULL && append->sent.count > 0)
		{
			stream->sent.count += append->sent.count;
			stream->sent.bytes += append->sent.bytes;
			stream->last_send = commit->time;
			if (linked != NULL)
				stream->last_committed = Max(stream->last_committed, linked->origin.stamp);
		}
		if (append->first != NULL)
		{
			tell_registrations(append, commit != NULL, &reached);
			resolve_runs(append, commit, &append->runs);
		}
		LWLockRelease(stream_lock(stream));
		runs_free(&append->runs);
	}
	for (int i = 0; i < reached.count; i++)
		is_to_wake[reached.to_wake[i]] = false;
	return reached;
}

/* Makes this process note which of its transactions reach an inbox. */
void
appends_watch(int inbox)
{
	watched_inbox = inbox;
}

/* Returns the stamp of the last one that has committed since the previous call, or zero. */
uint64
appends_take_watched(void)
{
	uint64 stamp = watched_stamp;

	watched_stamp = 0;
	return stamp;
}
