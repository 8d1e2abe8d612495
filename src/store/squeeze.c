/*
 * squeeze.c
 *	  Makes room in the index, by merging short runs.
 *
 * The runs of files with many streams are merged only here.  Merging costs a copy, and it puts old
 * and new messages into one file, which then has to be compacted while it is read.  Most backlog is
 * gone before that pays.
 *
 * A sender that finds the index full goes round the files, and merges neighbouring runs that are
 * shorter than some size.  If a whole round is not enough, it raises that size.  In the end one
 * short run is left for each listen at most, and the index is large enough for those and for the
 * widest transaction.
 *
 * A round must pass over the streams that another process is moving, and cannot merge across a run
 * that is still committing, in memory or on disk.  It counts the cells that this costs.  If they
 * would be enough, the sender waits, as it would in core for any commit, and tries the same size
 * again.  Those processes have all the cells that they need, so they never wait for it.  It does not
 * wait for fewer: a busy server always has some, and the size would never be raised.
 *
 * One process squeezes at a time.  Meanwhile, wide transactions do not take the room that it makes.
 */
#include "postgres.h"

#include "storage/latch.h"
#include "storage/proc.h"

#include "base/monotonic.h"
#include "base/shared.h"
#include "base/wait_events.h"
#include "shmem_dir.h"
#include "store/index.h"
#include "store/move.h"
#include "store/squeeze.h"
#include "store/tidy.h"

/* The sizes below which runs are merged.  A few thousand of the last fill the largest queue. */
#define FIRST_SHORT_SIZE 1024
#define LAST_SHORT_SIZE (256 * 1024 * 1024)

/* A squeeze tries to free so many cells more than it needs, so that the next is not due at once. */
#define EXTRA_CELLS 8192

#define NAP_MS 10

/* A sender that waits for others makes another round after so many naps at the latest. */
#define MAX_NAPS 100

static pg_atomic_flag *is_squeezing;
static bool is_my_turn;

/* How long the present reservation has slept, in nanoseconds.  Its own merging does not count. */
static uint64 slept;

static NamedWait index_wait = {"FastnotifyIndex"};

static void
set_up_shmem(bool is_new)
{
	is_squeezing = shared_struct("fastnotify squeeze", sizeof(pg_atomic_flag));
	if (is_new)
		pg_atomic_init_flag(is_squeezing);
}

const Module squeeze_module = {.set_up_shmem = set_up_shmem};

static void
nap(void)
{
	uint64 start = monotonic_now();

	if (LockTimeout > 0 && slept >= LockTimeout * NANOS_PER_MS)
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE),
						errmsg("canceling statement due to lock timeout"),
						errdetail("The transaction was waiting for room in the index of the "
								  "fastnotify queue.")));
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, NAP_MS,
					 wait_event_of(&index_wait));
	slept += Max(monotonic_now(), start) - start;
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

/* Claims the run and its short neighbours.  Returns false if the move has its stream already. */
static bool
claim(const FoundRun *found, uint32 short_size)
{
	Stream *stream = found->stream;
	bool is_busy;

	LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
	is_busy = stream->is_moving && move_pieces() > 0;
	if (!is_busy && found_run_is_there(found))
		move_claim_short(stream, found->run, short_size, found->is_in_scrap);
	LWLockRelease(stream_lock(stream));
	registry_unpin(stream);
	return !is_busy;
}

/* Makes one move of the runs that the round comes to next. */
static void
merge_some(FileRound *round)
{
	FoundRun found;

	while (!index_reserve(MOVE_CELLS, SPARE_AT_MERGE))
		nap();
	move_begin(Max(FILE_SIZE, 2 * round->short_size));
	while (!move_is_full() && queue_files_round_next(round, &found, registry_pin))
	{
		if (!claim(&found, round->short_size))
		{
			queue_files_round_repeat();
			break;
		}
	}
	move_finish();

	/* This frees the cells of the files that are now empty. */
	tidy_briefly(0);
}

/* Goes round the files once, or until so many cells are free. */
static PassedOver
make_round(uint32 short_size, uint64 wanted)
{
	FileRound round = queue_files_round_begin(short_size);

	(void) move_take_passed_over();
	while (round.files_left > 0 && index_free_cells() < wanted)
		merge_some(&round);
	return move_take_passed_over();
}

/* Takes so many naps, unless enough cells come free or a good part of the unsettled ones settle. */
static void
await_others(int naps, uint64 unsettled, uint64 wanted)
{
	do
		nap();
	while (--naps > 0 && index_free_cells() < wanted &&
		   index_unsettled_cells() >= unsettled - unsettled / 8);
}

static void
squeeze(uint64 count)
{
	uint64 wanted = count + SPARE_AT_SEND;
	uint32 short_size = FIRST_SHORT_SIZE;
	int naps = 1;

	for (;;)
	{
		uint64 unsettled = index_unsettled_cells();
		PassedOver passed = make_round(short_size, wanted + EXTRA_CELLS);

		if (index_reserve(count, SPARE_AT_SEND))
			return;

		unsettled = Max(unsettled, index_unsettled_cells());
		if (index_free_cells() + unsettled + passed.held_up < wanted)
		{
			if (short_size < LAST_SHORT_SIZE)
			{
				short_size *= 4;
				continue;
			}
			if (passed.unreadable > 0)
				ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
								errmsg("could not merge the files of the fastnotify queue"),
								errdetail("Too many of them cannot be read.")));

			/* Others have taken the room that the rounds made, and have left new short runs. */
			short_size = FIRST_SHORT_SIZE;
		}
		await_others(naps, unsettled, wanted);
		naps = Min(2 * naps, MAX_NAPS);
	}
}

/*
 * Reserves cells of the index for a sender, and waits for up to lock_timeout if it must.  No move may
 * be under way, and the sender may have no other cells.  After an error, move_end() and
 * squeeze_end() must be called.
 */
void
squeeze_and_reserve(uint64 count)
{
	slept = 0;
	for (;;)
	{
		if ((count <= MOVE_CELLS || pg_atomic_unlocked_test_flag(is_squeezing)) &&
			index_reserve(count, SPARE_AT_SEND))
			return;
		if ((is_my_turn = pg_atomic_test_set_flag(is_squeezing)))
			break;
		nap();
	}
	squeeze(count);
	squeeze_end();
}

/* Lets another process squeeze.  Cannot fail. */
void
squeeze_end(void)
{
	if (is_my_turn)
		pg_atomic_clear_flag(is_squeezing);
	is_my_turn = false;
}
