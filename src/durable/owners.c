/*
 * owners.c
 *	  Keeps the owner of a durable subscription from being dropped.
 *
 * DROP ROLE can run in any database, and without the library.  So each subscription has a
 * row in pg_shdepend, as if its owner had a privilege on the column "owner".  The rows of
 * one role are all alike.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_shdepend.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "durable/catalog.h"
#include "durable/owners.h"

/* The number of the column "owner". */
#define OWNER_COLUMN 5

/* Makes those who count or remove rows take turns. */
static void
lock_dependencies(void)
{
	LockDatabaseObject(RelationRelationId, stored_table_oid(TABLE_SUBSCRIPTIONS), OWNER_COLUMN,
					   ExclusiveLock);
}

static void
unlock_dependencies(void)
{
	UnlockDatabaseObject(RelationRelationId, stored_table_oid(TABLE_SUBSCRIPTIONS), OWNER_COLUMN,
						 ExclusiveLock);
}

/* Adds a dependency, and locks the role.  One that no longer exists gets none. */
void
owner_dependency_add(Oid role)
{
	Oid *roles = palloc(sizeof(Oid));

	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role)))
		return;
	*roles = role;
	updateAclDependencies(RelationRelationId, stored_table_oid(TABLE_SUBSCRIPTIONS), OWNER_COLUMN,
						  InvalidOid, 0, NULL, 1, roles);
	CommandCounterIncrement();
}

static SysScanDesc
scan_dependencies(Relation catalog, Snapshot snapshot)
{
	Oid values[] = {MyDatabaseId, RelationRelationId, stored_table_oid(TABLE_SUBSCRIPTIONS)};
	ScanKeyData keys[4];

	ScanKeyInit(&keys[0], Anum_pg_shdepend_dbid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(values[0]));
	ScanKeyInit(&keys[1], Anum_pg_shdepend_classid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(values[1]));
	ScanKeyInit(&keys[2], Anum_pg_shdepend_objid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(values[2]));
	ScanKeyInit(&keys[3], Anum_pg_shdepend_objsubid, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(OWNER_COLUMN));
	return systable_beginscan(catalog, SharedDependDependerIndexId, true, snapshot, 4, keys);
}

/* Removes one dependency that no other transaction is adding or removing. */
void
owner_dependency_remove(Oid role)
{
	Relation catalog = table_open(SharedDependRelationId, RowExclusiveLock);
	SnapshotData dirty;
	SysScanDesc scan;
	HeapTuple tuple;

	InitDirtySnapshot(dirty);
	lock_dependencies();
	scan = scan_dependencies(catalog, &dirty);
	while ((tuple = systable_getnext(scan)) != NULL)
		if (((Form_pg_shdepend) GETSTRUCT(tuple))->refobjid == role &&
			!TransactionIdIsValid(dirty.xmin) && !TransactionIdIsValid(dirty.xmax))
		{
			simple_heap_delete(catalog, &tuple->t_self);
			break;
		}
	systable_endscan(scan);
	unlock_dependencies();
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/*
 * Adds the dependencies that are missing, as all are after pg_upgrade.  It waits for
 * transactions that create or drop subscriptions only if it finds something to do.
 */
void
owners_repair(void)
{
	for (int pass = 0; pass < 2; pass++)
	{
		Relation catalog = table_open(SharedDependRelationId, AccessShareLock);
		List *missing = NIL;
		SysScanDesc scan;
		HeapTuple tuple;
		ListCell *cell;

		foreach(cell, definitions_list())
		{
			Oid owner = ((const Definition *) lfirst(cell))->owner;

			if (!IsPinnedObject(AuthIdRelationId, owner) &&
				SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(owner)))
				missing = lappend_oid(missing, owner);
		}
		if (missing != NIL)
		{
			scan = scan_dependencies(catalog, SnapshotSelf);
			while ((tuple = systable_getnext(scan)) != NULL)
				missing = list_delete_oid(missing, ((Form_pg_shdepend) GETSTRUCT(tuple))->refobjid);
			systable_endscan(scan);
		}
		table_close(catalog, AccessShareLock);

		if (missing == NIL)
			return;
		if (pass == 0)
			LockRelationOid(stored_table_oid(TABLE_SUBSCRIPTIONS), ShareRowExclusiveLock);
		else
			foreach(cell, missing)
				owner_dependency_add(lfirst_oid(cell));
	}
}
