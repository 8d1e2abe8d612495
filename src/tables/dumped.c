/*
 * dumped.c
 *	  Makes pg_dump copy the extension's tables, from their first use on.
 *
 * The script does not register them, because a dump then needs the right to read them.  Until a
 * database has had a durable subscription, any role can thus dump its own tables there.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "tables/dumped.h"
#include "tables/lookup.h"

/* The server locks an extension as sub-object 0.  This one is for those who add a table. */
#define ADDERS_LOCK 1

/*
 * The rows of a log that are dumped; see RowKind.  A dump from a server that is running without
 * the library lacks the headers, which is a gap.  So does one that has DUMP_HAS_GAP set.
 */
#define LOG_FILTER                                                                                 \
	"WHERE kind <> 'n' AND (kind <> 'h' OR EXISTS (SELECT FROM pg_catalog.pg_settings "            \
	"WHERE name = 'fastnotify.max_durable_backlog') AND "                                          \
	"pg_catalog.current_setting('" DUMP_HAS_GAP "', true) IS NULL)"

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
static void
include_in_dumps(StoredTable which, const char *filter)
{
	Oid table = stored_table_oid(which);
	Relation catalog = table_open(ExtensionRelationId, RowExclusiveLock);
	HeapTuple tuple = row_without(catalog, table);

	if (tuple != NULL)
	{
		LockDatabaseObject(ExtensionRelationId, ((Form_pg_extension) GETSTRUCT(tuple))->oid,
						   ADDERS_LOCK, ExclusiveLock);
		tuple = row_without(catalog, table);
	}
	if (tuple != NULL)
	{
		add_to_row(catalog, tuple, table, filter);
		CommandCounterIncrement();
	}
	table_close(catalog, RowExclusiveLock);
}

void
include_rules_in_dumps(void)
{
	include_in_dumps(TABLE_RULES, "");
}

void
include_subscriptions_in_dumps(void)
{
	for (int i = 0; i < NUM_DURABLE_TABLES; i++)
		include_in_dumps(i, i == TABLE_LOG_0 || i == TABLE_LOG_1 ? LOG_FILTER : "");
}
