/*
 * functions.c
 *	  fastnotify_watch() and fastnotify_unwatch(), which refuse what could not work.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "parser/parse_relation.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "base/settings.h"
#include "privilege/privilege.h"
#include "watch/bulk.h"
#include "watch/install.h"

SQL_FUNCTION(fastnotify_watch);
SQL_FUNCTION(fastnotify_unwatch);

static void
require_not_null(bool is_null, const char *what)
{
	if (is_null)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s cannot be null", what)));
}

/* Locks the table that is the first argument.  Only its owner can get as far as the lock. */
static Oid
lock_own_table(FunctionCallInfo fcinfo, const char *function, LOCKMODE lockmode)
{
	Oid table = PG_GETARG_OID(0);

	PreventCommandIfReadOnly(function);
	require_not_null(PG_ARGISNULL(0), "table");
	require_table_owner(table);
	LockRelationOid(table, lockmode);
	require_table_owner(table);

	if (!can_be_watched(table))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("cannot watch relation \"%s\"", get_rel_name(table)),
						errdetail_relkind_not_supported(get_rel_relkind(table))));
	return table;
}

static void
report_overlap(Oid table, Oid watched)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("table \"%s\" shares its rows with watched table \"%s\"",
						   get_rel_name(table), get_rel_name(watched)),
					errhint("Call fastnotify_unwatch() for that table first.")));
}

/* Refuses a partition that is watched as part of an ancestor. */
static void
require_no_watch_above(Oid table)
{
	Watch *definition = get_rel_relispartition(table) ? definition_of_table(table) : NULL;

	if (definition != NULL && definition->root != table)
		report_overlap(table, definition->root);
}

static void
require_no_watch_below(Oid table)
{
	ListCell *cell;

	if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE)
		return;
	foreach(cell, definitions_under(table, ShareRowExclusiveLock))
		if (((Watch *) lfirst(cell))->root != table)
			report_overlap(table, ((Watch *) lfirst(cell))->root);
}

/* Returns the number of a column that a trigger can read. */
static int
require_column(Relation table, const char *name)
{
	int number = attnameAttNum(table, name, false);
	char generated;

	if (number == InvalidAttrNumber)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("column \"%.200s\" of relation \"%s\" does not exist", name,
							   RelationGetRelationName(table))));
	generated = TupleDescAttr(RelationGetDescr(table), number - 1)->attgenerated;
	if (generated != '\0' && generated != ATTRIBUTE_GENERATED_STORED)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot watch virtual generated column \"%s\"", name)));
	return number;
}

static void
check_placeholders(const Watch *definition, Relation table)
{
	ListCell *cell;

	foreach(cell, definition->columns)
	{
		if (*(const char *) lfirst(cell) == '\0')
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("placeholder in channel template must name a column")));
		require_column(table, lfirst(cell));
	}
}

static void
add_row_columns(Watch *definition, Relation table, ArrayType *names)
{
	ArrayIterator iterator = array_create_iterator(names, 0, NULL);
	Bitmapset *seen = NULL;
	Datum value;
	bool is_null;

	while (array_iterate(iterator, &value, &is_null))
	{
		char *name;
		int number;

		require_not_null(is_null, "column name");
		name = TextDatumGetCString(value);
		number = require_column(table, name);
		if (bms_is_member(number, seen))
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
							errmsg("column \"%s\" specified more than once", name)));
		seen = bms_add_member(seen, number);
		definition->columns = lappend(definition->columns, name);
	}
	array_free_iterator(iterator);
}

static bool
has_row_security(const EventSource *source)
{
	bool found = source->has_row_security;
	ListCell *cell;

	foreach(cell, leaf_tables(source->definition->root))
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);

		found |= leaf->rd_rel->relrowsecurity;
		table_close(leaf, NoLock);
	}
	return found;
}

/* Refuses a watch whose events would be withheld, as far as that is known now. */
static void
check_source(const EventSource *source)
{
	Span start = cstring_span(linitial(source->definition->literals));
	bool is_prefix = placeholder_count(source->definition) > 0;

	if (source->key_count == 0)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot watch table %s, which has no primary key", source->name)));
	if (has_row_security(source) && !privilege_protects(start, is_prefix))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("cannot watch table %s on channels that are not protected", source->name),
				 errdetail("It has row-level security, and anyone could listen to its events."),
				 errhint("The database's owner can call fastnotify_protect(%s%s).",
						 quote_literal_cstr(start.data), is_prefix ? ", prefix => true" : "")));
	if (!is_prefix)
		privilege_require(source->owner, start, PRIVILEGE_NOTIFY);
}

Datum
fastnotify_watch(PG_FUNCTION_ARGS)
{
	Watch *definition;
	Relation table;

	require_preload();
	require_not_null(PG_ARGISNULL(1), "channel template");
	definition = definition_parse(TextDatumGetCString(PG_GETARG_DATUM(1)));
	definition->root = lock_own_table(fcinfo, "fastnotify_watch()", ShareRowExclusiveLock);
	require_no_watch_above(definition->root);
	require_no_watch_below(definition->root);

	table = table_open(definition->root, NoLock);
	check_placeholders(definition, table);
	if (!PG_ARGISNULL(2))
		add_row_columns(definition, table, PG_GETARG_ARRAYTYPE_P(2));
	check_source(source_open(definition, table));
	table_close(table, NoLock);

	install_watch(definition);
	PG_RETURN_VOID();
}

Datum
fastnotify_unwatch(PG_FUNCTION_ARGS)
{
	Oid table = lock_own_table(fcinfo, "fastnotify_unwatch()", AccessExclusiveLock);

	require_no_watch_above(table);
	PG_RETURN_BOOL(remove_watch(table));
}
