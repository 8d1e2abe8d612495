/*
 * lookup.c
 *	  Finds and opens the extension's tables.
 *
 * They are found among the extension's members, in whichever schema they are, so this also serves
 * a database that has not been updated to 1.2.  Whether they should exist follows from the
 * extension's version alone.  Taking a missing table for "nothing is stored" would open protected
 * channels, and lose durable notifications.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "tables/lookup.h"

/* What the catalogs said, all with one snapshot.  A DROP EXTENSION thus never looks like damage. */
typedef struct Installation
{
	Oid extension;
	Oid schema;
	bool has_tables; /* should it, by its version? */
	bool has_data_schema;
	int nfound;
	Oid tables[NUM_TABLES];

	/* Filled in as each table is first opened. */
	Oid indexes[NUM_TABLES][MAX_INDEXES];
} Installation;

static Installation installation;

static uint64 invalidations = 1;
static uint64 looked_up_at; /* the value of "invalidations" for which "installation" holds */
static bool is_looking_up;

/* Tables whose names show that they are not ours, each in the place that its OID gives. */
static Oid others[64];

/* A change of an index is announced for its table too. */
static void
on_relation_change(Datum arg, Oid relid)
{
	bool matters = is_looking_up || !OidIsValid(relid) || installation.nfound < NUM_TABLES;

	for (int i = 0; i < NUM_TABLES; i++)
		matters |= relid == installation.tables[i];
	invalidations += matters;
	if (OidIsValid(relid))
		others[relid % lengthof(others)] = InvalidOid;
	else
		memset(others, 0, sizeof(others));
}

static void
follow_changes(void)
{
	static bool callback_set;

	if (!callback_set)
		CacheRegisterRelcacheCallback(on_relation_change, 0);
	callback_set = true;
}

/* Returns a copy of the one row of a catalog that has this key, or NULL. */
static HeapTuple
copy_row(Relation catalog, Oid index, Snapshot snapshot, ScanKey key)
{
	SysScanDesc scan = systable_beginscan(catalog, index, true, snapshot, 1, key);
	HeapTuple tuple = heap_copytuple(systable_getnext(scan));

	systable_endscan(scan);
	return tuple;
}

/* Returns a copy of the extension's row in pg_extension, or NULL. */
HeapTuple
copy_extension_row(Relation catalog, Snapshot snapshot)
{
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("fastnotify"));
	return copy_row(catalog, ExtensionNameIndexId, snapshot, &key);
}

static void
read_extension(Installation *found, Snapshot snapshot)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	HeapTuple tuple = copy_extension_row(catalog, snapshot);

	if (tuple != NULL)
	{
		bool isnull;
		const char *version = TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(catalog), &isnull));

		found->extension = ((Form_pg_extension) GETSTRUCT(tuple))->oid;
		found->schema = ((Form_pg_extension) GETSTRUCT(tuple))->extnamespace;
		found->has_tables = strcmp(version, "1.0") != 0;
		found->has_data_schema = found->has_tables && strcmp(version, "1.1") != 0;
	}
	table_close(catalog, AccessShareLock);
}

static void
read_member(Installation *found, Snapshot snapshot, Oid relid)
{
	Relation catalog = table_open(RelationRelationId, AccessShareLock);
	ScanKeyData key;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	tuple = copy_row(catalog, ClassOidIndexId, snapshot, &key);
	if (tuple != NULL && ((Form_pg_class) GETSTRUCT(tuple))->relkind == RELKIND_RELATION)
	{
		StoredTable which =
			stored_table_named(NameStr(((Form_pg_class) GETSTRUCT(tuple))->relname));

		if (which != NO_TABLE && !OidIsValid(found->tables[which]))
		{
			found->tables[which] = relid;
			found->nfound++;
		}
	}
	table_close(catalog, AccessShareLock);
}

