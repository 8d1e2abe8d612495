/*
 * reclaim.c
 *	  Gives back the space of acknowledged notifications.
 *
 * Writers use one of the two logs.  Once three quarters of both are no longer wanted, the rows
 * that still are move out of the other log, which is truncated, and the logs change places.
 * Unlike deleting, that works while an old snapshot is held.  A subscription that is not read
 * keeps only its own rows, and moving them costs no more than a share of what was written.
 *
 * Nobody queues behind a lock that we want: we only ever try.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/tablecmds.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/test_step.h"
#include "durable/census.h"
#include "durable/dumps.h"
#include "durable/reclaim.h"

/* At most this fraction of the logs is moved. */
#define MOVE_DIVISOR 4

/* A lock is tried for so many times, a millisecond apart.  Readers give way after the first few. */
#define LOCK_ATTEMPTS 20
#define POLITE_ATTEMPTS 5

/*
 * Once rows have been copied, all that is repeated so often, after a pause.  There must be an end:
 * whoever is in the way may be waiting for us, and the server would not notice that deadlock.
 */
#define PATIENT_ROUNDS 10
#define PATIENT_PAUSE_MS 200

static void
ask_readers_to_yield(DurableDatabase *database, TimestampTz until)
{
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	database->readers_yield_until = until;
	LWLockRelease(durable_lock(MyDatabaseId));
}

static bool
try_to_lock(DurableDatabase *database, Oid relid, LOCKMODE mode)
{
	bool locked;
	int attempt = 0;

	while (!(locked = ConditionalLockRelationOid(relid, mode)) && ++attempt < LOCK_ATTEMPTS)
	{
		if (attempt == POLITE_ATTEMPTS && mode == AccessExclusiveLock)
			ask_readers_to_yield(database,
								 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LOCK_ATTEMPTS));
		CHECK_FOR_INTERRUPTS();
		pg_usleep(1000);
	}
	if (attempt >= POLITE_ATTEMPTS)
		ask_readers_to_yield(database, 0);
	return locked;
}

static bool
try_to_lock_for_truncation(DurableDatabase *database, Relation table)
{
	if (!dumps_try_to_exclude())
		return false;
	if (try_to_lock(database, RelationGetRelid(table), AccessExclusiveLock))
		return true;
	dumps_admit();
	return false;
}

/*
 * Tells whether a row is still needed.  Only notifications that were sent before a change had
 * ended can depend on it, so its row is given that bound when it is first moved.
 */
static bool
is_needed(const Census *census, LogRow *row)
{
	const Member *member;

	if (row->kind == ROW_MESSAGES)
		return census_recipients(census, NULL, row) != NIL;

	/* The row of a gap on one channel has such a bound from the start. */
	if ((row->kind != ROW_CHANGE && (row->kind != ROW_GAP || row->since == 0)) ||
		(member = census_find(census, row->subscription)) == NULL)
		return false;
	if (row->since == 0)
		row->since = census->next_position;
	return !member->is_empty && member->floor < row->since;
}

/*
 * Adds up the rows that are still needed, until they exceed "limit", and copies them to
 * "target" if there is one.
 */
