/*
 * worker.c
 *	  The background worker that does the steps of maintenance.c for one database.
 *
 * Only one worker of the server waits while it is blocked, since others need the slots too.  One
 * that is done starts a worker for another database that has been left with work.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lock.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"

#include "base/compat.h"
#include "base/wait_events.h"
#include "durable/database_lock.h"
#include "durable/load.h"
#include "durable/maintenance.h"
#include "durable/reserve.h"
#include "durable/set_aside.h"
#include "durable/worker.h"

/* A worker that is blocked tries again after so long. */
#define BLOCKED_PAUSE_MS 200

/* A worker gives up when it has found the disk full so often. */
#define MAX_DISK_FAILURES 3

/* Tells the advisory lock of the worker that waits from those of SQL, which have 1 or 2 here. */
#define WAITER_LOCK_CLASS 0x666F

/* Why a worker has stopped. */
typedef enum Outcome
{
	OUTCOME_DONE,
	OUTCOME_BLOCKED, /* and another worker is the one that waits */
	OUTCOME_DISK_FULL,
	OUTCOME_IN_THE_WAY /* of a command that needs the database to itself */
} Outcome;

/* How often this worker has found the disk full. */
static int disk_failures;

/* Says whether the database has a worker, and returns whether it had one. */
static bool
set_has_worker(bool has_worker, bool has_finished)
{
	DurableDatabase *database;
	bool had_worker = false;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if ((database = durable_database_find(MyDatabaseId)) != NULL)
	{
		had_worker = database->has_worker;
		database->has_worker = has_worker;
		database->has_given_up = disk_failures >= MAX_DISK_FAILURES;
		if (has_finished)
			database->worker_requested = 0;
	}
	LWLockRelease(durable_lock(MyDatabaseId));
	return had_worker;
}

static void
leave_after_error(int code, Datum arg)
{
	if (code != 0)
		set_has_worker(false, false);
}

/* Clears what is due in a state whose tables have not been committed, and may never be. */
static void
forget_work(void)
{
	DurableDatabase *database;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if ((database = durable_database_find(MyDatabaseId)) != NULL)
	{
		database->is_counting = database->needs_repair = database->has_much_to_set_aside = false;
		database->has_much_to_summarize = false;
		database->size = database->churn = database->history_due = 0;
		database->move.phase = MOVE_NONE;
	}
	LWLockRelease(durable_lock(MyDatabaseId));
}

/* Does a step.  If the disk is full, it rolls back to try again, and reports only the first such error. */
static ReclaimResult
try_step(DurableDatabase *database)
{
	volatile ReclaimResult result = RECLAIM_BLOCKED;

	PG_TRY();
	{
		result =
			set_aside_step_in_worker(database) ? RECLAIM_AGAIN : maintenance_step(database, true);
	}
	PG_CATCH();
	{
		if (!reserve_spend_if_disk_is_full(database))
			PG_RE_THROW();
		HOLD_INTERRUPTS();
		if (disk_failures++ == 0)
			EmitErrorReport();
		AbortCurrentTransaction();
		FlushErrorState();
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();
	return result;
}

/* Does a step in a transaction of its own. */
static ReclaimResult
run_step(void)
{
	ReclaimResult result = RECLAIM_DONE;
	DurableDatabase *database;

	CHECK_FOR_INTERRUPTS();
	StartTransactionCommand();
	if ((database = durable_database()) != NULL)
		result = try_step(database);
	else
		forget_work();
	if (result == RECLAIM_ROLL_BACK)
		AbortCurrentTransaction();
	else if (IsTransactionState())
		CommitTransactionCommand();
	return result;
}

/* Tells whether work has become due that nobody else has started a worker for. */
static bool
is_due_again(void)
{
	bool is_due;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	is_due = maintenance_needs_worker(durable_database_find(MyDatabaseId));
	LWLockRelease(durable_lock(MyDatabaseId));
	return is_due;
}

/* Becomes the worker that may wait, or returns false if another is. */
static bool
may_wait(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, InvalidOid, 0, 0, WAITER_LOCK_CLASS);
	return LockAcquire(&tag, ExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL;
}

static bool
must_make_way(void)
{
	bool is_in_the_way;

	StartTransactionCommand();
	is_in_the_way = database_is_wanted();
	CommitTransactionCommand();
	return is_in_the_way;
}

/* Does what is due, for as long as it can. */
static Outcome
run_steps(void)
{
	static NamedWait blocked = {"FastnotifyDurableBlocked"};

	while (!must_make_way())
	{
		ReclaimResult result = run_step();

		if (result == RECLAIM_DONE)
			return OUTCOME_DONE;
		if (result == RECLAIM_AGAIN)
			continue;
		if (disk_failures >= MAX_DISK_FAILURES)
			return OUTCOME_DISK_FULL;
		if (!may_wait())
			return OUTCOME_BLOCKED;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, BLOCKED_PAUSE_MS,
						 wait_event_of(&blocked));
		ResetLatch(MyLatch);
	}
	return OUTCOME_IN_THE_WAY;
}

/* A database whose disk is full waits for its next use, or workers would start each other for ever. */
static bool
is_worth_handing_on(const DurableDatabase *database)
{
	return maintenance_is_left_with_work(database) && !database->has_given_up;
}

/* Starts a worker for a database whose own gave up, or found no slot. */
static void
hand_on(void)
{
	Oid dbid;

	LockReleaseSession(USER_LOCKMETHOD);
	if (OidIsValid(dbid = durable_database_search(is_worth_handing_on)))
		(void) maintenance_start_worker(dbid);
}

/* Connects a worker to a database, or with an invalid OID to none. */
void
durable_worker_connect(Oid dbid)
{
	/*
	 * The limits that an administrator has set for sessions would only make us start again.  Readers
	 * wait while a truncation commits, so that must not wait for a standby.
	 */
	static const char *const settings[][2] = {{"statement_timeout", "0"},
											  {"lock_timeout", "0"},
											  {"transaction_timeout", "0"},
											  {"default_transaction_read_only", "off"},
											  {"default_transaction_isolation", "read committed"},
											  {"synchronous_commit", "local"}};

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	/* Older servers lack some of them. */
	for (int i = 0; i < lengthof(settings); i++)
		if (GetConfigOption(settings[i][0], true, false) != NULL)
			SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET, PGC_S_OVERRIDE);
	BackgroundWorkerInitializeConnectionByOid(dbid, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
}

/* Does what is due in a worker's database, unless another worker is doing that. */
void
durable_worker_run(void)
{
	on_shmem_exit(leave_after_error, 0);
	while (!set_has_worker(true, false))
	{
		Outcome outcome = run_steps();

		set_has_worker(false, outcome == OUTCOME_DONE);

		/* The one that waits may have left just now, and overlooked this database. */
		if ((outcome == OUTCOME_BLOCKED && may_wait()) ||
			(outcome == OUTCOME_DONE && is_due_again()))
			continue;

		/* If it is for this database, the next worker connects only when the command has ended. */
		if (outcome != OUTCOME_BLOCKED)
			hand_on();
		break;
	}
}

void
fastnotify_durable_worker_main(Datum arg)
{
	durable_worker_connect(DatumGetObjectId(arg));
	durable_worker_run();
	proc_exit(0);
}
