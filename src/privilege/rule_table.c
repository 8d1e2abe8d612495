/*
 * rule_table.c
 *	  Reads the table that holds a database's rules.
 *
 * It is an ordinary table, so transactions, standbys and dumps carry it, and it is read
 * as a catalog is: with the latest snapshot, whatever the transaction's isolation level.
 *
 * Whoever writes it invalidates the database's row of pg_database.  Unlike the table's
 * own invalidation, that one can be recognized without knowing the table's OID: by a
 * backend that has seen no such table yet, and by a standby's startup process.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/pg_database.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/config_tables.h"
#include "base/installed.h"
#include "privilege/rule_table.h"

#define RULE_INDEX_NAME "fastnotify_rule_index"

typedef enum RuleColumn
{
	COLUMN_CHANNEL,
	COLUMN_IS_PREFIX,
	COLUMN_PRIVILEGE,
	COLUMN_GRANTEE,
	NUM_COLUMNS
} RuleColumn;

static uint64 version = 1;
static Oid table_oid;		 /* as last looked up */
static uint32 database_hash; /* in the cache of pg_database; zero until the first lookup */

/* Returns PRIVILEGE_NONE for a name that is not known. */
Privilege
privilege_from_name(Span name)
{
	if (spans_equal(name, cstring_span(privilege_name(PRIVILEGE_LISTEN))))
		return PRIVILEGE_LISTEN;
	if (spans_equal(name, cstring_span(privilege_name(PRIVILEGE_NOTIFY))))
		return PRIVILEGE_NOTIFY;
	return PRIVILEGE_NONE;
}

const char *
privilege_name(Privilege privilege)
{
	Assert(privilege == PRIVILEGE_LISTEN || privilege == PRIVILEGE_NOTIFY);
	return privilege == PRIVILEGE_LISTEN ? "listen" : "notify";
}

/*
 * Returns the table's OID, which is invalid if the extension is missing or has not been
 * updated.
 */
static Oid
find_table(void)
{
	Oid schema;
	Oid extension = extension_is_installed() ? extension_find(&schema) : InvalidOid;

	return OidIsValid(extension) ? extension_table(extension, schema, RULE_TABLE_NAME) : InvalidOid;
}

static bool
has_our_columns(TupleDesc columns)
{
	return columns->natts == NUM_COLUMNS &&
		   TupleDescAttr(columns, COLUMN_CHANNEL)->atttypid == TEXTOID &&
		   TupleDescAttr(columns, COLUMN_IS_PREFIX)->atttypid == BOOLOID &&
		   TupleDescAttr(columns, COLUMN_PRIVILEGE)->atttypid == TEXTOID &&
		   TupleDescAttr(columns, COLUMN_GRANTEE)->attlen == sizeof(Oid);
}

/* Opens the table for reading.  Returns NULL if this database has none. */
Relation
rule_table_open(void)
{
	Relation table = NULL;

	database_hash = GetSysCacheHashValue1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));

	/* The extension can be dropped, and created again, while we wait for the lock. */
	while (table == NULL && OidIsValid(table_oid = find_table()))
		table = try_table_open(table_oid, AccessShareLock);

	if (table != NULL && !has_our_columns(RelationGetDescr(table)))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("table \"%s\" has been altered", RULE_TABLE_NAME)));
	return table;
}

void
rule_table_close(Relation table)
{
	table_close(table, AccessShareLock);
}

static Span
text_span(Datum value)
{
	text *string = DatumGetTextPP(value);

	return (Span){VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string)};
}

/* Returns false for a row that can match no channel. */
static bool
read_row(Relation table, HeapTuple tuple, RuleRow *row)
{
	Datum values[NUM_COLUMNS];
	bool nulls[NUM_COLUMNS];

	heap_deform_tuple(tuple, RelationGetDescr(table), values, nulls);
	if (nulls[COLUMN_CHANNEL])
		return false;
	*row = (RuleRow){text_span(values[COLUMN_CHANNEL]), DatumGetBool(values[COLUMN_IS_PREFIX])};
	if (!nulls[COLUMN_PRIVILEGE] && !nulls[COLUMN_GRANTEE])
	{
		row->privilege = privilege_from_name(text_span(values[COLUMN_PRIVILEGE]));
		row->grantee = DatumGetObjectId(values[COLUMN_GRANTEE]);
	}
	return row->name.length <= MAX_CHANNEL_LENGTH;
}

bool
rule_table_is_empty(Relation table)
{
	SysScanDesc scan = systable_beginscan(table, InvalidOid, false, NULL, 0, NULL);
	bool is_empty = !HeapTupleIsValid(systable_getnext(scan));

	systable_endscan(scan);
	return is_empty;
}

void
rule_table_visit_all(Relation table, RuleVisitor visit, void *context)
{
	SysScanDesc scan = systable_beginscan(table, InvalidOid, false, NULL, 0, NULL);
	HeapTuple tuple;
	RuleRow row;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		if (read_row(table, tuple, &row))
			visit(&row, context);
		CHECK_FOR_INTERRUPTS();
	}
	systable_endscan(scan);
}

/* Returns the OID of the table's index on channels, which is invalid if that is gone. */
static Oid
find_index(Relation table)
{
	Oid index = get_relname_relid(RULE_INDEX_NAME, RelationGetNamespace(table));

	return list_member_oid(RelationGetIndexList(table), index) ? index : InvalidOid;
}

/*
 * Visits the rows that apply to a channel, or to all channels that start with a prefix.
 * All lookups share a snapshot, or one rule could vanish before the next appears.
 */
void
rule_table_visit_covering(Relation table, Span name, bool is_prefix, RuleVisitor visit,
						  void *context)
{
	Oid index = find_index(table);
	Snapshot snapshot = RegisterSnapshot(GetCatalogSnapshot(RelationGetRelid(table)));

	for (size_t length = 0; length <= name.length; length++)
	{
		ScanKeyData key;
		SysScanDesc scan;
		HeapTuple tuple;
		RuleRow row;

		ScanKeyInit(&key, COLUMN_CHANNEL + 1, BTEqualStrategyNumber, F_TEXTEQ,
					PointerGetDatum(cstring_to_text_with_len(name.data, length)));
		scan = systable_beginscan(table, index, OidIsValid(index), snapshot, 1, &key);
		while (HeapTupleIsValid(tuple = systable_getnext(scan)))
			if (read_row(table, tuple, &row) &&
				(row.is_prefix || (!is_prefix && length == name.length)))
				visit(&row, context);
		systable_endscan(scan);
	}
	UnregisterSnapshot(snapshot);
}

/* Announces a change of the rules: to this backend after the command, to others at commit. */
void
rule_table_invalidate(void)
{
	Relation databases = table_open(DatabaseRelationId, AccessShareLock);
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for database %u", MyDatabaseId);
	CacheInvalidateHeapTuple(databases, tuple, NULL);
	ReleaseSysCache(tuple);
	table_close(databases, AccessShareLock);
}

/* Returns a number that grows when this backend learns that the rules may have changed. */
uint64
rule_table_version(void)
{
	return version;
}

static void
on_database_change(Datum arg, SysCacheId cache, uint32 hash)
{
	if (hash == 0 || hash == database_hash)
		version++;
}

/* Notices that the table is dropped or truncated. */
static void
on_relation_change(Datum arg, Oid relid)
{
	if (!OidIsValid(relid) || relid == table_oid)
		version++;
}

void
rule_table_install(void)
{
	CacheRegisterSyscacheCallback(DATABASEOID, on_database_change, 0);
	CacheRegisterRelcacheCallback(on_relation_change, 0);
}
