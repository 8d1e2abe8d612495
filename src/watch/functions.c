/*
 * functions.c
 *	  The SQL functions that add, drop and show watches.  They refuse what could not work.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "parser/parse_relation.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/tuplestore.h"

#include "base/compat.h"
#include "tables/lookup.h"
#include "base/settings.h"
#include "privilege/privilege.h"
#include "watch/approval.h"
#include "watch/install.h"
#include "watch/reload.h"

SQL_FUNCTION(fastnotify_watch);
SQL_FUNCTION(fastnotify_add_watch);
SQL_FUNCTION(fastnotify_unwatch);
SQL_FUNCTION(fastnotify_drop_watch);
SQL_FUNCTION(fastnotify_watches_of);

static Datum
required(NullableDatum argument, const char *what)
{
	if (argument.isnull)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s cannot be null", what)));
	return argument.value;
}

static char *
watch_name(NullableDatum argument)
{
	char *name = TextDatumGetCString(required(argument, "watch name"));

	if (name[0] == '\0' || strlen(name) >= NAMEDATALEN)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("watch name must have 1 to %d bytes", NAMEDATALEN - 1)));
	return name;
}

/* Locks a table.  Only its owner can get as far as the lock. */
static void
lock_own_table(Oid table, LOCKMODE lockmode)
{
	PreventCommandIfReadOnly("CREATE TRIGGER or DROP TRIGGER");
	require_table_owner(table);
	LockRelationOid(table, lockmode);
	require_table_owner(table);
	if (!can_be_watched(table))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("cannot watch relation \"%s\"", get_rel_name(table)),
						errdetail_relkind_not_supported(get_rel_relkind(table))));
}

/* Refuses a watch of that name on a table, if it belongs to any other than "root". */
static Watch *
require_no_overlap(Oid table, const char *name, Oid root)
{
	Watch *existing = definition_named(table, name);

	if (existing != NULL && existing->root != root)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("table \"%s\" shares its rows with watched table \"%s\"",
							   get_rel_name(root), get_rel_name(existing->root)),
						errhint("Drop that table's watch first, or use another name.")));
	return existing;
}

/* Refuses the columns that a trigger cannot read, and those that "row" has twice. */
static void
check_columns(const Watch *definition, Relation table)
{
	Bitmapset *seen = NULL;

	for (int i = 0; i < list_length(definition->columns); i++)
	{
		const char *name = list_nth(definition->columns, i);
		int number = attnameAttNum(table, name, false);
		bool is_row = i >= placeholder_count(definition);

		if (name[0] == '\0' && !is_row)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("placeholder in channel template must name a column")));
		if (number == InvalidAttrNumber)
			ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
							errmsg("column \"%.200s\" of relation \"%s\" does not exist", name,
								   RelationGetRelationName(table))));
		if (column_is_virtual(table, number))
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
							errmsg("cannot watch virtual generated column \"%s\"", name)));
		if (bms_is_member(number, seen))
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
							errmsg("column \"%s\" specified more than once", name)));
		if (is_row)
			seen = bms_add_member(seen, number);
	}
}

static void
report_bad_template(const char *template, const char *detail)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid channel template \"%.200s\"", template),
					errdetail_internal("%s", detail)));
}

/* Returns a length that no value of a column falls short of in a channel's name. */
static size_t
shortest_value(const Column *column, bool escapes_hyphens)
{
	if (column->type == UUIDOID)
		return strlen("00000000-0000-0000-0000-000000000000") + (escapes_hyphens ? 4 * 2 : 0);
	if (column->kind == COLUMN_DATETIME || column->type == TIMEOID || column->type == TIMETZOID)
		return Min(strlen("infinity"), strlen("00:00:00"));
	if (column->kind == COLUMN_BOOLEAN)
		return strlen("true");
	return column->kind == COLUMN_INTEGER || column->kind == COLUMN_FLOAT ||
		   column->kind == COLUMN_NUMERIC || column->kind == COLUMN_JSON;
}

/* Refuses a template that gives no valid name for any row. */
static void
check_length(const EventSource *source)
{
	const List *literals = source->definition->literals;
	int placeholders = placeholder_count(source->definition);
	size_t length = strlen(linitial(literals));

	for (int i = 0; i < placeholders; i++)
	{
		const char *next = list_nth(literals, i + 1);

		length += strlen(next) +
				  shortest_value(&source->placeholders[i], i < placeholders - 1 && next[0] == '-');
	}
	if (!channel_length_fits(length) || (length == 0 && placeholders == 0))
		report_bad_template(
			definition_template(source->definition, true),
			psprintf(_("A channel name has 1 to %d bytes, and this gives %zu or more."),
					 channel_length_limit(), length));
}

/*
 * Locks the table and its partitions, and refuses a watch that is known now not to work.
 * One that keeps the text of its template also keeps its approval, or the lack of that.
 */
