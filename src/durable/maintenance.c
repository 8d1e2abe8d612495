/*
 * maintenance.c
 *	  Has backlogs counted, history expired and summarized, and space reclaimed, when that is due.
 *
 * A transaction that finds it due starts a background worker for its database, which exits
 * when it is done; see worker.c.  While no worker slot is free, transactions that write to the log do a
 * step of the work themselves, just before they commit.  Once the last subscription has been
 * dropped there are no such transactions, so the request stays open for any other to take up.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "base/bgworkers.h"
#include "durable/alarm.h"
#include "durable/count.h"
#include "durable/load.h"
#include "durable/maintenance.h"
#include "durable/owners.h"
#include "durable/reclaim.h"
#include "durable/reserve.h"
#include "durable/retention.h"
#include "durable/scan.h"
#include "durable/summaries.h"
#include "durable/truncate.h"

/* A worker that has not started or has failed is replaced after so long. */
#define RETRY_INTERVAL_MS 1000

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

/* Expires or summarizes some history.  Like reclaiming, it does not wait for a log that is locked. */
static ReclaimResult
history_step(DurableDatabase *database, bool in_worker)
{
	bool has_worked;
	Logs logs;

	if (likely(!retention_is_due(database) && !database->has_much_to_summarize))
		return RECLAIM_DONE;
	if (!durable_try_to_open_logs(database, &logs))
		return RECLAIM_BLOCKED;
	has_worked = retention_step(database) || summaries_step(database, in_worker);
	logs_close(&logs);
	return has_worked ? RECLAIM_AGAIN : RECLAIM_DONE;
}

/* Does a step of what is due, and returns what is left.  It must be in a transaction. */
ReclaimResult
maintenance_step(DurableDatabase *database, bool in_worker)
{
	ReclaimResult result;
	bool needs_repair = false;
	bool may_write;
	bool is_due = false;

	if (count_step(database))
		return RECLAIM_AGAIN;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if ((may_write = !database->may_be_restoring))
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
	if (may_write && (result = history_step(database, in_worker)) != RECLAIM_DONE)
		return result;
	return is_due ? reclaim_step(database, in_worker) : RECLAIM_DONE;
}

/* Likewise, for a transaction that stands in for a worker. */
static ReclaimResult
step_in_commit(DurableDatabase *database)
{
	volatile ReclaimResult result = RECLAIM_BLOCKED;

	PG_TRY();
	{
		result = maintenance_step(database, false);
	}
	PG_CATCH();
	{
		reserve_spend_if_disk_is_full(database);
		PG_RE_THROW();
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
	if (!helps || step_in_commit(database) != RECLAIM_BLOCKED)
		return;

	/* Not every commit should lose time on a lock. */
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	database->worker_requested = GetCurrentTimestamp();
	LWLockRelease(durable_lock(MyDatabaseId));
}

bool
maintenance_start_worker(Oid dbid)
{
	return request_bgworker("fastnotify durable log worker", "fastnotify_durable_worker_main",
							ObjectIdGetDatum(dbid), BGWORKER_BACKEND_DATABASE_CONNECTION,
							BgWorkerStart_RecoveryFinished);
}

bool
maintenance_is_left_with_work(const DurableDatabase *database)
{
	return !database->has_worker &&
		   (database->is_counting || database->has_much_to_set_aside ||
			(!database->may_be_restoring &&
			 (database->needs_repair || reclaim_is_due(database) ||
			  database->has_much_to_summarize || retention_is_due(database))));
}

bool
maintenance_needs_worker(const DurableDatabase *database)
{
	return database != NULL && maintenance_is_left_with_work(database) &&
		   TimestampDifferenceExceeds(database->worker_requested, GetCurrentTimestamp(),
									  RETRY_INTERVAL_MS);
}

/* Is work due in a database that has no subscription left, and so no user who would see to it? */
static bool
needs_open_request(const DurableDatabase *database)
{
	return database != NULL && database->count == 0 && maintenance_is_left_with_work(database);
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

		if (is_wanted && maintenance_needs_worker(database))
			table = database->table;
		durable_set_open_request(database, is_wanted && !OidIsValid(table));
	}
	LWLockRelease(lock);
	if (!OidIsValid(table) || maintenance_start_worker(MyDatabaseId))
		return;

	if (ConditionalLockRelationOid(table, AccessShareLock) &&
		(database = durable_database()) != NULL)
	{
		/* If the transaction has written nothing of its own, no standby is owed a wait. */
		if (!TransactionIdIsValid(GetTopTransactionIdIfAny()) && commit_would_wait_for_standby())
			(void) set_config_option("synchronous_commit", "local", PGC_USERSET, PGC_S_SESSION,
									 GUC_ACTION_LOCAL, true, 0, false);
		reserve_spend_if_disk_is_short(database);
		result = step_in_commit(database);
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
	is_needed = maintenance_needs_worker(database) || needs_open_request(database);
	may_have_to_help = database != NULL && database->lacks_worker;
	LWLockRelease(lock);
	if (!is_needed)
		return;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	if (maintenance_needs_worker(database = durable_database_find(MyDatabaseId)))
	{
		database->lacks_worker = may_have_to_help = !maintenance_start_worker(MyDatabaseId);
		database->worker_requested = database->lacks_worker ? 0 : GetCurrentTimestamp();
	}
	if (database != NULL && database->count == 0)
		durable_set_open_request(database, maintenance_is_left_with_work(database));
	LWLockRelease(lock);
}

/* A database whose disk is full waits for its next use. */
static bool
is_left_with_history(const DurableDatabase *database)
{
	return database->history_due != 0 && !database->has_given_up &&
		   maintenance_needs_worker(database);
}

void
maintenance_after_transaction(void)
{
	Oid dbid;

	if (is_concerned)
		maintenance_call_worker();
	is_concerned = has_done_step = false;

	/* That worker sees to any other databases. */
	if (alarm_has_rung() && OidIsValid(dbid = durable_database_search(is_left_with_history)))
		(void) maintenance_start_worker(dbid);
}
