/*
 * stream.c
 *	  What was sent to one channel or prefix, stored once for all who listen there.
 *
 * A stream is a list of runs, and an address counts the bytes that were ever appended to it.
 * A registration holds a range of addresses, so a listener that is behind costs no memory
 * however much it is sent.  A run is freed when no range covers its end any more.
 *
 * A range ends at the end of a run, and move.c merges no runs across such an end.  What is
 * still needed of a run is therefore always its tail.
 */
#include "postgres.h"

#include "base/shared.h"
#include "store/stream.h"

/* The streams that have loose runs, in the order in which they got them. */
typedef union LooseStreams
{
	dlist_head list; /* protected by the partition's lock */
	char pad[PG_CACHE_LINE_SIZE];
} LooseStreams;

static LWLockPadded *locks;
static LooseStreams *loose_streams;

static void
set_up_shmem(bool is_new)
{
	locks = shared_locks("FastnotifyStream", PARTITIONS);
	loose_streams = shared_struct("fastnotify streams", PARTITIONS * sizeof(LooseStreams));
	for (int i = 0; i < PARTITIONS && is_new; i++)
		dlist_init(&loose_streams[i].list);
}

const Module stream_module = {.set_up_shmem = set_up_shmem};

LWLock *
partition_lock(int partition)
{
	return &locks[partition].lock;
}

dlist_head *
partition_loose_streams(int partition)
{
	Assert(LWLockHeldByMe(partition_lock(partition)));
	return &loose_streams[partition].list;
}

void
stream_init(Stream *stream, uint32 hash)
{
	*stream = (Stream){.partition = hash % PARTITIONS};
	dlist_init(&stream->runs);
	dlist_init(&stream->registrations);
	pg_atomic_init_u64(&stream->loose_size, 0);
	pg_atomic_init_u32(&stream->listeners, 0);
	pg_atomic_init_u32(&stream->copy_takers, 0);
	pg_atomic_init_u64(&stream->listener_sum, 0);
}

/*
 * Returns the first run that ends after an address, or NULL.  The hint may be any pointer that
 * once was a run: cells stay cells, and only a holder of our lock can make this stream their owner.
 */
Run *
stream_find_run(Stream *stream, uint64 address, Run *hint)
{
	Run *first = stream_run_at(stream, stream->runs.head.next);
	Run *last = stream_run_at(stream, stream->runs.head.prev);
	Run *run = hint;
	Run *before;

	Assert(LWLockHeldByMe(stream_lock(stream)));
	if (first == NULL || address < run_end(first))
		return first;
	if (run_end(last) <= address)
		return NULL;
	if (address >= last->address)
		return last;

	if (run == NULL || run->cell.owner != stream)
		run = address - first->address < last->address - address ? first : last;
	while (run_end(run) <= address)
		run = stream_run_at(stream, run->link.next);
	while ((before = stream_run_at(stream, run->link.prev)) != NULL && run_end(before) > address)
		run = before;
	return run;
}

/* Adds to a stream's loose size, and keeps its partition's list in step. */
static void
change_loose_size(Stream *stream, int64 change)
{
	uint64 before = pg_atomic_read_u64(&stream->loose_size);

	if (change == 0)
		return;
	pg_atomic_write_u64(&stream->loose_size, before + change);
	if (before == 0)
		dlist_push_tail(partition_loose_streams(stream->partition), &stream->loose_link);
	else if (before + change == 0)
		dlist_delete(&stream->loose_link);
}

void
stream_insert_run(Stream *stream, dlist_node *before, Run *run)
{
	Assert(LWLockHeldByMeInMode(stream_lock(stream), LW_EXCLUSIVE));
	Assert(run->cell.owner == NULL && run_end(run) <= stream->end);
	run->cell.owner = stream;
	dlist_insert_before(before, &run->link);
	change_loose_size(stream, run_loose_size(run));
}

/* Moves a run to a list for runs_free(), which need not hold up others with the lock. */
void
stream_remove_run(Stream *stream, Run *run, dlist_head *garbage)
{
	Assert(LWLockHeldByMeInMode(stream_lock(stream), LW_EXCLUSIVE));
	Assert(run->cell.owner == stream && run != stream->first_committing);
	run->cell.owner = NULL;
	dlist_delete(&run->link);
	dlist_push_tail(garbage, &run->link);
	change_loose_size(stream, -(int64) run_loose_size(run));
}

/* Drops the first frames of a run on disk, if all of its readers are past them. */
void
stream_trim_run(Stream *stream, Run *run)
{
	Run *before = stream_run_at(stream, run->link.prev);
	uint64 needed = run_end(run);
	int64 loose_size = run_loose_size(run);

	Assert(LWLockHeldByMeInMode(stream_lock(stream), LW_EXCLUSIVE));

	/* Unless some range ends in between, whoever holds an earlier run holds all of this. */
	if (!run->is_on_disk || run->is_committing ||
		(before != NULL && before->readers > 0 && stream->closed == 0))
		return;
	foreach_registration(registration, stream)
	{
		if (registration->end > run->address)
			needed = Min(needed, registration->consumed.address);
		if (needed <= run->address)
		{
			/* The next search starts here, and so comes last to those that this one has passed. */
			dlist_delete(&stream->registrations.head);
			dlist_insert_before(&registration->stream_link, &stream->registrations.head);
			return;
		}
	}
	run_trim(run, needed - run->address);
	change_loose_size(stream, (int64) run_loose_size(run) - loose_size);
}

/*
 * Moves the start of a registration's range forward, and lets go of the runs before it.  The
 * caller corrects the intake, once it has freed the garbage.
 */
void
stream_release(Registration *registration, uint64 address, dlist_head *garbage)
{
	Stream *stream = registration->stream;
	uint64 start = registration->consumed.address;
	Run *run;

	Assert(registration->consumed.address <= address &&
		   address <= registration_limit(registration));
	if (address == start)
		return;
	run = stream_find_run(stream, start, registration->consumed_hint);
	registration->consumed.address = address;
	while (run != NULL && run->address < address)
	{
		Run *next = stream_run_at(stream, run->link.next);

		run_prefetch(run);
		registration->consumed_hint = run_end(run) <= address && next != NULL ? next : run;
		Assert(run->readers > 0);
		if (run_end(run) <= address)
			run->readers--;
		if (run->readers == 0 && !run->is_committing)
			stream_remove_run(stream, run, garbage);
		else if (run->is_on_disk && start <= run->address)
			stream_trim_run(stream, run);
		run = next;
	}
}
