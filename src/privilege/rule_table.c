/*
 * rule_table.c
 *	  Reads and writes the table that holds a database's rules.
 *
 * It is an ordinary table, so transactions, standbys and dumps carry it, and it is read
 * as a catalog is: with the latest snapshot, whatever the transaction's isolation level.
 *
 * Writers do not lock each other out.  Two that add the same row at once add it twice, which
 * does no harm: the view shows it once, and removing it removes both.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "privilege/mark.h"
#include "privilege/rule_table.h"
#include "tables/rows.h"

typedef enum RuleColumn
{
	COLUMN_CHANNEL,
	COLUMN_IS_PREFIX,
	COLUMN_PRIVILEGE,
	COLUMN_GRANTEE,
	NUM_COLUMNS
} RuleColumn;

/*
 * Goes through the rows that one snapshot sees.  The server would take predicate locks for a scan
 * with that snapshot, and fail a SERIALIZABLE sender for a change of unrelated rules.  So we ask it
 * for all versions of the rows, and test them ourselves.
 */
typedef struct RuleScan
{
	Relation table;
	Snapshot snapshot;
	SysScanDesc scan;
	ItemPointerData tid; /* of the last row */
} RuleScan;

static const RuleRow all_closed = {{"", 0}, true};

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

/* Opens the table for reading.  Returns NULL if this database has none. */
Relation
rule_table_open(void)
{
	database_hash = GetSysCacheHashValue1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	table_oid = stored_table_oid(TABLE_RULES);
	return stored_table_try_open(TABLE_RULES, AccessShareLock);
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
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	heap_deform_tuple(tuple, RelationGetDescr(table), values, nulls);
	if (nulls[COLUMN_CHANNEL])
		return false;
	*row = (RuleRow){text_span(values[COLUMN_CHANNEL]), DatumGetBool(values[COLUMN_IS_PREFIX])};
	if (!nulls[COLUMN_PRIVILEGE] && !nulls[COLUMN_GRANTEE])
	{
		row->privilege = privilege_from_name(text_span(values[COLUMN_PRIVILEGE]));
		row->grantee = DatumGetObjectId(values[COLUMN_GRANTEE]);
	}
	return true;
}

static Snapshot
take_snapshot(Relation table)
{
	return RegisterSnapshot(GetCatalogSnapshot(RelationGetRelid(table)));
}

/* Starts on the rows of one name, or with NULL on all. */
static RuleScan
scan_begin(Relation table, Snapshot snapshot, const Span *name)
{
	ScanKeyData key;

	if (name == NULL)
		return (RuleScan){table, snapshot,
						  systable_beginscan(table, InvalidOid, false, SnapshotAny, 0, NULL)};
	ScanKeyInit(&key, COLUMN_CHANNEL + 1, BTEqualStrategyNumber, F_TEXTEQ,
				PointerGetDatum(cstring_to_text_with_len(name->data, name->length)));
	return (RuleScan){
		table, snapshot,
		systable_beginscan(table, stored_index_oid(table, INDEX_MAIN), true, SnapshotAny, 1, &key)};
}

/* Reads the next row.  At the end, it ends the scan and returns false. */
static bool
scan_next(RuleScan *scan, RuleRow *row)
{
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan->scan)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		scan->tid = tuple->t_self;
		if (table_tuple_satisfies_snapshot(scan->table, scan->scan->slot, scan->snapshot) &&
			read_row(scan->table, tuple, row))
			return true;
	}
	systable_endscan(scan->scan);
	return false;
}

static RulesState
state_as_of(Relation table, Snapshot snapshot)
{
	RuleScan scan = scan_begin(table, snapshot, NULL);
	RuleRow row;

	if (!scan_next(&scan, &row))
		return mark_is_set(snapshot) && !mark_is_outdated() ? RULES_MISSING : RULES_ABSENT;
	systable_endscan(scan.scan);
	return RULES_PRESENT;
}

RulesState
rule_table_state(Relation table)
{
	Snapshot snapshot = take_snapshot(table);
	RulesState state = state_as_of(table, snapshot);

	UnregisterSnapshot(snapshot);
	return state;
}

