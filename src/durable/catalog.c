/*
 * catalog.c
 *	  The rows that define durable subscriptions and their channels.
 *
 * Whoever changes a subscription's rows holds the lock on its name.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/settings.h"
#include "durable/catalog.h"

/* Columns, numbered from zero. */
enum
{
	DEFINITION_ID,
	DEFINITION_TOKEN,
	DEFINITION_START,
	DEFINITION_BIT,
	DEFINITION_OWNER,
	DEFINITION_NAME,
	DEFINITION_COLUMNS
};

enum
{
	CHANNEL_SUBSCRIPTION,
	CHANNEL_CHANGE,
	CHANNEL_IS_PREFIX,
	CHANNEL_NAME,
	CHANNEL_COLUMNS
};

static Datum
column_of(Relation table, HeapTuple tuple, int column)
{
	bool isnull;
	Datum value = heap_getattr(tuple, column + 1, RelationGetDescr(table), &isnull);

	if (isnull)
		ereport(ERROR,
				(errcode(ERRCODE_NOT_NULL_VIOLATION),
				 errmsg("table \"%s\" cannot have a null value", RelationGetRelationName(table))));
	return value;
}

static Datum
span_datum(Span span)
{
	return PointerGetDatum(cstring_to_text_with_len(span.data, span.length));
}

void
definition_from_tuple(Relation table, HeapTuple tuple, Definition *definition)
{
	definition->id = DatumGetInt64(column_of(table, tuple, DEFINITION_ID));
	definition->token = DatumGetInt64(column_of(table, tuple, DEFINITION_TOKEN));
	definition->start = DatumGetInt64(column_of(table, tuple, DEFINITION_START));
	definition->bit = DatumGetInt32(column_of(table, tuple, DEFINITION_BIT));
	definition->owner = DatumGetObjectId(column_of(table, tuple, DEFINITION_OWNER));
	namestrcpy(&definition->name, TextDatumGetCString(column_of(table, tuple, DEFINITION_NAME)));
	definition->tid = tuple->t_self;
	definition->xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);
	if (definition->bit < 0 || definition->bit >= MAX_SUBSCRIPTIONS)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("durable subscription \"%s\" has an invalid bit number",
							   NameStr(definition->name))));
}

/* Lists the subscriptions that match the key, if there is one. */
static List *
scan_definitions(ScanKey key)
{
	Relation table = stored_table_try_open(TABLE_SUBSCRIPTIONS, AccessShareLock);
	List *definitions = NIL;
	TableScan scan;
	HeapTuple tuple;

	if (table == NULL)
		return NIL;
	scan = table_scan_begin(table, INDEX_MAIN, SnapshotSelf, key != NULL, key);
	while ((tuple = table_scan_next(&scan)) != NULL)
	{
		definitions = lappend(definitions, palloc(sizeof(Definition)));
		definition_from_tuple(table, tuple, llast(definitions));
	}
	table_scan_end(&scan);
	table_close(table, AccessShareLock);
	return definitions;
}

bool
definition_find(const char *name, Definition *definition)
{
	ScanKeyData key;
	List *found;

	ScanKeyInit(&key, DEFINITION_NAME + 1, BTEqualStrategyNumber, F_TEXTEQ,
				CStringGetTextDatum(name));
	if ((found = scan_definitions(&key)) != NIL)
		*definition = *(Definition *) llast(found);
	return found != NIL;
}

/* Lists the database's durable subscriptions, as Definitions. */
List *
definitions_list(void)
{
	return scan_definitions(NULL);
}

void
definition_insert(const Definition *definition)
{
	Relation table = stored_table_open(TABLE_SUBSCRIPTIONS, RowExclusiveLock);
	Datum values[DEFINITION_COLUMNS] = {
		Int64GetDatum(definition->id),		 Int64GetDatum(definition->token),
		Int64GetDatum(definition->start),	 Int32GetDatum(definition->bit),
		ObjectIdGetDatum(definition->owner), CStringGetTextDatum(NameStr(definition->name))};
	bool nulls[DEFINITION_COLUMNS] = {0};

	stored_table_insert(table, values, nulls);
	table_close(table, NoLock);
}

void
definition_delete(const Definition *definition)
{
	Relation table = stored_table_open(TABLE_SUBSCRIPTIONS, RowExclusiveLock);
	Definition current;

	/* The row may have moved while the table was not locked. */
	CommandCounterIncrement();
	if (definition_find(NameStr(definition->name), &current))
		simple_heap_delete(table, &current.tid);
	table_close(table, NoLock);
}

/* Scans a subscription's channels or prefixes: the one of this name, or all. */
static TableScan
scan_by_subscription(Relation table, uint64 id, bool is_prefix, const char *name)
{
	ScanKeyData keys[3];

	ScanKeyInit(&keys[0], CHANNEL_SUBSCRIPTION + 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(id));
	ScanKeyInit(&keys[1], CHANNEL_IS_PREFIX + 1, BTEqualStrategyNumber, F_BOOLEQ,
				BoolGetDatum(is_prefix));
	if (name != NULL)
		ScanKeyInit(&keys[2], CHANNEL_NAME + 1, BTEqualStrategyNumber, F_TEXTEQ,
					CStringGetTextDatum(name));
	return table_scan_begin(table, INDEX_MAIN, SnapshotSelf, name != NULL ? 3 : 2, keys);
}

static bool
find_channel_row(Relation table, uint64 id, const ChannelKey *key, ItemPointer tid)
{
	TableScan scan = scan_by_subscription(table, id, key->is_prefix, key->name);
	HeapTuple tuple = table_scan_next(&scan);

	if (tuple != NULL)
		*tid = tuple->t_self;
	table_scan_end(&scan);
	return tuple != NULL;
}

