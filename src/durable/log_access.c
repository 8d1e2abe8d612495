/*
 * log_access.c
 *	  Locks the two logs, and reads their messages as one sequence.
 *
 * A reader needs both tables and their indexes, and for a long value a TOAST table and its index.
 * REINDEX locks indexes one after the other, in an order that depends on the server's version, and
 * does not keep readers out of the table meanwhile.  No order of ours could suit it.  So a reader
 * never waits for one of these locks while it holds another: it lets go of all, waits for the one
 * that was in its way, and starts again.
 *
 * Writers need no such care, since their lock on the table conflicts with that of REINDEX.
 */
#include "postgres.h"

#include "access/table.h"
#include "storage/lmgr.h"

#include "base/compat.h"
#include "durable/log.h"
#include "durable/reserve.h"

/* A reader wants its subscription's own rows, and those that it may share with others. */
#define MAX_SCANS (2 * NUM_LOGS)

/* The rows of one table and one value of "subscription", in the order of their positions. */
typedef struct RowScan
{
	int log;
	TableScan scan;
	HeapTuple tuple; /* NULL at the end */
	LogRow row;
} RowScan;

static bool
try_to_lock(Logs *logs, Oid relid)
{
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
	{
		logs->obstacle = relid;
		return false;
	}
	logs->locks = lappend_oid(logs->locks, relid);
	return true;
}

static bool
try_to_open(Logs *logs, int log, Oid relid)
{
	if (!try_to_lock(logs, relid) || relid != stored_table_oid(TABLE_LOG_0 + log))
		return false;
	logs->tables[log] = stored_table_open(TABLE_LOG_0 + log, NoLock);
	return try_to_lock(logs, stored_index_oid(logs->tables[log], INDEX_MAIN));
}

static bool
try_to_lock_long_values(Logs *logs, int log)
{
	Oid relid = logs->tables[log]->rd_rel->reltoastrelid;
	Relation toast;
	List *indexes;
	ListCell *cell;

	if (logs->has_long_values[log])
		return true;
	if (!try_to_lock(logs, relid))
		return false;
	toast = table_open(relid, NoLock);
	indexes = RelationGetIndexList(toast);
	table_close(toast, NoLock);
	foreach(cell, indexes)
		if (!try_to_lock(logs, lfirst_oid(cell)))
			return false;
	list_free(indexes);
	return logs->has_long_values[log] = true;
}

