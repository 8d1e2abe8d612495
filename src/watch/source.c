/*
 * source.c
 *	  A table that holds watched rows, and the channel and key that each of its rows has.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/message.h"
#include "tables/lookup.h"
#include "watch/source.h"

/* Tells whether a partition's rows are under the row-level security of one of its ancestors. */
static bool
inherits_row_security(Oid partition)
{
	bool found = false;
	ListCell *cell;

	foreach(cell, get_partition_ancestors(partition))
	{
		HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(lfirst_oid(cell)));

		if (!HeapTupleIsValid(tuple))
			continue;
		found |= ((Form_pg_class) GETSTRUCT(tuple))->relrowsecurity;
		ReleaseSysCache(tuple);
	}
	return found;
}

/* Returns a table's name with its schema, quoted only where it must be. */
static char *
qualified_name(const FormData_pg_class *table)
{
	int level;
	char *name;

	if (likely(!quote_all_identifiers))
		return quote_qualified_identifier(get_namespace_name(table->relnamespace),
										  NameStr(table->relname));
	level = NewGUCNestLevel();
	set_config_option("quote_all_identifiers", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
					  true, 0, false);
	name = qualified_name(table);
	AtEOXact_GUC(false, level);
	return name;
}

/* Reads what is needed of the watched table, which a partition's writer need not have locked. */
static void
describe_root(EventSource *source)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(source->definition->root));
	Form_pg_class root;
	StringInfoData json;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", source->definition->root);
	root = (Form_pg_class) GETSTRUCT(tuple);
	source->name = qualified_name(root);
	source->owner = root->relowner;
	source->is_temporary = root->relpersistence == RELPERSISTENCE_TEMP;
	source->has_row_security = root->relrowsecurity || source->table->rd_rel->relrowsecurity ||
							   (root->relispartition && inherits_row_security(root->oid));
	ReleaseSysCache(tuple);

	initStringInfo(&json);
	escape_json(&json, source->name);
	source->json_name = json.data;
}

static Form_pg_index
index_row(Oid index)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));

	return HeapTupleIsValid(tuple) ? (Form_pg_index) GETSTRUCT(tuple) : NULL;
}

/* Returns the watched table's index that this one is, or is a partition of, or else NULL. */
static Form_pg_index
index_of_root(Form_pg_index index, Oid root)
{
	ListCell *cell;

	if (index->indrelid == root)
		return index;
	foreach(cell, get_partition_ancestors(index->indexrelid))
		if (IndexGetRelation(lfirst_oid(cell), true) == root)
			return index_row(lfirst_oid(cell));
	return NULL;
}

/*
 * Finds the watched table's primary key or, failing that, the index of its replica identity.  The
 * relation cache knows neither for a partition, nor a deferrable key on all versions.
 */
static void
describe_key(EventSource *source)
{
	Form_pg_index key = NULL;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(source->table))
	{
		Form_pg_index index = index_row(lfirst_oid(cell));
		Form_pg_index top = index != NULL && index->indisunique
								? index_of_root(index, source->definition->root)
								: NULL;

		if (top != NULL && (top->indisprimary || top->indisreplident))
			key = index;
		if (top != NULL && top->indisprimary)
			break;
	}
	if (key == NULL)
		return;
	source->key_index = key->indexrelid;
	source->key_is_deferrable = !key->indimmediate;
	source->key_count = key->indnkeyatts;
	source->key = palloc(source->key_count * sizeof(Column));
	for (int i = 0; i < source->key_count; i++)
		column_init(&source->key[i], RelationGetDescr(source->table), key->indkey.values[i],
					source->owner);
}

/* Tells whether a column's values are computed when they are read, and so not seen by a trigger. */
bool
column_is_virtual(Relation table, AttrNumber number)
{
	char generated = TupleDescAttr(RelationGetDescr(table), number - 1)->attgenerated;

	return generated != '\0' && generated != ATTRIBUTE_GENERATED_STORED;
}

