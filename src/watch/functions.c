/*
 * functions.c
 *	  The SQL functions that add, drop and show watches.  They refuse what could not work.
 */
#include "postgres.h"

#include "funcapi.h"
#include "parser/parse_coerce.h"
#include "utils/array.h"
#include "utils/tuplestore.h"

#include "tables/lookup.h"
#include "watch/internal.h"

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

/* Returns a table's watch of that name, or NULL.  Refuses one that belongs to another than "root". */
static Watch *
watch_named(Oid table, const char *name, Oid root)
{
	foreach_ptr(Watch, watch, watches_of(table))
	{
		if (strcmp(watch->name, name) != 0)
			continue;
		if (watch->root != root)
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
							errmsg("table \"%s\" shares its rows with watched table \"%s\"",
								   get_rel_name(root), get_rel_name(watch->root)),
							errhint("Drop that table's watch first, or use another name.")));
		return watch;
	}
	return NULL;
}

/* Refuses the columns that a trigger cannot read, and those that "row" has twice. */
static void
check_columns(const Watch *watch)
{
	Bitmapset *seen = NULL;

	for (int i = 0; i < list_length(watch->names); i++)
	{
		const char *name = list_nth(watch->names, i);
		int number = strlen(name) < NAMEDATALEN ? get_attnum(watch->root, name) : 0;
		bool is_row = i >= placeholder_count(watch);

		if (name[0] == '\0' && !is_row)
			ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
							errmsg("placeholder in channel template must name a column")));
		if (number <= 0)
			ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
							errmsg("column \"%.200s\" of relation \"%s\" does not exist", name,
								   get_rel_name(watch->root))));
		if (column_is_virtual(watch->root, number))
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

/* Refuses a template that gives no valid name for any row, even with the shortest values. */
static void
check_length(const Watch *watch)
{
	size_t length = strlen(linitial(watch->literals));

	foreach_ptr(Column, column, watch->placeholders)
	{
		const char *next = list_nth(watch->literals, foreach_current_index(column) + 1);
		bool escapes_hyphens = next[0] == '-' && column != llast(watch->placeholders);
		TYPCATEGORY category = TypeCategory(column->type);

		length += strlen(next);
		if (column->type == UUIDOID)
			length +=
				strlen("00000000-0000-0000-0000-000000000000") + (escapes_hyphens ? 4 * 2 : 0);
		else if (category == TYPCATEGORY_DATETIME)
			length += Min(strlen("infinity"), strlen("00:00:00"));
		else if (category == TYPCATEGORY_BOOLEAN)
			length += strlen("true");
		else if (category == TYPCATEGORY_NUMERIC || column->type == JSONOID ||
				 column->type == JSONBOID)
			length++;
	}
	if (!channel_length_fits(length) || (length == 0 && watch->placeholders == NIL))
		report_bad_template(
			template_text(watch, true),
			psprintf(_("A channel name has 1 to %d bytes, and this gives %zu or more."),
					 channel_length_limit(), length));
}

/*
 * Locks the table and its partitions, and refuses a watch that is known now not to work.  Returns
 * whether they all have just the triggers that it would get.
 */
