/*
 * definition.c
 *	  What fastnotify_watch() was asked for, as the table's row trigger stores it.
 *
 * The trigger's arguments are all that is stored, so dumps, upgrades and new partitions
 * carry a watch as they carry any trigger.  The arguments are:
 *
 *	  the version of this format, '1';
 *	  the template with the names taken out, such as 't.{}';
 *	  the name of the column for each placeholder;
 *	  the names of the columns for "row".
 *
 * Columns go by name, because their numbers differ between partitions and change in a dump.
 * watch.c keeps the names up to date.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "nodes/value.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "base/message.h"
#include "watch/definition.h"

#define FORMAT_VERSION "1"
#define FIRST_COLUMN_ARGUMENT 2

static void
report_bad_template(const char *template, const char *detail)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid channel template \"%.200s\"", template),
					errdetail_internal("%s", detail)));
}

/* Checks that a template can give valid names, and that different values give different ones. */
static void
check_literals(const char *template, const List *literals)
{
	size_t length = 0;

	for (int i = 0; i < list_length(literals); i++)
	{
		const char *literal = list_nth(literals, i);
		bool separates = i > 0 && i < list_length(literals) - 1;

		if (separates && (literal[0] == '\0' || literal[0] == '%' || IS_HIGHBIT_SET(literal[0])))
			report_bad_template(template, _("The text between two placeholders must start with an "
											"ASCII character other than \"%\"."));
		length += strlen(literal);
	}
	if (length > MAX_CHANNEL_LENGTH || template[0] == '\0')
		report_bad_template(template,
							psprintf(_("A channel name has 1 to %d bytes."), MAX_CHANNEL_LENGTH));
}

/* Makes a definition from a template, with the names that stand in its placeholders. */
Watch *
definition_parse(const char *template)
{
	Watch *definition = palloc0(sizeof(Watch));
	StringInfoData literal;

	initStringInfo(&literal);
	for (const char *next = template; *next != '\0'; next++)
	{
		size_t length;

		CHECK_FOR_INTERRUPTS();
		if (*next != '{' && *next != '}')
			appendStringInfoChar(&literal, *next);
		else if (next[1] == *next)
			appendStringInfoChar(&literal, *next++);
		else if (*next == '{' && next[1 + (length = strcspn(next + 1, "{}"))] == '}')
		{
			definition->literals = lappend(definition->literals, pstrdup(literal.data));
			definition->columns = lappend(definition->columns, pnstrdup(next + 1, length));
			resetStringInfo(&literal);
			next += 1 + length;
			if (list_length(definition->columns) > MAX_CHANNEL_LENGTH)
				report_bad_template(template, _("It has too many placeholders."));
		}
		else
			report_bad_template(template, _("A brace is unmatched. Double it to make it text."));
	}
	definition->literals = lappend(definition->literals, literal.data);
	check_literals(template, definition->literals);
	return definition;
}

/* Returns the first position of a name in definition->columns, or -1. */
int
definition_position(const Watch *definition, const char *column)
{
	for (int i = 0; i < list_length(definition->columns); i++)
		if (strcmp(list_nth(definition->columns, i), column) == 0)
			return i;
	return -1;
}

/* Returns the row trigger's arguments, as a list of String nodes. */
List *
definition_arguments(const Watch *definition)
{
	StringInfoData pattern;
	List *arguments;
	ListCell *cell;

	initStringInfo(&pattern);
	foreach(cell, definition->literals)
	{
		if (foreach_current_index(cell) > 0)
			appendStringInfoString(&pattern, "{}");
		for (const char *next = lfirst(cell); *next != '\0'; next++)
		{
			if (*next == '{' || *next == '}')
				appendStringInfoChar(&pattern, *next);
			appendStringInfoChar(&pattern, *next);
		}
	}
	arguments = list_make2(makeString(FORMAT_VERSION), makeString(pattern.data));
	foreach(cell, definition->columns)
		arguments = lappend(arguments, makeString(lfirst(cell)));
	return arguments;
}

/* Returns a copy of a trigger's catalog row, or NULL. */
static HeapTuple
fetch_trigger(Oid trigger)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(trigger));
	scan = systable_beginscan(catalog, TriggerOidIndexId, true, NULL, 1, &key);
	tuple = heap_copytuple(systable_getnext(scan));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tuple;
}

/* Returns the table from whose trigger this one was cloned, directly or not. */
static Oid
table_of_original(Oid trigger)
{
	for (;;)
	{
		HeapTuple tuple = fetch_trigger(trigger);
		Form_pg_trigger form;

		if (tuple == NULL)
			elog(ERROR, "could not find tuple for trigger %u", trigger);
		form = (Form_pg_trigger) GETSTRUCT(tuple);
		if (!OidIsValid(form->tgparentid))
			return form->tgrelid;
		trigger = form->tgparentid;
	}
}

/* Reads the definition from a table's row trigger. */
Watch *
definition_of_trigger(Oid table, const Trigger *trigger)
{
	Watch *definition = NULL;

	if (trigger->tgnargs >= FIRST_COLUMN_ARGUMENT &&
		strcmp(trigger->tgargs[0], FORMAT_VERSION) == 0)
		definition = definition_parse(trigger->tgargs[1]);
	if (definition == NULL ||
		trigger->tgnargs < FIRST_COLUMN_ARGUMENT + placeholder_count(definition))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("trigger \"%s\" has arguments that this version of fastnotify does "
							   "not understand",
							   trigger->tgname),
						errhint("Call fastnotify_unwatch(), and then fastnotify_watch().")));

	definition->columns = NIL;
	for (int i = FIRST_COLUMN_ARGUMENT; i < trigger->tgnargs; i++)
		definition->columns = lappend(definition->columns, pstrdup(trigger->tgargs[i]));
	definition->is_enabled = trigger->tgenabled != TRIGGER_DISABLED;

	/* This comes last, since reading a catalog can invalidate "trigger". */
	definition->root = trigger->tgisclone ? table_of_original(trigger->tgoid) : table;
	return definition;
}