void
rule_table_visit_all(Relation table, RuleVisitor visit, void *context)
{
	Snapshot snapshot = take_snapshot(table);
	RuleScan scan = scan_begin(table, snapshot, NULL);
	RuleRow row;

	while (scan_next(&scan, &row))
		visit(&row, context);
	if (state_as_of(table, snapshot) == RULES_MISSING)
		visit(&all_closed, context);
	UnregisterSnapshot(snapshot);
}

/*
 * Visits the rows that apply to a channel, or to all channels that start with a prefix.
 * All lookups share a snapshot, or one rule could vanish before the next appears.
 */
void
rule_table_visit_covering(Relation table, Span name, bool is_prefix, RuleVisitor visit,
						  void *context)
{
	Snapshot snapshot = take_snapshot(table);

	for (size_t length = 0; length <= name.length; length++)
	{
		RuleScan scan = scan_begin(table, snapshot, &(Span){name.data, length});
		RuleRow row;

		while (scan_next(&scan, &row))
			if (row.is_prefix || (!is_prefix && length == name.length))
				visit(&row, context);
	}
	if (state_as_of(table, snapshot) == RULES_MISSING)
		visit(&all_closed, context);
	UnregisterSnapshot(snapshot);
}

static bool
same_grant(const RuleRow *a, const RuleRow *b)
{
	return a->privilege == b->privilege && a->grantee == b->grantee;
}

/* Adds a row, unless there is an equal one. */
static void
add_row(Relation table, const RuleRow *row)
{
	bool grants = row->privilege != PRIVILEGE_NONE;
	Datum values[NUM_COLUMNS] = {
		PointerGetDatum(cstring_to_text_with_len(row->name.data, row->name.length)),
		BoolGetDatum(row->is_prefix),
		grants ? CStringGetTextDatum(privilege_name(row->privilege)) : 0,
		ObjectIdGetDatum(row->grantee)};
	Snapshot snapshot = take_snapshot(table);
	RuleScan scan = scan_begin(table, snapshot, &row->name);
	bool exists = false;
	RuleRow other;

	while (scan_next(&scan, &other))
		exists |= other.is_prefix == row->is_prefix && same_grant(&other, row);
	UnregisterSnapshot(snapshot);
	if (exists)
		return;
	mark_note_insertion();
	stored_table_insert(table, values, (bool[NUM_COLUMNS]){false, false, !grants, !grants});
	CommandCounterIncrement();
}

/*
 * Opens the table for a change.  If the rules are missing, what has closed all channels becomes a
 * rule of its own.  Otherwise the first rule that an application repeats as it starts would open
 * the channels of all others.
 */
static Relation
open_for_change(const RuleRow *removed)
{
	Relation table = stored_table_open(TABLE_RULES, RowExclusiveLock);

	if (rule_table_state(table) != RULES_MISSING)
		return table;
	add_row(table, &all_closed);
	if (removed == NULL || !removed->is_prefix || removed->name.length > 0)
		ereport(WARNING,
				(errmsg("all channels stay protected, because this database's rules were missing"),
				 errhint("Once you have made the rules again, run %s.", OPEN_ALL_COMMAND)));
	return table;
}

void
rule_table_add(const RuleRow *row)
{
	Relation table = open_for_change(NULL);

	add_row(table, row);
	table_close(table, NoLock);
}

/* Removes a grant, or a rule with all of its grants.  Returns whether there was any such row. */
bool
rule_table_remove(const RuleRow *row)
{
	Relation table = open_for_change(row);
	Snapshot snapshot = take_snapshot(table);
	RuleScan scan = scan_begin(table, snapshot, &row->name);
	bool removed = false;
	RuleRow other;

	PushActiveSnapshot(snapshot);
	while (scan_next(&scan, &other))
		if (other.is_prefix == row->is_prefix &&
			(row->privilege == PRIVILEGE_NONE || same_grant(&other, row)))
			removed |= delete_row_if_there(table, &scan.tid);
	PopActiveSnapshot();
	UnregisterSnapshot(snapshot);
	if (removed)
		mark_note_deletion();
	table_close(table, NoLock);
	CommandCounterIncrement();
	return removed;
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
