/*
 * maintenance.c
 *	  Has backlogs counted, and space reclaimed, when that is due.
 *
 * A transaction that finds it due starts a background worker for its database, which exits
 * when it is done.  While no worker slot is free, transactions that write to the log do a
 * step of the work themselves, just before they commit.  Once the last subscription has been
 * dropped there are no such transactions, so the request stays open for any other to take up.
 *
 * Only one worker of the server waits while it is blocked, since others need the slots too.  One
 * that is done starts a worker for another database that has been left with work.
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/bgworkers.h"
#include "base/wait_events.h"
#include "durable/count.h"
#include "durable/database_lock.h"
#include "durable/load.h"
#include "durable/maintenance.h"
#include "durable/owners.h"
#include "durable/reclaim.h"
#include "durable/reserve.h"
#include "durable/truncate.h"

/* A worker that has not started or has failed is replaced after so long. */
#define RETRY_INTERVAL_MS 1000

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

/* Has this transaction used durable subscriptions? */
static bool is_concerned;

/* Has it set rows aside?  One step is enough for a commit. */
static bool has_done_step;

/* Was there no worker slot when this process last looked?  It has not looked at first. */
static bool may_have_to_help = true;

/* Notes that this transaction may make work due.  Cannot fail. */
void
maintenance_consider(void)
{
	is_concerned = true;
}

void
maintenance_note_step(void)
{
	is_concerned = has_done_step = true;
}

static bool
reclaim_is_due(const DurableDatabase *database)
{
	Assert(LWLockHeldByMe(durable_lock(database->dbid)));
	return database->move.phase != MOVE_NONE ||
		   database->acknowledgements >= MAX_ACKNOWLEDGEMENTS ||
		   database->churn >= Max(MIN_RECLAIM_SIZE, database->max_churn) ||
		   (database->lacks_space && database->churn >= FULL_DISK_CHURN) ||
		   (database->pending == 0 && database->size >= MIN_RECLAIM_SIZE);
}

/* Does a step of what is due, and returns what is left.  It must be in a transaction. */
static ReclaimResult
choose_and_do_step(DurableDatabase *database, bool in_worker)
{
	bool needs_repair = false;
	bool is_due = false;

	if ((in_worker && set_aside_step_in_worker(database)) || count_step(database))
		return RECLAIM_AGAIN;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if (!database->may_be_restoring)
	{
		needs_repair = database->needs_repair;
		database->needs_repair = false;
		is_due = reclaim_is_due(database);
	}
	LWLockRelease(durable_lock(MyDatabaseId));

	if (needs_repair)
	{
		durable_repair_headers(database);
		durable_record_gaps(database, 0);
		owners_repair();
		return RECLAIM_AGAIN;
	}
	return is_due ? reclaim_step(database, in_worker) : RECLAIM_DONE;
}

/*
 * Likewise.  If the disk is full, a worker rolls its transaction back, and is to try again.  It
 * reports only the first such error.
 */
