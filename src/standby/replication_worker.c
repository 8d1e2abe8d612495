/*
 * replication_worker.c
 *	  The background worker: a standby's follower, and the keeper of a primary's list.
 *
 * On a primary that replicates nothing, it exits and frees its slot.  A reload
 * may then need it again.  The postmaster cannot start a worker on request, so the
 * background writer does: it is always there, and sees every reload.
 */
#include "postgres.h"

#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/shmem.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/compat.h"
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

/* The bits of *state. */
#define RUNNING 0x1 /* a worker has claimed the job */
#define RELOAD 0x2	/* it must read the settings again before it leaves */

PGDLLEXPORT void fastnotify_worker_main(Datum arg);

static pg_atomic_uint32 *state;
static bool has_job;

static void
worker_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(pg_atomic_uint32));
}

static void
worker_shmem_init(void)
{
	bool found;

	state = ShmemInitStruct("fastnotify worker", sizeof(pg_atomic_uint32), &found);
	if (!found)
		pg_atomic_init_u32(state, 0);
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

/* The assign hook of fastnotify.replicate_channels. */
void
replication_worker_note_setting(const char *value, void *extra)
{
	BackgroundWorker worker;

	if (MyBackendType != B_BG_WRITER || state == NULL || (value[0] == '\0' && !replicate_is_on()))
		return;
	if (pg_atomic_fetch_or_u32(state, RELOAD) & RUNNING)
		return;
	worker = describe_worker();
	if (!RegisterDynamicBackgroundWorker(&worker, NULL))
		ereport(WARNING, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						  errmsg("could not start the fastnotify worker, so \"%s\" has not changed",
								 "fastnotify.replicate_channels"),
						  errhint("Reload when a worker slot is free, or increase \"%s\".",
								  "max_worker_processes")));
}

static void
worker_register(void)
{
	BackgroundWorker worker = describe_worker();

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
	uint32 expected = RUNNING;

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

const Module replication_worker_module = {.install = worker_register,
										  .shmem_request = worker_shmem_request,
										  .shmem_init = worker_shmem_init};
