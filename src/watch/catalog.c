/*
 * catalog.c
 *	  Looks into the server's catalogs.  Nothing here locks a table unless it is given a lock mode.
 */
#include "postgres.h"

#include "catalog/pg_namespace.h"
#include "utils/fmgroids.h"

#include "watch/internal.h"

/* Returns copies of the tuples that have one OID in a column and, unless invalid, one in the next. */
static List *
catalog_tuples(Oid classid, Oid index, Snapshot snapshot, AttrNumber column, Oid first, Oid second)
{
	Relation catalog = table_open(classid, AccessShareLock);
	List *tuples = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(first));
	ScanKeyInit(&keys[1], column + 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(second));
	scan = systable_beginscan(catalog, index, true, snapshot, OidIsValid(second) ? 2 : 1, keys);
	while ((tuple = systable_getnext(scan)) != NULL)
		tuples = lappend(tuples, heap_copytuple(tuple));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tuples;
}

/* Returns a copy of an object's row, even if this command has just made it, or NULL. */
void *
newest_catalog_row(Oid classid, Oid objectid)
{
	List *tuples = catalog_tuples(classid, get_object_oid_index(classid), SnapshotSelf,
								  get_object_attnum_oid(classid), objectid, InvalidOid);

	return tuples != NIL ? GETSTRUCT((HeapTuple) linitial(tuples)) : NULL;
}

/* Returns the rows of pg_depend that refer to an object. */
List *
dependents_of(Oid classid, Oid objectid)
{
	List *rows = NIL;

	if (OidIsValid(objectid))
		foreach_ptr(HeapTupleData, tuple,
					catalog_tuples(DependRelationId, DependReferenceIndexId, NULL,
								   Anum_pg_depend_refclassid, classid, objectid))
			rows = lappend(rows, GETSTRUCT(tuple));
	return rows;
}

/* Returns the OID of the triggers' function, which is invalid if this database lacks it. */
Oid
watch_trigger_function(void)
{
	return GetSysCacheOid3(
		PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("fastnotify_watch_trigger"),
		PointerGetDatum(buildoidvector(NULL, 0)), ObjectIdGetDatum(PG_CATALOG_NAMESPACE));
}

/* Returns the tuples of a table's row triggers with that function, or else of those for TRUNCATE. */
List *
our_triggers(Oid table, bool for_rows)
{
	List *tuples = NIL;

	foreach_ptr(HeapTupleData, tuple,
				catalog_tuples(TriggerRelationId, TriggerRelidNameIndexId, NULL,
							   Anum_pg_trigger_tgrelid, table, InvalidOid))
	{
		Form_pg_trigger row = (Form_pg_trigger) GETSTRUCT(tuple);

		if (row->tgfoid == watch_trigger_function() && !TRIGGER_FOR_ROW(row->tgtype) != for_rows)
			tuples = lappend(tuples, tuple);
	}
	return tuples;
}

/* Tells whether a relation exists and is a table. */
bool
can_be_watched(Oid relation)
{
	char kind = get_rel_relkind(relation);

	return kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE;
}

/* Locks and returns the partitions at all levels, after the table itself. */
List *
table_and_partitions(Oid table, LOCKMODE lockmode)
{
	if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(table);
	return find_all_inheritors(table, lockmode, NULL);
}

/* Returns a copy of the row that a cache has for an OID, or NULL. */
void *
cached_row(SysCacheId cache, Oid oid)
{
	HeapTuple tuple = SearchSysCacheCopy1(cache, ObjectIdGetDatum(oid));

	return tuple != NULL ? GETSTRUCT(tuple) : NULL;
}

void
require_table_owner(Oid table)
{
	Form_pg_class row = cached_row(RELOID, table);

	if (row == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation with OID %u does not exist", table)));
	if (!has_privs_of_role(GetUserId(), row->relowner))
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(row->relkind),
					   NameStr(row->relname));
}