static bool
check_watch(Watch *request, LOCKMODE lockmode)
{
	Span start = cstring_span(linitial(request->literals));
	bool is_prefix = placeholder_count(request) > 0;
	bool is_installed = true;
	Watch *existing;
	Watch *watch;

	lock_own_table(request->root, lockmode);
	check_columns(request);
	watch = watch_open(request, request->root, false);
	check_length(watch);

	/* A watch that keeps the text of its template also keeps its approval. */
	existing = watch_named(request->root, request->name, request->root);
	request->trigger = existing != NULL ? existing->trigger : InvalidOid;
	request->is_unapproved =
		(existing == NULL || existing->is_unapproved ||
		 strcmp(template_text(existing, false), template_text(request, false)) != 0) &&
		!deserves_approval(request);

	foreach_oid(relid, table_and_partitions(request->root, lockmode))
	{
		existing = watch_named(relid, request->name, request->root);
		watch->has_row_security |= ((Form_pg_class) cached_row(RELOID, relid))->relrowsecurity;
		is_installed &= existing != NULL && existing->firing == TRIGGER_FIRES_ALWAYS &&
						equal(watch_arguments(existing), watch_arguments(request)) &&
						(truncate_trigger_of(relid)->tgenabled == TRIGGER_FIRES_ALWAYS ||
						 !needs_truncate_trigger(relid));
	}
	if (watch->key == NIL)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot watch table %s, which has no primary key", watch->table_name),
				 errhint("REPLICA IDENTITY USING INDEX can serve as the key too.")));
	if (watch->has_row_security && !privilege_protects(start, is_prefix))
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("cannot watch table %s on channels that are not protected", watch->table_name),
			 errdetail("It has row-level security, and anyone could listen to its events."),
			 errhint("The database's owner can call fastnotify_protect(%s%s).",
					 quote_literal_cstr(start.data), is_prefix ? ", prefix => true" : "")));
	if (!is_prefix)
		privilege_require(watch->owner, start, PRIVILEGE_NOTIFY);
	return is_installed;
}

static void
install(void *arg)
{
	const Watch *watch = arg;
	Relation table = table_open(watch->root, NoLock);

	/* A change within a column's type must see this watch, or else commit before its reload. */
	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Oid type = TupleDescAttr(RelationGetDescr(table), i)->atttypid;

		if (type >= FirstNormalObjectId)
			LockDatabaseObject(TypeRelationId, type, 0, ShareLock);
	}
	table_close(table, NoLock);

	reloads_note_tree(watch->root, ShareRowExclusiveLock);
	watch_install(watch);
}

/* Adds a watch, given the arguments for the table, the template and the columns. */
static void
add_watch(Watch *watch, const NullableDatum *arguments)
{
	char *template = TextDatumGetCString(required(arguments[1], "channel template"));
	const char *fault = template_parse(watch, template);

	if (fault != NULL)
		report_bad_template(template, fault);
	watch->root = DatumGetObjectId(required(arguments[0], "table"));
	if (!arguments[2].isnull)
	{
		ArrayIterator names =
			array_create_iterator(DatumGetArrayTypeP(arguments[2].value), 0, NULL);
		NullableDatum name;

		while (array_iterate(names, &name.value, &name.isnull))
			watch->names =
				lappend(watch->names, TextDatumGetCString(required(name, "column name")));
	}

	/* Applications repeat the call at each start, so a first look keeps no writer waiting. */
	if (!check_watch(watch, AccessShareLock) && !check_watch(watch, ShareRowExclusiveLock))
		reloads_run(install, watch, NULL);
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
	const Watch *watch = arg;

	reloads_note_tree(watch->root, AccessExclusiveLock);
	drop_trigger(watch->trigger);
	fit_truncate_trigger(watch->root);
}

/* Drops a table's watch, and tells whether it had that. */
static bool
drop_watch(const char *name, NullableDatum argument)
{
	Oid table = DatumGetObjectId(required(argument, "table"));
	Watch *existing;

	lock_own_table(table, AccessExclusiveLock);
	existing = watch_named(table, name, table);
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

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Watch, watch, watches_of(PG_GETARG_OID(0)))
	{
		List *columns = list_copy_tail(watch->names, placeholder_count(watch));

		if (watch->trigger != watch->origin)
			continue;
		tuplestore_putvalues(
			result->setResult, result->setDesc,
			(Datum[]){
				CStringGetTextDatum(watch->name), CStringGetTextDatum(template_text(watch, true)),
				PointerGetDatum(strlist_to_textarray(columns)), BoolGetDatum(watch->changes_only),
				BoolGetDatum(watch->old_values), BoolGetDatum(trigger_fires(watch->firing))},
			(bool[]){watch->name[0] == '\0', watch->literals == NIL, columns == NIL, false, false,
					 false});
	}
	return (Datum) 0;
}
