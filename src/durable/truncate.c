/*
 * truncate.c
 *	  Locks a log against all others, and truncates it, without ever waiting in a queue.
 *
 * Whoever waits for an exclusive lock, or waits while holding one, stops all readers.  So we only
 * try, and have all that the truncation needs before it begins: the table, its TOAST table, their
 * indexes, and the rows of pg_class for each of those.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/storage.h"
#include "commands/tablecmds.h"
#include "pgstat.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "durable/dumps.h"
#include "durable/truncate.h"

/* The table's lock is tried once a millisecond, for so long.  Readers give way after a while. */
#define LOCK_MILLISECONDS 20
#define POLITE_ATTEMPTS 5

static void
ask_readers_to_yield(DurableDatabase *database, TimestampTz until)
{
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	database->readers_yield_until = until;
	LWLockRelease(durable_lock(MyDatabaseId));
}

static bool
try_to_lock_table(DurableDatabase *database, Oid relid)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LOCK_MILLISECONDS);
	bool locked;
	int attempt = 0;

	while (!(locked = ConditionalLockRelationOid(relid, AccessExclusiveLock)) &&
		   GetCurrentTimestamp() < deadline)
	{
		if (++attempt == POLITE_ATTEMPTS)
			ask_readers_to_yield(database, deadline);
		CHECK_FOR_INTERRUPTS();
		pg_usleep(1000);
	}
	if (attempt >= POLITE_ATTEMPTS)
		ask_readers_to_yield(database, 0);
	return locked;
}

/*
 * Tells whether we can update a relation's row in pg_class at once.  We cannot if an open
 * transaction has updated it, or one whose commit has not reached our cache yet.
 */
static bool
class_row_is_free(Oid relid)
{
	Relation catalog = table_open(RelationRelationId, AccessShareLock);
	HeapTuple cached = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));
	bool is_free = false;
	SnapshotData dirty;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	InitDirtySnapshot(dirty);
	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, ClassOidIndexId, true, &dirty, 1, &key);
	while (cached != NULL && (tuple = systable_getnext(scan)) != NULL)
		if (ItemPointerEquals(&tuple->t_self, &cached->t_self))
			is_free = !TransactionIdIsValid(dirty.xmax);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return is_free;
}

/* Locks a relation and, if it is a table, all that belongs to it.  Adds them to "locked". */
static bool
try_to_lock_with_parts(Oid relid, List **locked)
{
	Relation relation;
	List *parts;
	ListCell *cell;

	if (!ConditionalLockRelationOid(relid, AccessExclusiveLock))
		return false;
	*locked = lappend_oid(*locked, relid);
	if (!class_row_is_free(relid))
		return false;
	relation = relation_open(relid, NoLock);
	parts = relation->rd_index == NULL ? RelationGetIndexList(relation) : NIL;
	if (OidIsValid(relation->rd_rel->reltoastrelid))
		parts = lappend_oid(parts, relation->rd_rel->reltoastrelid);
	relation_close(relation, NoLock);
	foreach(cell, parts)
		if (!try_to_lock_with_parts(lfirst_oid(cell), locked))
			return false;
	return true;
}

/* Tells whether this transaction, if it writes, will wait for a standby with its locks held. */
bool
commit_would_wait_for_standby(void)
{
	return SyncRepRequested() && SyncRepStandbyNames != NULL && SyncRepStandbyNames[0] != '\0';
}

/*
 * Takes all the locks that a truncation needs, or none.  It takes none if readers would then have to
 * wait for a synchronous standby with us.
 */
bool
truncate_try_to_lock(DurableDatabase *database, Relation table)
{
	Oid relid = RelationGetRelid(table);
	List *locked = NIL;
	ListCell *cell;

	/* Readers need not give way while a GRANT is open.  Under the locks, we look again. */
	if (commit_would_wait_for_standby() || !class_row_is_free(relid) || !dumps_try_to_exclude())
		return false;
	if (try_to_lock_table(database, relid))
	{
		locked = list_make1_oid(relid);
		if (try_to_lock_with_parts(relid, &locked))
			return true;
	}
	foreach(cell, locked)
		UnlockRelationOid(lfirst_oid(cell), AccessExclusiveLock);
	dumps_admit();
	return false;
}

static bool
any_row(ItemPointer row, void *arg)
{
	return true;
}

/*
 * Cuts off all rows of a table and of its TOAST table.  Unlike truncate_log(), this needs no space
 * and frees it at once, but a rollback does not undo it.  No index ever points to a missing row.
 */
void
truncate_in_place(Relation table)
{
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), NoLock);
		IndexVacuumInfo vacuum = index_vacuum_info(table, index);

		(void) index_bulk_delete(&vacuum, NULL, any_row, NULL);
		index_close(index, NoLock);
	}
	RelationTruncate(table, 0);
	if (OidIsValid(table->rd_rel->reltoastrelid))
	{
		Relation toast = table_open(table->rd_rel->reltoastrelid, NoLock);

		truncate_in_place(toast);
		table_close(toast, NoLock);
	}
}

/* Truncates a table as the command does, but fires no trigger and tells no subscriber. */
void
truncate_log(Relation table)
{
	Relation toast = table_open(table->rd_rel->reltoastrelid, NoLock);

	CheckTableNotInUse(table, "TRUNCATE");
	relation_set_new_storage(table);
	relation_set_new_storage(toast);
	table_close(toast, NoLock);
	reindex_with_toast(RelationGetRelid(table));
	pgstat_count_truncate(table);
	CommandCounterIncrement();
}