bool
channel_row_exists(uint64 id, const ChannelKey *key)
{
	Relation table = stored_table_open(TABLE_CHANNELS, AccessShareLock);
	ItemPointerData tid;
	bool exists = find_channel_row(table, id, key, &tid);

	table_close(table, AccessShareLock);
	return exists;
}

/* Gives a subscription a channel or prefix that it does not have. */
void
channel_row_insert(uint64 id, const ChannelKey *key, uint64 change)
{
	Relation table = stored_table_open(TABLE_CHANNELS, RowExclusiveLock);
	Datum values[CHANNEL_COLUMNS] = {Int64GetDatum(id), Int64GetDatum(change),
									 BoolGetDatum(key->is_prefix), CStringGetTextDatum(key->name)};
	bool nulls[CHANNEL_COLUMNS] = {0};

	stored_table_insert(table, values, nulls);
	table_close(table, NoLock);
}

/* Takes a channel or prefix from a subscription.  Returns false if it does not have it. */
bool
channel_row_delete(uint64 id, const ChannelKey *key)
{
	Relation table = stored_table_open(TABLE_CHANNELS, RowExclusiveLock);
	ItemPointerData tid;
	bool exists = find_channel_row(table, id, key, &tid);

	/* A command cannot delete a row that it has inserted. */
	if (exists)
	{
		CommandCounterIncrement();
		simple_heap_delete(table, &tid);
	}
	table_close(table, NoLock);
	return exists;
}

/* Returns the names of a subscription's channels or prefixes, in order. */
List *
channel_rows_list(uint64 id, bool is_prefix)
{
	Relation table = stored_table_open(TABLE_CHANNELS, AccessShareLock);
	TableScan scan = scan_by_subscription(table, id, is_prefix, NULL);
	List *names = NIL;
	HeapTuple tuple;

	while ((tuple = table_scan_next(&scan)) != NULL)
		names = lappend(names, TextDatumGetCString(column_of(table, tuple, CHANNEL_NAME)));
	table_scan_end(&scan);
	table_close(table, AccessShareLock);
	return names;
}

/* Returns the names of up to so many rows of channels, or of prefixes. */
List *
channel_rows_sample(Relation table, bool is_prefix, int max_count)
{
	List *names = NIL;
	SnapshotData dirty;
	ScanKeyData key;
	TableScan scan;
	HeapTuple tuple;

	InitDirtySnapshot(dirty);
	ScanKeyInit(&key, CHANNEL_IS_PREFIX + 1, BTEqualStrategyNumber, F_BOOLEQ,
				BoolGetDatum(is_prefix));
	scan = table_scan_begin(table, INDEX_CHANNELS_BY_NAME, &dirty, 1, &key);
	while (list_length(names) < max_count && (tuple = table_scan_next(&scan)) != NULL)
		names = lappend(names, TextDatumGetCString(column_of(table, tuple, CHANNEL_NAME)));
	table_scan_end(&scan);
	return names;
}

static void
add_match(Matches *matches, Match match)
{
	if (matches->count == matches->capacity)
	{
		matches->capacity = Max(2 * matches->capacity, 1);
		matches->items = matches->count == 0
							 ? palloc(sizeof(Match))
							 : repalloc(matches->items, matches->capacity * sizeof(Match));
	}
	matches->items[matches->count++] = match;
}

/*
 * Goes backwards through the rows whose names are not above "name", and adds those that are
 * prefixes of it, up to the first that is not.  Returns how many bytes that one has in common
 * with it, or -1 if there is none.  For channels, adds the rows with this very name.
 */
static int
match_backwards(Relation table, Span name, bool is_prefix, Matches *matches)
{
	int common = -1;
	SnapshotData dirty;
	ScanKeyData keys[2];
	TableScan scan;
	HeapTuple tuple;

	InitDirtySnapshot(dirty);
	ScanKeyInit(&keys[0], CHANNEL_IS_PREFIX + 1, BTEqualStrategyNumber, F_BOOLEQ,
				BoolGetDatum(is_prefix));
	ScanKeyInit(&keys[1], CHANNEL_NAME + 1,
				is_prefix ? BTLessEqualStrategyNumber : BTEqualStrategyNumber,
				is_prefix ? F_TEXT_LE : F_TEXTEQ, span_datum(name));
	scan = table_scan_begin(table, INDEX_CHANNELS_BY_NAME, &dirty, 2, keys);
	while ((tuple = systable_getnext_ordered(scan.scan, BackwardScanDirection)) != NULL)
	{
		bool is_being_added = TransactionIdIsValid(dirty.xmin);
		bool is_being_removed = TransactionIdIsValid(dirty.xmax);
		const char *found = TextDatumGetCString(column_of(table, tuple, CHANNEL_NAME));
		size_t length = 0;

		while (length < name.length && found[length] == name.data[length])
			length++;
		if (found[length] != '\0')
		{
			common = length;
			break;
		}
		add_match(
			matches,
			(Match){DatumGetInt64(column_of(table, tuple, CHANNEL_SUBSCRIPTION)),
					is_being_added ? DatumGetInt64(column_of(table, tuple, CHANNEL_CHANGE)) : 0});
		matches->is_settled &= !is_being_added && !is_being_removed;
	}
	table_scan_end(&scan);
	return common;
}

/* Finds the subscriptions that have a channel or a prefix of it.  One may be found twice. */
void
channel_rows_match(Relation table, Span channel, bool with_prefixes, Matches *matches)
{
	int length = channel.length;

	*matches = (Matches){.is_settled = true};
	match_backwards(table, channel, false, matches);
	while (with_prefixes && length >= 0)
		length = match_backwards(table, (Span){channel.data, length}, true, matches);
}
