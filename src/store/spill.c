/*
 * spill.c
 *	  Decides what to move to disk, and which files to compact.
 *
 * There is no background process for this.  Senders spill before they add their own runs, while
 * an error can still abort them.  Whoever frees backlog, and any sender, removes empty files and
 * compacts sparse ones.  All stop after a few milliseconds unless the work is their own.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/test_step.h"
#include "shmem_dir.h"
#include "store/cells.h"
#include "store/file_io.h"
#include "store/move.h"
#include "store/queue_size.h"
#include "store/run.h"
#include "store/spill.h"
#include "store/stamp.h"
#include "store/stream.h"

/* The files may have this much dead space, and half their live size besides. */
#define DEAD_SPACE_SLACK (4 * 1024 * 1024)

/* However full the queue is, a move may have this size and the files this much dead space. */
#define MIN_SLACK (64 * 1024)

/* Even a slow disk can remove or compact so many bytes in a millisecond. */
#define TIDIED_PER_MS (16 * 1024)

/* How many runs of sparse files are looked at for one move. */
#define MAX_CANDIDATES 256

/* After a compaction that got nowhere, a process leaves it to others for so many milliseconds. */
#define COMPACTION_PAUSE 1000

/* A run that was in a sparse file.  Its stream is pinned. */
typedef struct Candidate
{
	Stream *stream;
	Run *run;
	uint64 file;
} Candidate;

static Candidate candidates[MAX_CANDIDATES];
static int ncandidates;
static uint64 candidates_size;

/* While this process is a sender: the stamp at which its time for tidying is used up. */
static uint64 sender_deadline;

/* Returns how much to move at once.  Until that is done, the copy takes room beside the queue. */
static uint32
move_size(void)
{
	uint64 size = queue_room() / 8;

	return Min(Max(size, MIN_SLACK), FILE_SIZE);
}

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
			file_report(ERROR, &problem);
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
	move_begin(move_size());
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

	move_begin(move_size());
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
			deadline = stamp_now() + BRIEF_CHORES * STAMPS_PER_MS;
		else if (moved >= size && stamp_now() > deadline)
			return;

		more = next < count ? spill_stream(appends[next].stream) : spill_oldest();
		if (more == 0 && next++ == count)
			return;
		moved += more;
	}
}

/* Tells whether the files have more dead space than they may. */
static bool
files_are_sparse(void)
{
	uint64 size = queue_disk_size();
	uint64 live = queue_disk_live_size();
	uint64 dead = size - Min(size, live);

	return dead > MIN_SLACK &&
		   (dead > live / 2 + DEAD_SPACE_SLACK ||
			size + dead + queue_memory_at_most() > SETTING_BYTES(max_queue_size));
}

/*
 * Notes a run of a sparse file.  The run may just be leaving its stream, but whoever frees it
 * keeps the stream pinned until it has had the files' lock.
 */
static bool
note_candidate(Run *run, uint64 file)
{
	Stream *stream = ((volatile Run *) run)->cell.owner;

	if (stream != NULL && !run->is_committing && !run->is_damaged)
	{
		registry_pin(stream);
		candidates[ncandidates++] = (Candidate){stream, run, file};
		candidates_size += run->size;
	}
	return ncandidates < MAX_CANDIDATES && candidates_size < FILE_SIZE;
}

/* Moves runs out of the sparsest files.  Returns false if it could not. */
static bool
compact_files(void)
{
	FileProblem problem;
	bool has_moved;

	candidates_size = ncandidates = 0;
	queue_files_visit_sparse(note_candidate);
	move_begin(move_size());
	for (Candidate *candidate = candidates; candidate < candidates + ncandidates; candidate++)
	{
		Stream *stream = candidate->stream;
		Run *run = candidate->run;

		LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
		if (run->cell.owner == stream && queue_file_number(run->file) == candidate->file)
			move_claim(stream, run);
		LWLockRelease(stream_lock(stream));
		registry_unpin(stream);
	}

	has_moved = move_pieces() > 0;
	if (has_moved && !(has_moved = move_write(&problem)))
		file_report(LOG_SERVER_ONLY, &problem);
	move_replace();
	move_end();
	return has_moved;
}

/*
 * Removes empty files and compacts sparse ones, for about so long at most.  The caller has no lock
 * of an inbox or a stream.  Cannot fail.
 */
void
spill_tidy_files(int milliseconds)
{
	static uint64 paused_until;
	uint64 deadline;
	uint64 now;

	if (likely(!queue_files_have_empty() && !files_are_sparse()))
		return;
	now = stamp_now();
	deadline = now + milliseconds * STAMPS_PER_MS;
	if (sender_deadline != 0)
		deadline = sender_deadline = Min(sender_deadline, now + BRIEF_CHORES * STAMPS_PER_MS);

	HOLD_INTERRUPTS();
	for (; now < deadline; now = stamp_now())
	{
		if (queue_files_remove_one_empty())
			continue;
		if (!files_are_sparse() || (now < paused_until && milliseconds == BRIEF_CHORES))
			break;
		if (!compact_files())
		{
			paused_until = now + COMPACTION_PAUSE * STAMPS_PER_MS;
			break;
		}
	}
	RESUME_INTERRUPTS();
}

/* Tidies for a time that follows the size of the backlog that the caller has let go of. */
void
spill_tidy_after(uint64 freed)
{
	spill_tidy_files(Min(BRIEF_CHORES + freed / TIDIED_PER_MS, LONG_CHORES));
}

/* While this is on, all tidying together is brief, even that after an eviction. */
void
spill_set_hurried(bool hurried)
{
	sender_deadline = hurried ? PG_UINT64_MAX : 0;
}