/* Returns the definition of a table that the caller has locked, or NULL if it is not watched. */
Watch *
definition_of_table(Oid table)
{
	Relation relation = table_open(table, NoLock);
	const Trigger *trigger = find_watch_trigger(relation, true);
	Watch *definition = trigger != NULL ? definition_of_trigger(table, trigger) : NULL;

	table_close(relation, NoLock);
	return definition;
}

/* Locks a locked table's descendants, and returns the definitions whose root is it or one of them. */
List *
definitions_under(Oid table, LOCKMODE lockmode)
{
	List *definitions = NIL;
	ListCell *cell;

	foreach(cell, find_all_inheritors(table, lockmode, NULL))
	{
		Watch *definition = definition_of_table(lfirst_oid(cell));

		if (definition != NULL && definition->root == lfirst_oid(cell))
			definitions = lappend(definitions, definition);
	}
	return definitions;
}

static void
store_arguments(Oid trigger, const List *arguments)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	HeapTuple tuple = fetch_trigger(trigger);
	int column = Anum_pg_trigger_tgargs;
	bool is_null = false;
	StringInfoData bytes;
	Datum value;
	ListCell *cell;

	initStringInfo(&bytes);
	foreach(cell, arguments)
		appendBinaryStringInfo(&bytes, strVal(lfirst(cell)), strlen(strVal(lfirst(cell))) + 1);
	value = PointerGetDatum(cstring_to_text_with_len(bytes.data, bytes.len));
	tuple =
		heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), 1, &column, &value, &is_null);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
}

/* Replaces a name in one table's trigger, if it has one.  The caller has locked the table. */
void
definition_rename_column(Oid table, const char *old_name, const char *new_name)
{
	Relation relation = table_open(table, NoLock);
	const Trigger *trigger = find_watch_trigger(relation, true);
	Oid trigger_oid = trigger != NULL ? trigger->tgoid : InvalidOid;
	Watch *definition = trigger != NULL ? definition_of_trigger(table, trigger) : NULL;
	ListCell *cell;

	if (definition != NULL && definition_position(definition, old_name) >= 0)
	{
		foreach(cell, definition->columns)
			if (strcmp(lfirst(cell), old_name) == 0)
				lfirst(cell) = pstrdup(new_name);
		store_arguments(trigger_oid, definition_arguments(definition));
		CacheInvalidateRelcache(relation);
	}
	table_close(relation, NoLock);
}

/* Returns the OID of the triggers' function, which is invalid if this database lacks it. */
Oid
watch_trigger_function(void)
{
	return GetSysCacheOid3(
		PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("fastnotify_watch_trigger"),
		PointerGetDatum(buildoidvector(NULL, 0)), ObjectIdGetDatum(PG_CATALOG_NAMESPACE));
}

/*
 * Returns a table's trigger for rows or for TRUNCATE, or NULL.  The result points into the
 * relation cache, so use it before taking any further lock.
 */
const Trigger *
find_watch_trigger(Relation table, bool for_rows)
{
	Oid function = watch_trigger_function();

	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &table->trigdesc->triggers[i];

		if (trigger->tgfoid == function && (TRIGGER_FOR_ROW(trigger->tgtype) != 0) == for_rows)
			return trigger;
	}
	return NULL;
}

/* Returns the tables that have a row trigger of ours, up to the given number. */
static List *
find_watched_tables(int limit)
{
	Oid function = watch_trigger_function();
	List *tables = NIL;
	Relation catalog;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	if (!OidIsValid(function))
		return NIL;
	catalog = table_open(DependRelationId, AccessShareLock);
	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(ProcedureRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(function));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, lengthof(keys), keys);
	while (list_length(tables) < limit && (tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend dependent = (Form_pg_depend) GETSTRUCT(tuple);
		HeapTuple trigger =
			dependent->classid == TriggerRelationId ? fetch_trigger(dependent->objid) : NULL;

		if (trigger != NULL && TRIGGER_FOR_ROW(((Form_pg_trigger) GETSTRUCT(trigger))->tgtype))
			tables = lappend_oid(tables, ((Form_pg_trigger) GETSTRUCT(trigger))->tgrelid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tables;
}

/* Tells whether a relation exists and is a table. */
bool
can_be_watched(Oid relation)
{
	char kind = get_rel_relkind(relation);

	return kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE;
}

/*
 * Returns the tables that a change of a locked relation's columns starts from, and locks them.
 * That is the relation itself or, for a composite type, the tables of that type.
 */
List *
tables_with_columns_of(Oid relation)
{
	List *tables = NIL;
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	if (can_be_watched(relation))
		return list_make1_oid(relation);
	if (get_rel_relkind(relation) != RELKIND_COMPOSITE_TYPE || !any_table_is_watched())
		return NIL;

	catalog = table_open(RelationRelationId, AccessShareLock);
	ScanKeyInit(&key, Anum_pg_class_reloftype, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(get_rel_type_id(relation)));
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Oid table = ((Form_pg_class) GETSTRUCT(tuple))->oid;

		LockRelationOid(table, AccessExclusiveLock);
		if (can_be_watched(table))
			tables = lappend_oid(tables, table);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tables;
}

bool
any_table_is_watched(void)
{
	return find_watched_tables(1) != NIL;
}

/* Returns the OIDs of all watched tables and their partitions, and locks none. */
List *
watched_tables(void)
{
	return find_watched_tables(INT_MAX);
}
