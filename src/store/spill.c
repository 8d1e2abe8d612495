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
#include "store/cells.h"
#include "store/move.h"
#include "store/run.h"
#include "store/spill.h"
#include "store/squeeze.h"
#include "store/stream.h"

static void
begin_spill(void)
{
	squeeze_and_reserve(MOVE_CELLS);
	move_begin(move_usual_size());
}

static uint64
spill_stream(Stream *stream)
{
	begin_spill();
	LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
	move_claim_loose(stream, true);
	LWLockRelease(stream_lock(stream));
	return move_finish();
}

/* Spills the streams that have had loose runs for longest, from each partition in turn. */
static uint64
spill_oldest(void)
{
	static int partition;
	int fruitless = 0;

	begin_spill();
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
			move_claim_loose(stream, false);
		}
		LWLockRelease(partition_lock(partition));
		fruitless = move_pieces() > before ? 0 : fruitless + 1;
	}
	return move_finish();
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

	return queue_memory_at_most() > limit && queue_memory_size() > limit;
}

/*
 * Makes room for a transaction that will store so much in these streams.  One stream may keep an
 * eighth of the memory, and all together three quarters.  To keep pace, a sender goes on past its
 * time until it has moved as much as it adds.  See squeeze_and_reserve() for errors.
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