static void
check_watch(Watch *definition, LOCKMODE lockmode)
{
	Span start = cstring_span(linitial(definition->literals));
	bool is_prefix = placeholder_count(definition) > 0;
	const Watch *existing;
	EventSource *source;
	Relation table;
	ListCell *cell;

	lock_own_table(definition->root, lockmode);
	table = table_open(definition->root, NoLock);
	check_columns(definition, table);
	source = source_open(definition, table);
	check_length(source);
	table_close(table, NoLock);

	foreach(cell, table_and_partitions(definition->root, lockmode))
	{
		require_no_overlap(lfirst_oid(cell), definition->name, definition->root);
		table = table_open(lfirst_oid(cell), NoLock);
		source->has_row_security |= table->rd_rel->relrowsecurity;
		table_close(table, NoLock);
	}
	if (source->key_count == 0)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot watch table %s, which has no primary key", source->name),
						errhint("REPLICA IDENTITY USING INDEX can serve as the key too.")));
	if (source->has_row_security && !privilege_protects(start, is_prefix))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("cannot watch table %s on channels that are not protected", source->name),
				 errdetail("It has row-level security, and anyone could listen to its events."),
				 errhint("The database's owner can call fastnotify_protect(%s%s).",
						 quote_literal_cstr(start.data), is_prefix ? ", prefix => true" : "")));
	if (!is_prefix)
		privilege_require(source->owner, start, PRIVILEGE_NOTIFY);

	existing = definition_named(definition->root, definition->name);
	if (existing != NULL && definitions_share_text(existing, definition))
		definition->is_unapproved = existing->is_unapproved;
	else
		definition->is_unapproved = !deserves_approval(definition);
}

static void
install(void *arg)
{
	const Watch *definition = arg;
	ListCell *cell;
	Relation table = table_open(definition->root, NoLock);

	/* A change within a column's type must see this watch, or else commit before its reload. */
	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Oid type = TupleDescAttr(RelationGetDescr(table), i)->atttypid;

		if (type >= FirstNormalObjectId)
			LockDatabaseObject(TypeRelationId, type, 0, ShareLock);
	}
	table_close(table, NoLock);

	reloads_note_tree(definition->root, ShareRowExclusiveLock);
	install_watch(definition, definition_named(definition->root, definition->name));
	foreach(cell, table_and_partitions(definition->root, NoLock))
		fit_truncate_trigger(lfirst_oid(cell));
}

/* Adds a watch, given the arguments for the table, the template and the columns. */
static void
add_watch(Watch *definition, const NullableDatum *arguments)
{
	char *template = TextDatumGetCString(required(arguments[1], "channel template"));
	const char *fault = definition_parse(definition, template);

	if (fault != NULL)
		report_bad_template(template, fault);
	definition->root = DatumGetObjectId(required(arguments[0], "table"));
	if (!arguments[2].isnull)
	{
		ArrayIterator names =
			array_create_iterator(DatumGetArrayTypeP(arguments[2].value), 0, NULL);
		NullableDatum name;

		while (array_iterate(names, &name.value, &name.isnull))
			definition->columns =
				lappend(definition->columns, TextDatumGetCString(required(name, "column name")));
	}

	/* Applications repeat the call at each start, so a first look keeps no writer waiting. */
	check_watch(definition, AccessShareLock);
	if (!is_installed(definition))
	{
		check_watch(definition, ShareRowExclusiveLock);
		reloads_run(install, definition, NULL);
	}
	approve_if_deserved(definition);
}

Datum
fastnotify_watch(PG_FUNCTION_ARGS)
{
	require_preload();
	add_watch(&(Watch){.name = ""}, fcinfo->args);
	PG_RETURN_VOID();
}

Datum
fastnotify_add_watch(PG_FUNCTION_ARGS)
{
	require_preload();
	add_watch(&(Watch){.name = watch_name(fcinfo->args[0]),
					   .changes_only = DatumGetBool(required(fcinfo->args[4], "changes_only")),
					   .old_values = DatumGetBool(required(fcinfo->args[5], "old_values"))},
			  &fcinfo->args[1]);
	PG_RETURN_VOID();
}

static void
uninstall(void *arg)
{
	const Watch *definition = arg;

	reloads_note_tree(definition->root, AccessExclusiveLock);
	drop_trigger(definition->trigger);
	fit_truncate_trigger(definition->root);
}

/* Drops a table's watch, and tells whether it had that. */
static bool
drop_watch(const char *name, NullableDatum argument)
{
	Oid table = DatumGetObjectId(required(argument, "table"));
	Watch *existing;

	lock_own_table(table, AccessExclusiveLock);
	existing = require_no_overlap(table, name, table);
	if (existing != NULL)
		reloads_run(uninstall, existing, NULL);
	return existing != NULL;
}

Datum
fastnotify_unwatch(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(drop_watch("", fcinfo->args[0]));
}

Datum
fastnotify_drop_watch(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(drop_watch(watch_name(fcinfo->args[0]), fcinfo->args[1]));
}

/* Returns a table's own watches, for the view.  Anybody can read as much in pg_trigger. */
Datum
fastnotify_watches_of(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, definitions_of(PG_GETARG_OID(0), NULL))
	{
		const Watch *watch = lfirst(cell);
		ArrayBuildState *columns = initArrayResult(TEXTOID, CurrentMemoryContext, false);

		if (watch->trigger != watch->origin)
			continue;
		for (int i = placeholder_count(watch); i >= 0 && i < list_length(watch->columns); i++)
			accumArrayResult(columns, CStringGetTextDatum(list_nth(watch->columns, i)), false,
							 TEXTOID, CurrentMemoryContext);
		tuplestore_putvalues(result->setResult, result->setDesc,
							 (Datum[]){CStringGetTextDatum(watch->name),
									   CStringGetTextDatum(definition_template(watch, true)),
									   makeArrayResult(columns, CurrentMemoryContext),
									   BoolGetDatum(watch->changes_only),
									   BoolGetDatum(watch->old_values),
									   BoolGetDatum(trigger_fires(watch->firing))},
							 (bool[]){watch->name[0] == '\0', watch->literals == NIL,
									  columns->nelems == 0, false, false, false});
	}
	return (Datum) 0;
}
