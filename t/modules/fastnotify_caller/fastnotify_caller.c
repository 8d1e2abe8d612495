/*
 * fastnotify_caller.c
 *		Runs SQL from where other extensions do: a background worker, and a
 *		pre-commit callback.  For tests only.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(run_in_worker);
PG_FUNCTION_INFO_V1(run_at_pre_commit);

PGDLLEXPORT void _PG_init(void);
PGDLLEXPORT void caller_worker_main(Datum database);

static char pre_commit_sql[BGW_EXTRALEN];

static void
run_sql(const char *sql)
{
	SPI_connect();
	PushActiveSnapshot(GetTransactionSnapshot());
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	PopActiveSnapshot();
	SPI_finish();
}

/* Commits one transaction and then sleeps, so that its exit cannot be what delivers. */
void
caller_worker_main(Datum database)
{
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, 0);

	StartTransactionCommand();
	run_sql(MyBgworkerEntry->bgw_extra);
	CommitTransactionCommand();

	for (;;)
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, -1, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

/* run_in_worker(sql text) returns the worker's pid, or 0 if it has already gone. */
Datum
run_in_worker(PG_FUNCTION_ARGS)
{
	BackgroundWorker worker = {
		.bgw_name = "fastnotify_caller",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "fastnotify_caller",
		.bgw_function_name = "caller_worker_main",
		.bgw_main_arg = ObjectIdGetDatum(MyDatabaseId),
		.bgw_notify_pid = MyProcPid,
	};
	BackgroundWorkerHandle *handle;
	pid_t pid = 0;

	text_to_cstring_buffer(PG_GETARG_TEXT_PP(0), worker.bgw_extra, BGW_EXTRALEN);
	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		elog(ERROR, "could not register a background worker");
	(void) WaitForBackgroundWorkerStartup(handle, &pid);
	PG_RETURN_INT32(pid);
}

/* run_at_pre_commit(sql text) runs the SQL when this transaction commits. */
Datum
run_at_pre_commit(PG_FUNCTION_ARGS)
{
	text_to_cstring_buffer(PG_GETARG_TEXT_PP(0), pre_commit_sql, sizeof(pre_commit_sql));
	PG_RETURN_VOID();
}

static void
caller_xact_callback(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT && pre_commit_sql[0] != '\0')
		run_sql(pre_commit_sql);
	pre_commit_sql[0] = '\0';
}

/* Callbacks run newest first, so the order of preloading decides where this one runs. */
void
_PG_init(void)
{
	RegisterXactCallback(caller_xact_callback, NULL);
}