static void
read_members(Installation *found, Snapshot snapshot)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(ExtensionRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(found->extension));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, snapshot, 2, keys);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(tuple);

		if (dependency->classid == RelationRelationId &&
			dependency->deptype == DEPENDENCY_EXTENSION)
			read_member(found, snapshot, dependency->objid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

static void
look_up(void)
{
	uint64 started_at = invalidations;
	Installation found = {0};
	Snapshot snapshot;

	follow_changes();
	is_looking_up = true;

	InvalidateCatalogSnapshot();
	snapshot = RegisterSnapshot(GetCatalogSnapshot(RelationRelationId));
	read_extension(&found, snapshot);
	if (found.has_tables)
		read_members(&found, snapshot);
	UnregisterSnapshot(snapshot);

	installation = found;
	looked_up_at = started_at;
	is_looking_up = false;
}

/* An invalidation during the lookup leaves the answer good for this call, but not for the next. */
static inline Installation *
current_installation(void)
{
	if (unlikely(looked_up_at != invalidations))
		look_up();
	return &installation;
}

/* Discards what is known, after a change that sends no invalidation, such as one of the members. */
void
stored_tables_forget(void)
{
	invalidations++;
}

Oid
extension_oid(void)
{
	return current_installation()->extension;
}

Oid
extension_schema(void)
{
	return current_installation()->schema;
}

/*
 * Returns how many bytes a channel or prefix may have.  Long names come with the extension's update.
 * Until then the library of 1.1 may come back, and it would cut short those that it found stored.
 */
int
channel_length_limit(void)
{
	return current_installation()->has_data_schema ? MAX_CHANNEL_LENGTH : MAX_SHORT_NAME;
}

/* Tells whether the tables are still those of version 1.1, whose library may come back. */
bool
extension_is_1_1(void)
{
	return current_installation()->has_tables && !installation.has_data_schema;
}

/* Returns a table's OID, which is invalid if it is missing for whatever reason. */
Oid
stored_table_find(StoredTable which)
{
	return current_installation()->tables[which];
}

/*
 * Tells which of the tables a relation is, if any.  For most others, the name is enough.  While one
 * is missing from the extension, any of its name is taken for it.
 */
pg_attribute_hot StoredTable
stored_table_of(Oid relid)
{
	HeapTuple tuple;
	StoredTable which;

	/* This runs for each table of each statement. */
	if (likely(others[relid % lengthof(others)] == relid))
		return NO_TABLE;
	follow_changes();
	if (!HeapTupleIsValid(tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid))))
		return NO_TABLE;
	which = stored_table_named(NameStr(((Form_pg_class) GETSTRUCT(tuple))->relname));
	ReleaseSysCache(tuple);
	if (which == NO_TABLE)
		others[relid % lengthof(others)] = relid;
	if (which == NO_TABLE || !current_installation()->has_tables)
		return NO_TABLE;
	return installation.tables[which] == relid || !OidIsValid(installation.tables[which])
			   ? which
			   : NO_TABLE;
}

Oid
stored_table_oid(StoredTable which)
{
	const Installation *current = current_installation();

	if (likely(current->nfound == NUM_TABLES) || !current->has_tables)
		return current->tables[which];

	/* Our script and pg_upgrade record the version before they make the tables. */
	if (IsBinaryUpgrade || (creating_extension && CurrentExtensionObject == current->extension))
		return InvalidOid;
	if (!OidIsValid(current->tables[which]))
		report_damage(which, "It has been renamed, or taken out of the extension.");
	return current->tables[which];
}

Oid
stored_table_lock(StoredTable which, LOCKMODE mode)
{
	Oid relid;

	/* The extension can be dropped, and created again, while we wait for the lock. */
	while (OidIsValid(relid = stored_table_oid(which)) && mode != NoLock)
	{
		LockRelationOid(relid, mode);
		if (relid == stored_table_oid(which))
			break;
		UnlockRelationOid(relid, mode);
	}
	return relid;
}

/* Returns an index of a table that is locked, once the table is known to be usable. */
static Oid
checked_index(StoredTable which, Relation table, StoredIndex index)
{
	Oid *known = current_installation()->indexes[which];
	uint64 started_at = invalidations;
	Oid indexes[MAX_INDEXES];

	if (likely(OidIsValid(known[INDEX_MAIN])))
		return known[index];
	shape_check_usable(which, table, indexes);
	if (invalidations == started_at)
		memcpy(known, indexes, sizeof(indexes));
	return indexes[index];
}

Relation
stored_table_try_open(StoredTable which, LOCKMODE mode)
{
	Oid relid = stored_table_lock(which, mode);
	Relation table;

	if (!OidIsValid(relid))
		return NULL;
	table = table_open(relid, NoLock);
	(void) checked_index(which, table, INDEX_MAIN);
	return table;
}

Relation
stored_table_open(StoredTable which, LOCKMODE mode)
{
	Relation table = stored_table_try_open(which, mode);

	if (table == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("extension \"%s\" has no table \"%s\" in this database",
							   "fastnotify", stored_table_name(which))));
	return table;
}

/* Returns the OID of an index of one of the tables, which is open. */
Oid
stored_index_oid(Relation table, StoredIndex index)
{
	return checked_index(stored_table_named(RelationGetRelationName(table)), table, index);
}

/* Raises an error unless a table is as the scripts have made it, or need not exist. */
void
stored_table_require_unaltered(StoredTable which)
{
	Relation table = stored_table_try_open(which, AccessShareLock);

	if (table == NULL)
		return;
	shape_check_unaltered(which, table, extension_oid(),
						  current_installation()->has_data_schema
							  ? get_namespace_oid(DATA_SCHEMA, true)
							  : extension_schema());
	table_close(table, AccessShareLock);
}
