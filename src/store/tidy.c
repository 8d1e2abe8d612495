/*
 * tidy.c
 *	  Removes empty files, and compacts sparse ones.
 *
 * A process that has freed backlog does this once it holds no lock, for a time that follows how
 * much it has freed.  A sender spends only a moment on what others have left, even if it has evicted
 * them.  Whoever runs out of time starts a background worker, the janitor, which exits when it is
 * done.  If there is no slot for that, later senders and readers finish the work.
 */
#include "postgres.h"

#include "postmaster/bgworker.h"
#include "storage/pmsignal.h"
#include "tcop/tcopprot.h"

#include "base/bgworkers.h"
#include "base/compat.h"
#include "base/monotonic.h"
#include "base/settings.h"
#include "base/shared.h"
#include "base/test_step.h"
#include "shmem_dir.h"
#include "store/file_io.h"
#include "store/index.h"
#include "store/move.h"
#include "store/run.h"
#include "store/stream.h"
#include "store/tidy.h"

/* No process tidies for longer at a stretch, in milliseconds. */
#define LONG_CHORES 5000

/* A janitor works in stretches of this many milliseconds, and one is started at most so often. */
#define JANITOR_INTERVAL 200

/*
 * The files may have dead space of three quarters of their live size, and a sixteenth of
 * fastnotify.queue_memory besides, up to this.
 */
#define MAX_SLACK (4 * 1024 * 1024)

/* However full the queue is, the files may have this much dead space. */
#define MIN_SLACK (64 * 1024)

/* Even a slow disk can remove or compact so many bytes in a millisecond. */
#define TIDIED_PER_MS (16 * 1024)

/* After a compaction that has failed, a process leaves it to others for so many milliseconds. */
#define COMPACTION_PAUSE 1000

PGDLLEXPORT void fastnotify_janitor_main(Datum arg);

/* The stamp at which a janitor was last started, or last went to work. */
static pg_atomic_uint64 *janitor_seen;

/* The stamp before which this process does not compact. */
static uint64 paused_until;

/* What this process has freed since it last tidied. */
static uint64 freed;

static void
set_up_shmem(bool is_new)
{
	janitor_seen = shared_struct("fastnotify janitor", sizeof(pg_atomic_uint64));
	if (is_new)
		pg_atomic_init_u64(janitor_seen, 0);
}

const Module tidy_module = {.set_up_shmem = set_up_shmem};

/* Tells whether the files have more dead space than they may. */
static bool
files_are_sparse(void)
{
	uint64 size = queue_disk_size();
	uint64 live = queue_disk_live_size();
	uint64 dead = size - Min(size, live);

	return dead > MIN_SLACK &&
		   (dead > live / 4 * 3 + Min(SETTING_BYTES(queue_memory) / 16, MAX_SLACK) ||
			size + dead + queue_memory_at_most() > SETTING_BYTES(max_queue_size));
}

/* Moves runs out of the sparsest files.  Returns false if it could not. */
static bool
compact_files(void)
{
	FoundRun found[MAX_PIECES];
	FileProblem problem;
	bool has_moved;
	int count;

	move_begin(move_usual_size());
	if (!index_reserve(MOVE_CELLS, SPARE_AT_COMPACTION))
		return false;
	count = queue_files_find_sparse(found, MAX_PIECES, registry_pin);
	for (int i = 0; i < count; i++)
	{
		Stream *stream = found[i].stream;

		LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
		if (found_run_is_there(&found[i]))
			move_claim_run(stream, found[i].run);
		LWLockRelease(stream_lock(stream));
		registry_unpin(stream);
	}

	has_moved = move_pieces() > 0;
	if (has_moved && !(has_moved = move_write(&problem)))
	{
		file_report(LOG_SERVER_ONLY, &problem);
		paused_until = monotonic_now() + COMPACTION_PAUSE * NANOS_PER_MS;
	}
	move_replace();
	move_end();
	return has_moved;
}

/* Tidies for about so long at most.  Returns whether it has run out of time. */
static bool
tidy_files(uint64 milliseconds)
{
	uint64 now = monotonic_now();
	uint64 deadline = now + milliseconds * NANOS_PER_MS;

	HOLD_INTERRUPTS();
	test_step("tidy-begin");
	for (; now < deadline; now = monotonic_now())
	{
		if (ProcDiePending)
			deadline = now;
		if (queue_files_remove_one_empty())
			continue;
		if (!files_are_sparse() || now < paused_until || !compact_files())
			break;
	}
	RESUME_INTERRUPTS();
	return now >= deadline;
}

void
fastnotify_janitor_main(Datum arg)
{
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	test_step("janitor-started");
	do
	{
		CHECK_FOR_INTERRUPTS();
		pg_atomic_write_u64(janitor_seen, monotonic_now());
	} while (tidy_files(JANITOR_INTERVAL / 2) && PostmasterIsAlive());

	/* Whoever has left work to this janitor since its last look starts no other. */
	pg_atomic_exchange_u64(janitor_seen, 0);
	tidy_files(LONG_CHORES);
}

static void
start_janitor(void)
{
	uint64 seen = pg_atomic_read_u64(janitor_seen);
	uint64 now = monotonic_now();

	if (now > seen + JANITOR_INTERVAL * NANOS_PER_MS &&
		pg_atomic_compare_exchange_u64(janitor_seen, &seen, now))
		(void) request_bgworker("fastnotify janitor", "fastnotify_janitor_main", (Datum) 0, 0,
								BgWorkerStart_ConsistentState);
}

/* Tidies briefly, and for longer as far as this much of the mess is the caller's own. */
void
tidy_briefly(uint64 own_size)
{
	freed = 0;
	if (unlikely(queue_files_have_empty() || files_are_sparse()) &&
		tidy_files(Min(BRIEF_CHORES + own_size / TIDIED_PER_MS, LONG_CHORES)))
		start_janitor();
}

/*
 * Has the janitor remove the files that this process may have emptied.  This is for one that must
 * touch no file, and so frees little on disk.  Compacting can wait for the next sender.
 */
void
tidy_by_janitor(void)
{
	if (freed > 0 && unlikely(queue_files_have_empty()))
		start_janitor();
	freed = 0;
}

void
tidy_note_freed(uint64 size)
{
	freed += size;
}

/* Tidies if this process has freed something.  The caller holds no LWLock. */
void
tidy_after_freeing(void)
{
	if (freed > 0)
		tidy_briefly(freed);
}

static void
tidy_after_transaction(bool committed)
{
	/* An error can have ended a merge. */
	file_stop_reading();
	tidy_after_freeing();
}

const Participant tidy_participant = {.after_locks = tidy_after_transaction};
