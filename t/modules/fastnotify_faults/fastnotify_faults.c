/*
 * fastnotify_faults.c
 *	  For tests: fails, dies or pauses at a step of a commit or a delivery.
 *
 * Each of these settings names a step, and acts once after it has been set:
 *
 *	fastnotify_faults.pause_at		makes the file "paused.PID" in the data
 *									directory, and waits until it is removed
 *	fastnotify_faults.error_at		raises an error
 *	fastnotify_faults.terminate_at	sends itself SIGTERM
 *
 * Besides fastnotify's steps there is "pre-commit", in this library's own
 * callback, which then runs the SQL in fastnotify_faults.pre_commit_sql.  It
 * follows fastnotify's callback if this library is loaded first.
 */
#include "postgres.h"

#include <signal.h>
#include <unistd.h>

#include "access/xact.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

typedef struct Fault
{
	char *step;
	bool armed;
} Fault;

static Fault pause_at;
static Fault error_at;
static Fault terminate_at;
static char *pre_commit_sql;

static void
arm_pause(const char *step, void *extra)
{
	pause_at.armed = true;
}

static void
arm_error(const char *step, void *extra)
{
	error_at.armed = true;
}

static void
arm_terminate(const char *step, void *extra)
{
	terminate_at.armed = true;
}

static bool
fires(Fault *fault, const char *step)
{
	if (!fault->armed || strcmp(fault->step, step) != 0)
		return false;
	fault->armed = false;
	return true;
}

/* Leaves the latch alone, so that it neither hides nor causes a lost wakeup. */
static void
pause_until_released(void)
{
	char path[MAXPGPATH];
	int file;

	snprintf(path, sizeof(path), "paused.%d", MyProcPid);
	if ((file = BasicOpenFile(path, O_WRONLY | O_CREAT)) < 0)
		elog(PANIC, "could not create file \"%s\": %m", path);
	close(file);

	while (access(path, F_OK) == 0)
	{
		CHECK_FOR_INTERRUPTS();
		pg_usleep(2000);
	}
}

static void
on_step(const char *step)
{
	if (fires(&pause_at, step))
		pause_until_released();
	if (fires(&error_at, step))
		ereport(ERROR, (errcode(ERRCODE_RAISE_EXCEPTION), errmsg("fault at %s", step)));
	if (fires(&terminate_at, step))
	{
		kill(MyProcPid, SIGTERM);
		CHECK_FOR_INTERRUPTS();
	}
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_PRE_COMMIT)
		return;
	on_step("pre-commit");
	if (pre_commit_sql[0] == '\0')
		return;

	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	if (SPI_execute(pre_commit_sql, false, 0) < 0)
		elog(ERROR, "could not execute \"%s\"", pre_commit_sql);
	SPI_finish();
	PopActiveSnapshot();
}

static void
define_setting(const char *name, char **value, GucStringAssignHook assign)
{
	DefineCustomStringVariable(name, name, NULL, value, "", PGC_USERSET, 0, NULL, assign, NULL);
}

void
_PG_init(void)
{
	define_setting("fastnotify_faults.pause_at", &pause_at.step, arm_pause);
	define_setting("fastnotify_faults.error_at", &error_at.step, arm_error);
	define_setting("fastnotify_faults.terminate_at", &terminate_at.step, arm_terminate);
	define_setting("fastnotify_faults.pre_commit_sql", &pre_commit_sql, NULL);
	MarkGUCPrefixReserved("fastnotify_faults");

	*find_rendezvous_variable("fastnotify_step_hook") = (void *) on_step;
	RegisterXactCallback(on_transaction_event, NULL);
}