/* Opens logs that are closed, after waiting for their obstacle if they have one. */
static bool
open_when_free(Logs *logs)
{
	for (;;)
	{
		Oid obstacle = logs->obstacle;
		Oid relid = InvalidOid;
		int log = 0;

		/* We keep that lock for the next attempt, or others could be in the way for ever. */
		*logs = (Logs){0};
		if (OidIsValid(obstacle))
		{
			LockRelationOid(obstacle, AccessShareLock);
			logs->locks = list_make1_oid(obstacle);
		}
		while (log < NUM_LOGS && OidIsValid(relid = stored_table_oid(TABLE_LOG_0 + log)) &&
			   try_to_open(logs, log, relid))
			log++;
		if (log == NUM_LOGS)
			return true;
		logs_close(logs);
		if (!OidIsValid(relid))
			return false;
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * Opens both tables for reading, or returns false if the extension is gone.  Neither is truncated
 * until they are closed.
 */
bool
logs_open(Logs *logs)
{
	logs->obstacle = InvalidOid;
	return open_when_free(logs);
}

/* Likewise, for a caller that could not start again when it comes to a long value. */
bool
logs_open_with_long_values(Logs *logs)
{
	logs->obstacle = InvalidOid;
	while (open_when_free(logs))
	{
		if (try_to_lock_long_values(logs, 0) && try_to_lock_long_values(logs, 1))
			return true;
		logs_close(logs);
	}
	return false;
}

/* Likewise, but returns false instead of waiting for a lock. */
bool
logs_try_to_open(Logs *logs)
{
	*logs = (Logs){0};
	for (int log = 0; log < NUM_LOGS; log++)
	{
		Oid relid = stored_table_oid(TABLE_LOG_0 + log);

		if (!OidIsValid(relid) || !try_to_open(logs, log, relid) ||
			!try_to_lock_long_values(logs, log))
		{
			logs_close(logs);
			return false;
		}
	}
	return true;
}

void
logs_close(Logs *logs)
{
	for (int i = 0; i < NUM_LOGS; i++)
		if (logs->tables[i] != NULL)
			table_close(logs->tables[i], NoLock);
	for (int i = list_length(logs->locks) - 1; i >= 0; i--)
		UnlockRelationOid(list_nth_oid(logs->locks, i), AccessShareLock);
	list_free(logs->locks);
}

/* Returns the log that it has locked.  It waits only if both are locked by others. */
static int
lock_for_writing(int preferred)
{
	for (int i = 0; i < NUM_LOGS; i++)
	{
		int log = (preferred + i) % NUM_LOGS;
		Oid relid = stored_table_oid(TABLE_LOG_0 + log);

		if (OidIsValid(relid) && ConditionalLockRelationOid(relid, RowExclusiveLock) &&
			relid == stored_table_oid(TABLE_LOG_0 + log))
			return log;
	}
	stored_table_lock(TABLE_LOG_0 + preferred, RowExclusiveLock);
	return preferred;
}

/* Opens the table that is being written to, or the other if that is locked: readers look in both. */
Relation
log_open_for_writing(const DurableDatabase *database)
{
	int log = lock_for_writing(database->current_log);

	/* A move that is under way could miss our rows.  Our lock keeps the next from starting. */
	if (unlikely(log != database->current_log))
	{
		LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
		unconstify(DurableDatabase *, database)->move.phase = MOVE_NONE;
		LWLockRelease(durable_lock(MyDatabaseId));
	}
	return stored_table_open(TABLE_LOG_0 + log, NoLock);
}

/* Writes one row. */
void
log_append(const DurableDatabase *database, const LogRow *row)
{
	Relation table = log_open_for_writing(database);

	log_insert(table, row);
	table_close(table, NoLock);
}

/* Likewise for a row that may let space come back.  On a full disk, the next attempt will succeed. */
void
log_append_with_reserve(DurableDatabase *database, const LogRow *row)
{
	PG_TRY();
	{
		log_append(database, row);
	}
	PG_CATCH();
	{
		reserve_spend_if_disk_is_full(database);
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* Likewise, with an "upto" above all of its kind.  The caller has the lock on the subscription's name. */
void
log_append_version(DurableDatabase *database, LogRow *row)
{
	Logs logs;

	(void) logs_open(&logs);
	row->upto = log_end(&logs, row->kind, row->subscription) + 1;
	logs_close(&logs);
	log_append_with_reserve(database, row);
}

static void
advance(const Logs *logs, RowScan *rows)
{
	if ((rows->tuple = table_scan_next(&rows->scan)) != NULL)
		log_row_from_tuple(logs->tables[rows->log], rows->tuple, &rows->row);
}

static RowScan *
earliest(RowScan *scans, int count)
{
	RowScan *first = NULL;

	for (RowScan *rows = scans; rows < scans + count; rows++)
		if (rows->tuple != NULL && (first == NULL || rows->row.since < first->row.since))
			first = rows;
	return first;
}

/*
 * Visits, in order, the rows of messages that have one of these values in "subscription", and some
 * position between "from" and "end".  A row that is being moved is in both logs, and is visited once.
 */
void
log_visit_messages(const uint64 *subscriptions, int count, uint64 from, uint64 end,
				   RowVisitor visit, void *arg)
{
	int nscans = count * NUM_LOGS;
	Logs logs = {0};

	Assert(nscans <= MAX_SCANS);
	while (open_when_free(&logs))
	{
		RowScan scans[MAX_SCANS];
		RowScan *rows;

		for (int i = 0; i < nscans; i++)
		{
			scans[i].log = i % NUM_LOGS;
			scans[i].scan = log_scan_begin(logs.tables[i % NUM_LOGS], ROW_MESSAGES,
										   &subscriptions[i / NUM_LOGS], from);
			advance(&logs, &scans[i]);
		}
		for (; (rows = earliest(scans, nscans)) != NULL && rows->row.since < end;
			 advance(&logs, rows))
		{
			CHECK_FOR_INTERRUPTS();
			if (rows->row.upto <= from)
				continue;
			if ((HeapTupleHasExternal(rows->tuple) && !try_to_lock_long_values(&logs, rows->log)) ||
				!visit(&logs, &rows->row, arg))
				break;
			from = rows->row.upto;
		}
		for (int i = 0; i < nscans; i++)
			table_scan_end(&scans[i].scan);
		logs_close(&logs);
		if (!OidIsValid(logs.obstacle))
			break;
	}
}