/*
 * Sets up those of a range of the definition's columns that exist, and returns their number.  A
 * column can be named twice in "row" if it has been given the name of one that was dropped.
 */
static int
describe_columns(const EventSource *source, int first, int end, Column **columns)
{
	bool is_row = columns == &source->row;
	int count = 0;

	*columns = palloc((end - first) * sizeof(Column));
	for (int i = first; i < end; i++)
	{
		int number = attnameAttNum(source->table, list_nth(source->definition->columns, i), false);

		if (number != InvalidAttrNumber && !column_is_virtual(source->table, number) &&
			!(is_row && columns_include(*columns, count, number)))
			column_init(&(*columns)[count++], RelationGetDescr(source->table), number,
						source->owner);
	}
	return count;
}

/* Applies a definition to a table, allocating in the current memory context. */
EventSource *
source_open(const Watch *definition, Relation table)
{
	EventSource *source = palloc0(sizeof(EventSource));
	int placeholders = placeholder_count(definition);
	int columns = list_length(definition->columns);

	source->definition = definition;
	source->table = table;
	describe_root(source);
	describe_key(source);
	if (describe_columns(source, 0, placeholders, &source->placeholders) < placeholders)
		source->placeholders = NULL;
	source->has_row = columns > placeholders;
	source->row_count = describe_columns(source, placeholders, columns, &source->row);
	return source;
}

/* Tells whether two lists have the same columns, and with the same names if events show those. */
static bool
same_columns(const Column *a, const Column *b, int count, bool shows_names)
{
	for (int i = 0; i < count; i++)
		if (a[i].number != b[i].number || (shows_names && strcmp(a[i].label, b[i].label) != 0) ||
			(a[i].type == VARCHAROID ? TEXTOID : a[i].type) !=
				(b[i].type == VARCHAROID ? TEXTOID : b[i].type))
			return false;
	return true;
}

/* Tells whether events from two sources of one table have the same key and "row". */
bool
sources_share_content(const EventSource *a, const EventSource *b)
{
	return a->key_count == b->key_count && same_columns(a->key, b->key, a->key_count, true) &&
		   a->row_count == b->row_count && same_columns(a->row, b->row, a->row_count, true);
}

/* Likewise for their channels.  The first must have all columns of its template. */
bool
sources_share_channels(const EventSource *a, const EventSource *b)
{
	return definitions_share_text(a->definition, b->definition) && b->placeholders != NULL &&
		   same_columns(a->placeholders, b->placeholders, placeholder_count(a->definition), false);
}

/* Appends some columns as a JSON object.  Returns false, halfway, if it cannot be sent. */
bool
source_append_object(Column *columns, int count, HeapTuple row, StringInfo json)
{
	appendStringInfoCharMacro(json, '{');
	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			appendBinaryStringInfo(json, ", ", 2);
		if (!column_append_json(&columns[i], row, json))
			return false;
	}
	appendStringInfoCharMacro(json, '}');
	return true;
}

/* Appends a value so that it cannot pass for the separator that follows, and the next value. */
static void
append_escaped(StringInfo channel, const char *value, char separator)
{
	for (; *value != '\0' && channel->len <= MAX_CHANNEL_LENGTH; value++)
	{
		if (*value == separator || *value == '%')
			appendStringInfo(channel, "%%%02X", *value);
		else
			appendStringInfoCharMacro(channel, *value);
	}
}

/* Fills in the template.  The channel is left empty if the row gives no valid name. */
void
source_find_channel(const EventSource *source, HeapTuple row, StringInfo channel)
{
	const List *literals = source->definition->literals;
	int placeholders = placeholder_count(source->definition);
	bool is_valid = source->placeholders != NULL;

	resetStringInfo(channel);
	appendStringInfoString(channel, linitial(literals));
	for (int i = 0; i < placeholders && is_valid; i++)
	{
		const char *value = column_name_part(&source->placeholders[i], row);
		const char *literal = list_nth(literals, i + 1);

		if (value == NULL)
			is_valid = false;
		else if (i < placeholders - 1)
			append_escaped(channel, value, literal[0]);
		else
			appendStringInfoString(channel, value);
		appendStringInfoString(channel, literal);
	}
	if (!is_valid || !channel_length_fits(channel->len))
		resetStringInfo(channel);
}

