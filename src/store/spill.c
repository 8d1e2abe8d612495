/*
 * spill.c
 *	  Decides what to move to disk.
 *
 * Senders spill before they add their own runs, while an error can still abort them.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/monotonic.h"
#include "base/settings.h"
#include "base/test_step.h"
#include "store/cells.h"
#include "store/evict.h"
#include "store/file_io.h"
#include "store/move.h"
#include "store/run.h"
#include "store/spill.h"
#include "store/stream.h"

/* Writes and replaces what has been claimed.  Returns the loose size that this removes. */
static uint64
finish_spill(void)
{
	FileProblem problem;
	uint64 removed = 0;

	if (move_pieces() > 0)
	{
		test_step("spill-collected");
		file_io_get_ready();
		test_step("file-write");
		if (!move_write(&problem))
		{
			move_end();
			if (evict_uncommitted_of_largest())
				return 0;
			file_report(ERROR, &problem);
		}
		test_step("spill-written");
		removed = move_replace();
	}
	move_end();
	CHECK_FOR_INTERRUPTS();
	return removed;
}

static uint64
spill_stream(Stream *stream)
{
	move_begin();
	LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
	move_claim(stream, NULL);
	LWLockRelease(stream_lock(stream));
	return finish_spill();
}

/* Spills the streams that have had loose runs for longest, from each partition in turn. */
static uint64
spill_oldest(void)
{
	static int partition;
	int fruitless = 0;

	move_begin();
	while (!move_is_full() && fruitless < 2 * PARTITIONS)
	{
		int before = move_pieces();
		dlist_head *streams;

		partition = (partition + 1) % PARTITIONS;
		LWLockAcquire(partition_lock(partition), LW_EXCLUSIVE);
		streams = partition_loose_streams(partition);
		if (!dlist_is_empty(streams))
		{
			Stream *stream = dlist_head_element(Stream, loose_link, streams);

			dlist_move_tail(streams, &stream->loose_link);
			move_claim(stream, NULL);
		}
		LWLockRelease(partition_lock(partition));
		fruitless = move_pieces() > before ? 0 : fruitless + 1;
	}
	return finish_spill();
}

/* Returns the memory that backlog may plan with.  A queue that is smaller bounds it too. */
static uint64
usable_memory(void)
{
	return Min(SETTING_BYTES(queue_memory), SETTING_BYTES(max_queue_size));
}

static bool
memory_is_short(void)
{
	uint64 limit = usable_memory() / 4 * 3;

	return (queue_memory_at_most() > limit && queue_memory_size() > limit) ||
		   queue_index_is_cluttered();
}

/*
 * Makes room for a transaction that will store so much in these streams.  One stream may keep an
 * eighth of the memory, and all together three quarters.  To keep pace, a sender goes on past its
 * time until it has moved as much as it adds.  After an error, move_end() must be called.
 */
void
spill_before_send(const StreamAppend *appends, int count, uint64 size)
{
	uint64 deadline = 0;
	uint64 moved = 0;
	int next = 0;

	for (;;)
	{
		uint64 more;

		while (next < count &&
			   pg_atomic_read_u64(&appends[next].stream->loose_size) <= usable_memory() / 8)
			next++;
		if (next == count && !memory_is_short())
			return;

		if (deadline == 0)
			deadline = monotonic_now() + BRIEF_CHORES * NANOS_PER_MS;
		else if (moved >= size && monotonic_now() > deadline)
			return;

		more = next < count ? spill_stream(appends[next].stream) : spill_oldest();
		if (more == 0 && next++ == count)
			return;
		moved += more;
	}
}
