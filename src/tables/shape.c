/*
 * shape.c
 *	  What the extension's tables must look like.
 *
 * There are two standards.  A table is "usable" if the library can read and write it, and its rows
 * last.  That is checked before each use, since the table may have been changed while the library
 * was not loaded.  It is "unaltered" if SQL also treats it as the scripts intend: if a dump copies
 * all of its rows under the right name, and no code of another role runs when it is restored.
 * Every command must leave it so; see guard.c.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "tables/shape.h"

/* Stands for the extension's own type, whose OID varies. */
#define GRANTEE_TYPE InvalidOid

typedef struct Shape
{
	const char *name;
	struct
	{
		const char *name; /* NULL after the last */
		Oid type;
	} columns[MAX_COLUMNS];
	AttrNumber keys[MAX_INDEXES][4]; /* the columns that each index starts with, up to a zero */
	char replica_identity;
} Shape;

#define LOG_SHAPE(name)                                                                            \
	{                                                                                              \
		name,                                                                                      \
			{{"subscription", INT8OID},	  {"since", INT8OID},		{"upto", INT8OID},             \
			 {"sent_at", TIMESTAMPTZOID}, {"sender_xid", INT8OID},	{"sender_pid", INT4OID},       \
			 {"kind", CHAROID},			  {"recipients", BYTEAOID}, {"conditions", INT8ARRAYOID},  \
			 {"messages", TEXTARRAYOID}},                                                          \
			{{7, 1, 3}}, REPLICA_IDENTITY_NOTHING                                                  \
	}

static const Shape shapes[NUM_TABLES] = {
	[TABLE_LOG_0] = LOG_SHAPE("fastnotify_durable_log_0"),
	[TABLE_LOG_1] = LOG_SHAPE("fastnotify_durable_log_1"),
	[TABLE_SUBSCRIPTIONS] = {"fastnotify_durable_subscriptions",
							 {{"id", INT8OID},
							  {"token", INT8OID},
							  {"start", INT8OID},
							  {"bit_number", INT4OID},
							  {"owner", GRANTEE_TYPE},
							  {"name", TEXTOID}},
							 {{6}},
							 REPLICA_IDENTITY_NOTHING},
	[TABLE_CHANNELS] = {"fastnotify_durable_channels",
						{{"subscription", INT8OID},
						 {"change", INT8OID},
						 {"is_prefix", BOOLOID},
						 {"name", TEXTOID}},
						{{1, 3, 4}, {3, 4}},
						REPLICA_IDENTITY_NOTHING},
	[TABLE_RULES] = {"fastnotify_rule",
					 {{"channel", TEXTOID},
					  {"is_prefix", BOOLOID},
					  {"privilege", TEXTOID},
					  {"grantee", GRANTEE_TYPE}},
					 {{1}},
					 REPLICA_IDENTITY_FULL},
};

const char *
stored_table_name(StoredTable which)
{
	return shapes[which].name;
}

/* Returns the table that has this name if it is the extension's, or NO_TABLE. */
StoredTable
stored_table_named(const char *name)
{
	StoredTable which = name[0] == 'f' ? 0 : NO_TABLE;

	while (which < NUM_TABLES && strcmp(name, shapes[which].name) != 0)
		which++;
	return which;
}

int
stored_table_columns(StoredTable which)
{
	int count = 0;

	while (shapes[which].columns[count].name != NULL)
		count++;
	return count;
}

/* Raises the error for a table that is not as it must be.  The detail is a whole sentence. */
void
report_damage(StoredTable which, const char *detail)
{
	ereport(ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("table \"%s\" must stay as extension \"%s\" has made it", shapes[which].name,
					"fastnotify"),
			 errdetail("%s", detail),
			 errhint("If this change has been committed, undo all of it in one transaction, or "
					 "drop and create the extension.")));
}

static bool
has_plain_keys(HeapTuple index)
{
	return heap_attisnull(index, Anum_pg_index_indexprs, NULL) &&
		   heap_attisnull(index, Anum_pg_index_indpred, NULL);
}

/* Tells whether an index can be maintained without the executor. */
bool
index_is_plain(Relation index)
{
	return index->rd_rel->relam == BTREE_AM_OID && has_plain_keys(index->rd_indextuple);
}

/* Tells whether a row of pg_index is that of a whole B-tree that rises by these columns. */
static bool
index_serves(Relation table, Relation catalog, HeapTuple tuple, const AttrNumber *keys)
{
	Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);
	TupleDesc layout = RelationGetDescr(catalog);
	bool isnull;
	oidvector *classes =
		(oidvector *) DatumGetPointer(heap_getattr(tuple, Anum_pg_index_indclass, layout, &isnull));
	oidvector *collations = (oidvector *) DatumGetPointer(
		heap_getattr(tuple, Anum_pg_index_indcollation, layout, &isnull));
	int2vector *options = (int2vector *) DatumGetPointer(
		heap_getattr(tuple, Anum_pg_index_indoption, layout, &isnull));

	for (int i = 0; keys[i] != 0; i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), keys[i] - 1);

		if (i >= index->indnkeyatts || index->indkey.values[i] != keys[i] ||
			collations->values[i] != column->attcollation || options->values[i] != 0 ||
			classes->values[i] != GetDefaultOpClass(column->atttypid, BTREE_AM_OID))
			return false;
	}
	return index->indisvalid && has_plain_keys(tuple);
}