/* Finds a row's channel and key. */
void
source_locate(const EventSource *source, HeapTuple row, Place *place)
{
	source_find_channel(source, row, &place->channel);
	resetStringInfo(&place->key);
	if (source->key_count > 0 &&
		!source_append_object(source->key, source->key_count, row, &place->key))
		resetStringInfo(&place->key);
}

/* Tells cheaply whether an update leaves a row in its place.  It may also if this says no. */
bool
source_surely_stays(const EventSource *source, HeapTuple old_row, HeapTuple new_row)
{
	int placeholders = source->placeholders != NULL ? placeholder_count(source->definition) : 0;

	return columns_are_unchanged(source->key, source->key_count, old_row, new_row) &&
		   columns_are_unchanged(source->placeholders, placeholders, old_row, new_row);
}

/* Starts a scan for the rows that now have the same key as the given one. */
static SysScanDesc
scan_for_key(const EventSource *source, HeapTuple row, Snapshot snapshot)
{
	TupleDesc descriptor = RelationGetDescr(source->table);
	Relation index = index_open(source->key_index, AccessShareLock);
	bool is_btree = index->rd_rel->relam == BTREE_AM_OID;
	ScanKey keys = palloc(source->key_count * sizeof(ScanKeyData));

	for (int i = 0; i < source->key_count; i++)
	{
		const Column *column = &source->key[i];
		Oid type = index->rd_opcintype[i];
		Oid equality =
			is_btree ? get_opfamily_member(index->rd_opfamily[i], type, type, BTEqualStrategyNumber)
					 : lookup_type_cache(column->type, TYPECACHE_EQ_OPR)->eq_opr;
		bool is_null;

		ScanKeyEntryInitialize(&keys[i], 0, column->number, BTEqualStrategyNumber, InvalidOid,
							   index->rd_indcollation[i], get_opcode(equality),
							   heap_getattr(row, column->number, descriptor, &is_null));
	}
	index_close(index, NoLock);
	return systable_beginscan(source->table, source->key_index, is_btree, snapshot,
							  source->key_count, keys);
}

/* Tells whether the current transaction has written this version of a row. */
bool
row_is_own(HeapTuple row)
{
	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetRawXmin(row->t_data));
}

/*
 * Returns a copy of the row that this transaction now has in the place where the given one is
 * or was, or NULL.  Then "is_shared" tells whether anybody else has a row with that key,
 * committed or not.  The place must have a key.  A key includes the partition key, so no other
 * partition has it.
 */
HeapTuple
source_current_row(const EventSource *source, HeapTuple row, const Place *place, bool *is_shared)
{
	SnapshotData snapshot;
	SysScanDesc scan;
	Place candidate;
	HeapTuple found;

	Assert(place->key.len > 0);
	InitDirtySnapshot(snapshot);
	scan = scan_for_key(source, row, &snapshot);
	place_init(&candidate);
	*is_shared = false;
	while ((found = systable_getnext(scan)) != NULL)
	{
		if (!row_is_own(found))
		{
			*is_shared = true;
			continue;
		}
		source_locate(source, found, &candidate);
		if (places_equal(&candidate, place))
			break;
	}
	found = heap_copytuple(found);
	systable_endscan(scan);
	return found;
}

void
place_init(Place *place)
{
	initStringInfo(&place->channel);
	initStringInfo(&place->key);
}

bool
places_equal(const Place *a, const Place *b)
{
	return strcmp(a->channel.data, b->channel.data) == 0 && strcmp(a->key.data, b->key.data) == 0;
}
