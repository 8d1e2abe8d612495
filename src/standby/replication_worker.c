/*
 * replication_worker.c
 *	  The background worker: a standby's follower, and the keeper of a primary's list.
 *
 * A primary that replicates nothing has no worker, and gives it no slot.  A reload may then
 * need one.  The postmaster cannot start a worker on request, so the background writer does:
 * it is always there, and sees every reload.  If no slot is free, the request stays open, and
 * each process that commits tries again.  Even an idle server has some, such as autovacuum's.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/shared.h"
#include "base/wait_events.h"
#include "standby/follower.h"
#include "standby/list_hint.h"
#include "standby/replicate.h"
#include "standby/replication_worker.h"

/*
 * How soon, in milliseconds, the worker notices what nothing wakes it for: a
 * promotion, a checkpoint, WAL without commits.  These can wait if nothing is replicated.
 */
#define POLL_INTERVAL 1000
#define DORMANT_POLL_INTERVAL 10000

/* How long one process waits, in milliseconds, before it asks for a slot again. */
#define RETRY_INTERVAL 100

/* The bits of *state. */
#define RUNNING 0x1 /* a worker has claimed the job */
#define RELOAD 0x2	/* it must read the settings again before it leaves */
#define WANTED 0x4	/* a worker is needed, and may have got no slot */

PGDLLEXPORT void fastnotify_worker_main(Datum arg);

static pg_atomic_uint32 *state;
static bool has_job;

/* Tells whether a server that is starting needs the worker: to replicate, or to follow. */
static bool
is_needed_at_start(void)
{
	return replicate_wanted_list()[0] != '\0' || access(STANDBY_SIGNAL_FILE, F_OK) == 0 ||
		   access(RECOVERY_SIGNAL_FILE, F_OK) == 0;
}

static void
set_up_shmem(bool is_new)
{
	state = shared_struct("fastnotify worker", sizeof(pg_atomic_uint32));
	if (!is_new)
		return;
	pg_atomic_init_u32(state, is_needed_at_start() ? WANTED : 0);
	if (pg_atomic_read_u32(state) == 0)
		list_hint_write("");
}

static BackgroundWorker
describe_worker(void)
{
	return (BackgroundWorker){.bgw_name = "fastnotify worker",
							  .bgw_type = "fastnotify worker",
							  .bgw_flags =
								  BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
							  .bgw_start_time = BgWorkerStart_ConsistentState,
							  .bgw_restart_time = 1,
							  .bgw_library_name = "fastnotify",
							  .bgw_function_name = "fastnotify_worker_main"};
}

/* Starts a worker, or leaves the request open and returns false. */
static bool
start_worker(void)
{
	BackgroundWorker worker = describe_worker();

	if (RegisterDynamicBackgroundWorker(&worker, NULL))
		return true;
	pg_atomic_fetch_or_u32(state, WANTED);
	return false;
}

/* The assign hook of fastnotify.replicate_channels. */
void
replication_worker_note_setting(const char *value, void *extra)
{
	if (MyBackendType != B_BG_WRITER || state == NULL || (value[0] == '\0' && !replicate_is_on()))
		return;
	if (pg_atomic_fetch_or_u32(state, RELOAD) & RUNNING)
		return;
	if (!start_worker())
		ereport(WARNING,
				(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				 errmsg("could not start the fastnotify worker, so \"%s\" has not changed yet",
						"fastnotify.replicate_channels"),
				 errdetail("The change takes effect once a worker slot is free."),
				 errhint("You might need to increase \"%s\".", "max_worker_processes")));
}

/* Takes up an open request for a worker. */
static void
retry_at_commit(void)
{
	static TimestampTz last_try;
	TimestampTz now;

	if (likely(!(pg_atomic_read_u32(state) & WANTED)))
		return;
	now = GetCurrentTimestamp();
	if (!TimestampDifferenceExceeds(last_try, now, RETRY_INTERVAL))
		return;
	last_try = now;
	if ((pg_atomic_fetch_and_u32(state, ~WANTED) & (WANTED | RUNNING)) == WANTED)
		start_worker();
}

static void
worker_install(void)
{
	BackgroundWorker worker = describe_worker();

	if (is_needed_at_start())
		RegisterBackgroundWorker(&worker);
}

static void
leave_job(int code, Datum arg)
{
	if (has_job)
		pg_atomic_fetch_and_u32(state, ~RUNNING);
}

/* Gives up the job, unless a reload may have brought new work.  Returns whether it did. */
static bool
try_to_leave(void)
{
	uint32 expected = pg_atomic_read_u32(state) & ~RELOAD;

	has_job = !pg_atomic_compare_exchange_u32(state, &expected, 0);
	return !has_job;
}

static void
follow_reload(void)
{
	bool asked = (pg_atomic_read_u32(state) & RELOAD) != 0;

	if (!asked && !ConfigReloadPending)
		return;
	pg_atomic_fetch_and_u32(state, ~RELOAD);
	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
}

/*
 * The worker's main loop.  Exit code 0 gives up its slot; after any other, the
 * postmaster restarts it.
 */
void
fastnotify_worker_main(Datum arg)
{
	static NamedWait main_wait = {"FastnotifyWorkerMain"};
	uint32 wait_event;
	bool is_follower;
	bool is_dormant;
	bool hint_is_stale = true;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	MemoryContextSwitchTo(TopMemoryContext);
	wait_event = wait_event_of(&main_wait);

	on_shmem_exit(leave_job, 0);
	has_job = !(pg_atomic_fetch_or_u32(state, RUNNING) & RUNNING);
	if (!has_job)
		proc_exit(0);
	pg_atomic_fetch_and_u32(state, ~WANTED);

	for (is_follower = follower_start();;)
	{
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		follow_reload();
		hint_is_stale |= replicate_follow_setting();

		is_follower = is_follower && follower_run();
		if (!is_follower)
		{
			if (hint_is_stale)
				list_hint_write(replicate_list());
			hint_is_stale = false;
			if (replicate_is_on())
				replicate_repeat_list();
			else if (try_to_leave())
				proc_exit(0);
		}
		is_dormant = is_follower && follower_is_dormant() && !replicate_is_on();
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 is_dormant ? DORMANT_POLL_INTERVAL : POLL_INTERVAL, wait_event);
	}
}

const Module replication_worker_module = {.install = worker_install, .set_up_shmem = set_up_shmem};

const Participant replication_worker_participant = {.pre_commit = retry_at_commit};