static uint64
sift(const Census *census, Relation table, Relation target, uint64 limit)
{
	SysScanDesc scan = systable_beginscan(table, InvalidOid, false, SnapshotSelf, 0, NULL);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify log row", ALLOCSET_DEFAULT_SIZES);
	uint64 size = 0;
	HeapTuple tuple;

	while (size <= limit && (tuple = systable_getnext(scan)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		LogRow row;

		CHECK_FOR_INTERRUPTS();
		log_row_from_tuple(table, tuple, &row);
		if (is_needed(census, &row))
		{
			size += log_row_size(&row);
			if (target != NULL)
				log_insert(target, &row);
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	systable_endscan(scan);
	MemoryContextDelete(context);
	return size;
}

/* Truncates a table as the command does, but fires no trigger and tells no subscriber. */
static void
truncate_log(Relation table)
{
	Relation toast = table_open(table->rd_rel->reltoastrelid, AccessExclusiveLock);

	CheckTableNotInUse(table, "TRUNCATE");
	relation_set_new_storage(table);
	relation_set_new_storage(toast);
	table_close(toast, NoLock);
	reindex_with_toast(RelationGetRelid(table));
	pgstat_count_truncate(table);
	CommandCounterIncrement();
}

/*
 * Empties the old log, if no more than "limit" bytes of it are still needed.  Many rows are
 * moved before the exclusive lock is taken, so that readers can go on meanwhile.
 */
static ReclaimResult
empty_log(DurableDatabase *database, Relation old, Relation current, uint64 limit, bool may_sleep)
{
	Census *census = census_take(database);
	uint64 needed = sift(census, old, NULL, limit);

	test_step("durable-sifted");
	if (needed > limit)
		return RECLAIM_DONE;
	if (!try_to_lock_for_truncation(database, old))
		return RECLAIM_BLOCKED;
	if (may_sleep && needed > MIN_RECLAIM_SIZE)
	{
		UnlockRelationOid(RelationGetRelid(old), AccessExclusiveLock);
		dumps_admit();
		sift(census, old, current, LAST_POSITION);
		test_step("durable-copied");
		for (int round = 0; !try_to_lock_for_truncation(database, old); round++)
		{
			if (round == PATIENT_ROUNDS)
				return RECLAIM_UNDO;
			CHECK_FOR_INTERRUPTS();
			pg_usleep(PATIENT_PAUSE_MS * 1000L);
		}
	}
	else if (needed > 0)
		sift(census, old, current, LAST_POSITION);

	census_write(census, current);
	test_step("durable-moved");
	truncate_log(old);
	log_insert_header(old, census->next_position);
	return RECLAIM_AGAIN;
}

/* Returns a lower bound of what the logs must keep: the largest backlog. */
static uint64
largest_backlog(const DurableDatabase *database)
{
	uint64 largest = 0;

	Assert(LWLockHeldByMe(durable_lock(MyDatabaseId)));
	for (int i = 0; i < database->count; i++)
		largest = Max(largest, database->subscriptions[i]->pending.bytes);
	return largest;
}

/* Empties the old log, or makes the logs change places if it is empty already. */
static ReclaimResult
step_with_tables(DurableDatabase *database, int old_log, Relation old, Relation current,
				 bool may_sleep)
{
	uint64 old_size = log_size(old);
	uint64 size = old_size + log_size(current);
	ReclaimResult result = RECLAIM_DONE;
	uint64 largest;
	uint64 churn;
	bool was_idle;

	/* What is acknowledged from here on counts towards the next attempt. */
	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	largest = largest_backlog(database);
	churn = database->churn;
	was_idle = database->pending == 0;
	LWLockRelease(durable_lock(MyDatabaseId));

	if (size >= MIN_RECLAIM_SIZE / 2 && largest <= size / MOVE_DIVISOR)
		result = old_size <= BLCKSZ
					 ? RECLAIM_AGAIN
					 : empty_log(database, old, current, size / MOVE_DIVISOR, may_sleep);

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if (result == RECLAIM_AGAIN && old_size <= BLCKSZ)
		database->current_log = old_log;
	if (result == RECLAIM_DONE)
	{
		/* If nothing was pending, what is left is too little to try again for. */
		database->size = was_idle ? 0 : size;
		database->churn -= Min(churn, database->churn);
		database->max_churn = size / (4 * MOVE_DIVISOR);
	}
	LWLockRelease(durable_lock(MyDatabaseId));
	return result;
}

/*
 * Does one transaction's worth of reclaiming.  The lock on the old log keeps writers out of
 * it, and shows that all who have written to it have told shared memory how they ended.
 */
ReclaimResult
reclaim_step(DurableDatabase *database, bool may_sleep)
{
	int old_log = 1 - database->current_log;
	Oid old_oid = stored_table_oid(TABLE_LOG_0 + old_log);
	Oid current_oid = stored_table_oid(TABLE_LOG_0 + 1 - old_log);
	ReclaimResult result = RECLAIM_BLOCKED;
	Relation old;

	if (!dumps_try_to_exclude())
		return RECLAIM_BLOCKED;
	dumps_admit();
	if (!try_to_lock(database, old_oid, AccessShareLock))
		return RECLAIM_BLOCKED;
	old = stored_table_open(TABLE_LOG_0 + old_log, NoLock);

	/* What this transaction itself has written there is not in shared memory yet. */
	if (!CheckRelationLockedByMe(old, RowExclusiveLock, true) &&
		try_to_lock(database, current_oid, RowExclusiveLock) &&
		try_to_lock(database, old_oid, ShareRowExclusiveLock))
	{
		Relation current = stored_table_open(TABLE_LOG_0 + 1 - old_log, NoLock);

		PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
		result = step_with_tables(database, old_log, old, current, may_sleep);
		PopActiveSnapshot();
		table_close(current, NoLock);
	}
	table_close(old, NoLock);
	return result;
}