/*
 * Finds an index by its columns, so that its name does not matter.  This is one scan, with one
 * snapshot.  The caches could show a REINDEX CONCURRENTLY halfway, with neither index valid.
 */
static Oid
find_index(StoredTable which, Relation table, const AttrNumber *keys)
{
	Relation catalog = table_open(IndexRelationId, AccessShareLock);
	Oid found = InvalidOid;
	StringInfoData names;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationGetRelid(table)));
	scan = systable_beginscan(catalog, IndexIndrelidIndexId, true, NULL, 1, &key);
	while (!OidIsValid(found) && (tuple = systable_getnext(scan)) != NULL)
		if (index_serves(table, catalog, tuple, keys))
			found = ((Form_pg_index) GETSTRUCT(tuple))->indexrelid;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	if (OidIsValid(found))
		return found;

	initStringInfo(&names);
	for (int i = 0; keys[i] != 0; i++)
		appendStringInfo(&names, "%s%s", i > 0 ? ", " : "",
						 shapes[which].columns[keys[i] - 1].name);
	report_damage(which, psprintf("It has no valid index on (%s).", names.data));
	return InvalidOid;
}

static bool
has_our_columns(StoredTable which, TupleDesc columns)
{
	int count = stored_table_columns(which);

	if (columns->natts < count || columns->natts > MAX_COLUMNS)
		return false;
	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);
		Oid type = shapes[which].columns[i].type;

		if (column->attisdropped != (i >= count))
			return false;
		if (i < count && (type == GRANTEE_TYPE ? column->attlen != sizeof(Oid) || !column->attbyval
											   : column->atttypid != type))
			return false;
	}
	return true;
}

/* Raises an error unless the table is usable, and finds its indexes. */
void
shape_check_usable(StoredTable which, Relation table, Oid indexes[MAX_INDEXES])
{
	if (table->rd_rel->relkind != RELKIND_RELATION || table->rd_rel->relam != HEAP_TABLE_AM_OID ||
		!RelationIsPermanent(table))
		report_damage(which, "It is not a logged table of the usual kind.");
	if (!has_our_columns(which, RelationGetDescr(table)))
		report_damage(which, "A column has been added, dropped or given another type.");
	for (int i = 0; i < MAX_INDEXES; i++)
		indexes[i] = shapes[which].keys[i][0] != 0 ? find_index(which, table, shapes[which].keys[i])
												   : InvalidOid;
}

static bool
is_our_trigger(const Trigger *trigger, Oid extension, const char *function, int type)
{
	return trigger->tgtype == type && trigger->tgqual == NULL && trigger->tgnattr == 0 &&
		   getExtensionOfObject(ProcedureRelationId, trigger->tgfoid) == extension &&
		   strcmp(get_func_name(trigger->tgfoid), function) == 0;
}

/* The server sorts a table's triggers by name.  That of the rules covers UPDATE from 1.2 on. */
static bool
has_our_triggers(StoredTable which, Relation table, Oid extension)
{
	const TriggerDesc *all = CopyTriggerDesc(table->trigdesc);

	if (all == NULL || all->numtriggers != (which == TABLE_RULES ? 1 : 2))
		return false;
	if (which == TABLE_RULES)
		return is_our_trigger(&all->triggers[0], extension, "fastnotify_rule_deleted",
							  TRIGGER_TYPE_ROW | TRIGGER_TYPE_DELETE |
								  (all->triggers[0].tgtype & TRIGGER_TYPE_UPDATE));
	return is_our_trigger(&all->triggers[0], extension, "fastnotify_durable_guard",
						  TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE |
							  TRIGGER_TYPE_TRUNCATE) &&
		   is_our_trigger(&all->triggers[1], extension, "fastnotify_durable_guard",
						  TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_ROW | TRIGGER_TYPE_INSERT);
}

static bool
has_only_plain_indexes(Relation table)
{
	bool are_plain = true;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		are_plain &= index_is_plain(index);
		index_close(index, AccessShareLock);
	}
	return are_plain;
}

/* Raises an error unless a usable table is also unaltered.  Its triggers may be disabled. */
void
shape_check_unaltered(StoredTable which, Relation table, Oid extension, Oid schema)
{
	const TupleConstr *constraints;

	if (RelationGetNamespace(table) != schema)
		report_damage(which, "It has been moved, or its schema has been renamed.");
	for (int i = 0; i < stored_table_columns(which); i++)
		if (namestrcmp(&TupleDescAttr(RelationGetDescr(table), i)->attname,
					   shapes[which].columns[i].name) != 0)
			report_damage(which, "A column has been renamed.");
	if (!has_our_triggers(which, table, extension))
		report_damage(which, "A trigger or foreign key has been added, dropped or replaced.");
	if ((constraints = RelationGetDescr(table)->constr) == NULL || constraints->num_check != 1)
		report_damage(which, "A constraint has been added or dropped.");
	if (table->rd_rel->relrowsecurity || table->rd_rules != NULL)
		report_damage(which, "It has row-level security or a rewrite rule.");
	if (table->rd_rel->relreplident != shapes[which].replica_identity)
		report_damage(which, "Its replica identity has been changed.");
	if (has_superclass(RelationGetRelid(table)) ||
		find_inheritance_children(RelationGetRelid(table), NoLock) != NIL)
		report_damage(which, "It has a parent or a child.");
	if (!has_only_plain_indexes(table))
		report_damage(which, "It has an index that is not a whole B-tree on plain columns.");
}