static ReclaimResult
do_step(DurableDatabase *database, bool in_worker)
{
	volatile ReclaimResult result = RECLAIM_BLOCKED;

	PG_TRY();
	{
		result = choose_and_do_step(database, in_worker);
	}
	PG_CATCH();
	{
		if (!reserve_spend_if_disk_is_full(database) || !in_worker)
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

/* Stands in for a worker that could not be started. */
static void
stand_in(void)
{
	DurableDatabase *database;
	bool helps;

	if (!may_have_to_help || (database = durable_database()) == NULL)
		return;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	helps = database->lacks_worker;
	database->lacks_worker = false;
	LWLockRelease(durable_lock(MyDatabaseId));
	if (!helps || do_step(database, false) != RECLAIM_BLOCKED)
		return;

	/* Not every commit should lose time on a lock. */
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	database->worker_requested = GetCurrentTimestamp();
	LWLockRelease(durable_lock(MyDatabaseId));
}

static bool
start_worker(Oid dbid)
{
	return request_bgworker("fastnotify durable log worker", "fastnotify_durable_worker_main",
							ObjectIdGetDatum(dbid), BGWORKER_BACKEND_DATABASE_CONNECTION,
							BgWorkerStart_RecoveryFinished);
}

static bool
is_left_with_work(const DurableDatabase *database)
{
	return !database->has_worker &&
		   (database->is_counting || database->has_much_to_set_aside ||
			(!database->may_be_restoring && (database->needs_repair || reclaim_is_due(database))));
}

static bool
needs_worker(const DurableDatabase *database)
{
	return database != NULL && is_left_with_work(database) &&
		   TimestampDifferenceExceeds(database->worker_requested, GetCurrentTimestamp(),
									  RETRY_INTERVAL_MS);
}

/* Is work due in a database that has no subscription left, and so no user who would see to it? */
static bool
needs_open_request(const DurableDatabase *database)
{
	return database != NULL && database->count == 0 && is_left_with_work(database);
}

/* Tells whether this is a client's transaction, and one that may write to any table. */
static bool
is_ordinary_transaction(void)
{
	return MyBackendType == B_BACKEND && debug_query_string != NULL && !XactReadOnly &&
		   !IsInParallelMode() && MyProc->statusFlags == 0;
}

/*
 * Starts the worker that an open request asks for, or else does a step.  The request is closed
 * meanwhile, so that an error fails no more than one commit.
 */
static void
take_up_request(void)
{
	LWLock *lock = durable_lock(MyDatabaseId);
	ReclaimResult result = RECLAIM_BLOCKED;
	DurableDatabase *database;
	Oid table = InvalidOid;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	if ((database = durable_database_find(MyDatabaseId)) != NULL && database->has_open_request)
	{
		bool is_wanted = needs_open_request(database);

		if (is_wanted && needs_worker(database))
			table = database->table;
		durable_set_open_request(database, is_wanted && !OidIsValid(table));
	}
	LWLockRelease(lock);
	if (!OidIsValid(table) || start_worker(MyDatabaseId))
		return;

	if (ConditionalLockRelationOid(table, AccessShareLock) &&
		(database = durable_database()) != NULL)
	{
		/* If the transaction has written nothing of its own, no standby is owed a wait. */
		if (!TransactionIdIsValid(GetTopTransactionIdIfAny()) && commit_would_wait_for_standby())
			(void) set_config_option("synchronous_commit", "local", PGC_USERSET, PGC_S_SESSION,
									 GUC_ACTION_LOCAL, true, 0, false);
		reserve_spend_if_disk_is_short(database);
		result = do_step(database, false);
	}

	LWLockAcquire(lock, LW_EXCLUSIVE);
	if (result != RECLAIM_DONE && (database = durable_database_find(MyDatabaseId)) != NULL)
	{
		durable_set_open_request(database, true);
		database->worker_requested = result == RECLAIM_BLOCKED ? GetCurrentTimestamp() : 0;
	}
	LWLockRelease(lock);
}

void
maintenance_before_commit(void)
{
	if (has_done_step)
		return;
	if (is_concerned && TransactionIdIsValid(GetTopTransactionIdIfAny()))
		stand_in();
	else if (unlikely(durable_has_open_requests()) && is_ordinary_transaction())
		take_up_request();
}

/* Starts a worker if one is needed.  Cannot fail. */
void
maintenance_call_worker(void)
{
	LWLock *lock = durable_lock(MyDatabaseId);
	DurableDatabase *database;
	bool is_needed;

	LWLockAcquire(lock, LW_SHARED);
	database = durable_database_find(MyDatabaseId);
	is_needed = needs_worker(database) || needs_open_request(database);
	may_have_to_help = database != NULL && database->lacks_worker;
	LWLockRelease(lock);
	if (!is_needed)
		return;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	if (needs_worker(database = durable_database_find(MyDatabaseId)))
	{
		database->lacks_worker = may_have_to_help = !start_worker(MyDatabaseId);
		database->worker_requested = database->lacks_worker ? 0 : GetCurrentTimestamp();
	}
	if (database != NULL && database->count == 0)
		durable_set_open_request(database, is_left_with_work(database));
	LWLockRelease(lock);
}

void
maintenance_after_transaction(void)
{
	if (is_concerned)
		maintenance_call_worker();
	is_concerned = has_done_step = false;
}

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
		database->size = database->churn = 0;
		database->move.phase = MOVE_NONE;
	}
	LWLockRelease(durable_lock(MyDatabaseId));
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
		result = do_step(database, true);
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
	is_due = needs_worker(durable_database_find(MyDatabaseId));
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
	return is_left_with_work(database) && !database->has_given_up;
}

/* Starts a worker for a database whose own gave up, or found no slot. */
static void
hand_on(void)
{
	Oid dbid;

	LockReleaseSession(USER_LOCKMETHOD);
	if (OidIsValid(dbid = durable_database_search(is_worth_handing_on)))
		(void) start_worker(dbid);
}

/* Connects a worker to a database, or with an invalid OID to none. */
void
maintenance_connect(Oid dbid)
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
maintenance_work(void)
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
	maintenance_connect(DatumGetObjectId(arg));
	maintenance_work();
	proc_exit(0);
}
