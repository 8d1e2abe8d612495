/*
 * config_tables.c
 *	  Makes pg_dump copy the extension's tables, from their first use on.
 *
 * The script does not register them.  A dump of the extension's schema alone copies such tables
 * but does not create the extension, so it could not be restored as it is, even if they are empty.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/config_tables.h"

/* The server locks an extension as sub-object 0.  This one is for those who add a table. */
#define ADDERS_LOCK 1

/* Returns a copy of the extension's row in pg_extension, or NULL. */
static HeapTuple
copy_extension_row(Relation catalog, Snapshot snapshot)
{
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("fastnotify"));
	scan = systable_beginscan(catalog, ExtensionNameIndexId, true, snapshot, 1, &key);
	tuple = heap_copytuple(systable_getnext(scan));
	systable_endscan(scan);
	return tuple;
}

/* Returns the extension's OID, or an invalid one, and sets its schema. */
Oid
extension_find(Oid *schema)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	HeapTuple tuple = copy_extension_row(catalog, NULL);

	table_close(catalog, AccessShareLock);
	if (tuple == NULL)
		return InvalidOid;
	*schema = ((Form_pg_extension) GETSTRUCT(tuple))->extnamespace;
	return ((Form_pg_extension) GETSTRUCT(tuple))->oid;
}

/*
 * Returns the OID of one of the extension's tables, or an invalid one.  Until the extension is
 * updated, anybody could create a table of that name, so it must be a member.
 */
Oid
extension_table(Oid extension, Oid schema, const char *name)
{
	Oid table = get_relname_relid(name, schema);

	return OidIsValid(table) && getExtensionOfObject(RelationRelationId, table) == extension
			   ? table
			   : InvalidOid;
}

static bool
has_oid(Datum array, Oid oid)
{
	ArrayIterator iterator = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	NullableDatum element;

	while (array_iterate(iterator, &element.value, &element.isnull))
		if (!element.isnull && DatumGetObjectId(element.value) == oid)
			return true;
	return false;
}

/* Appends to an array, which may be null. */
static Datum
with_element(Datum array, bool is_null, Datum element, Oid type)
{
	ArrayBuildState *state = initArrayResult(type, CurrentMemoryContext, false);
	NullableDatum old;

	if (!is_null)
	{
		ArrayIterator iterator = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);

		while (array_iterate(iterator, &old.value, &old.isnull))
			accumArrayResult(state, old.value, old.isnull, type, CurrentMemoryContext);
	}
	accumArrayResult(state, element, false, type, CurrentMemoryContext);
	return makeMdArrayResult(state, 1, &state->nelems, &(int){1}, CurrentMemoryContext, false);
}

/* Returns the extension's latest row, or NULL if that names the table already. */
static HeapTuple
row_without(Relation catalog, Oid table)
{
	HeapTuple tuple = copy_extension_row(catalog, SnapshotSelf);
	NullableDatum tables;

	if (tuple == NULL)
		elog(ERROR, "could not find tuple for extension \"%s\"", "fastnotify");
	tables.value =
		heap_getattr(tuple, Anum_pg_extension_extconfig, RelationGetDescr(catalog), &tables.isnull);
	return !tables.isnull && has_oid(tables.value, table) ? NULL : tuple;
}

static void
add_to_row(Relation catalog, HeapTuple tuple, Oid table, const char *filter)
{
	const int tables = Anum_pg_extension_extconfig - 1;
	const int filters = Anum_pg_extension_extcondition - 1;
	Datum values[Natts_pg_extension];
	bool nulls[Natts_pg_extension];

	heap_deform_tuple(tuple, RelationGetDescr(catalog), values, nulls);
	values[tables] = with_element(values[tables], nulls[tables], ObjectIdGetDatum(table), OIDOID);
	values[filters] =
		with_element(values[filters], nulls[filters], CStringGetTextDatum(filter), TEXTOID);
	nulls[tables] = nulls[filters] = false;

	PushActiveSnapshot(GetCatalogSnapshot(ExtensionRelationId));
	CatalogTupleUpdate(catalog, &tuple->t_self,
					   heap_form_tuple(RelationGetDescr(catalog), values, nulls));
	PopActiveSnapshot();
}

/*
 * Does for a table what pg_extension_config_dump() does in a script, unless that has been done.
 * Those who have to do it take turns, each until the end of its transaction.
 */
void
config_table_add(Oid table, const char *filter)
{
	Relation catalog = table_open(ExtensionRelationId, RowExclusiveLock);
	HeapTuple tuple = row_without(catalog, table);

	if (tuple != NULL)
	{
		LockDatabaseObject(ExtensionRelationId, ((Form_pg_extension) GETSTRUCT(tuple))->oid,
						   ADDERS_LOCK, ExclusiveLock);
		tuple = row_without(catalog, table);
	}
	if (tuple != NULL)
		add_to_row(catalog, tuple, table, filter);
	table_close(catalog, RowExclusiveLock);
}
