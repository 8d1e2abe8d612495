/*
 * definition.c
 *	  What a watch was asked for, as its row trigger stores it.
 *
 * The trigger's arguments are all that is stored, so dumps, upgrades and new partitions
 * carry a watch as they carry any trigger.  The arguments are:
 *
 *	  the version of this format, '1' or '2';
 *	  the template with the names taken out, such as 't.{}';
 *	  only in version 2, the watch's name, and then a letter for each of its options;
 *	  the name of the column for each placeholder;
 *	  the names of the columns for "row".
 *
 * Version 1 is written wherever it is enough.  Columns go by name, because their numbers differ
 * between partitions and change in a dump.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/indexing.h"
#include "catalog/objectaddress.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"

#include "base/compat.h"
#include "base/message.h"
#include "watch/definition.h"

#define CHANGES_ONLY "c"
#define OLD_VALUES "o"
#define UNAPPROVED "u"

/* Takes the literals and the placeholders' names from a template, or returns what is wrong. */
const char *
definition_parse(Watch *definition, const char *template)
{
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
			/* Without a separator that can be escaped, different values could give one name. */
			if (definition->literals != NIL &&
				(literal.len == 0 || literal.data[0] == '%' || IS_HIGHBIT_SET(literal.data[0])))
				return _("The text between two placeholders must start with an ASCII character "
						 "other than \"%\".");
			definition->literals = lappend(definition->literals, pstrdup(literal.data));
			definition->columns = lappend(definition->columns, pnstrdup(next + 1, length));
			resetStringInfo(&literal);
			next += 1 + length;
			if (list_length(definition->columns) > MAX_CHANNEL_LENGTH)
				return _("It has too many placeholders.");
		}
		else
			return _("A brace is unmatched. Double it to make it text.");
	}
	definition->literals = lappend(definition->literals, literal.data);
	return NULL;
}

char *
definition_template(const Watch *definition, bool with_names)
{
	StringInfoData template;

	initStringInfo(&template);
	for (int i = 0; i < list_length(definition->literals); i++)
	{
		if (i > 0)
			appendStringInfo(&template, "{%s}",
							 with_names ? (char *) list_nth(definition->columns, i - 1) : "");
		for (const char *next = list_nth(definition->literals, i); *next != '\0'; next++)
		{
			if (*next == '{' || *next == '}')
				appendStringInfoChar(&template, *next);
			appendStringInfoChar(&template, *next);
		}
	}
	return template.data;
}

/* Tells whether two templates differ at most in the columns that they name. */
bool
definitions_share_text(const Watch *a, const Watch *b)
{
	return strcmp(definition_template(a, false), definition_template(b, false)) == 0;
}

/* Returns the row trigger's arguments, as a list of String nodes. */
List *
definition_arguments(const Watch *definition)
{
	Node *template = (Node *) makeString(definition_template(definition, false));
	char *options = psprintf("%s%s%s", definition->changes_only ? CHANGES_ONLY : "",
							 definition->old_values ? OLD_VALUES : "",
							 definition->is_unapproved ? UNAPPROVED : "");
	List *arguments = list_make2(makeString("1"), template);
	ListCell *cell;

	if (definition->name[0] != '\0' || options[0] != '\0')
		arguments = list_make4(makeString("2"), template, makeString(definition->name),
							   makeString(options));
	foreach(cell, definition->columns)
		arguments = lappend(arguments, makeString(lfirst(cell)));
	return arguments;
}

/* Raises no error for unknown arguments, since a trigger that has them must stay removable. */
static Watch *
read_arguments(int count, char **arguments)
{
	Watch *definition = palloc0(sizeof(Watch));
	bool is_second =
		count >= 4 && strcmp(arguments[0], "2") == 0 &&
		strspn(arguments[3], CHANGES_ONLY OLD_VALUES UNAPPROVED) == strlen(arguments[3]);
	int first_column = is_second ? 4 : 2;

	if (!(is_second || (count >= 2 && strcmp(arguments[0], "1") == 0)) ||
		definition_parse(definition, arguments[1]) != NULL ||
		count < first_column + placeholder_count(definition))
		definition->literals = NIL;
	definition->name = pstrdup(is_second ? arguments[2] : "");
	definition->changes_only = is_second && strstr(arguments[3], CHANGES_ONLY) != NULL;
	definition->old_values = is_second && strstr(arguments[3], OLD_VALUES) != NULL;
	definition->is_unapproved =
		is_second && definition->literals != NIL && strstr(arguments[3], UNAPPROVED) != NULL;
	definition->columns = NIL;
	for (int i = first_column; i < count; i++)
		definition->columns = lappend(definition->columns, pstrdup(arguments[i]));
	return definition;
}

/* Reads the definition from a table's row trigger. */
Watch *
definition_of_trigger(Oid table, const Trigger *trigger)
{
	Watch *definition = read_arguments(trigger->tgnargs, trigger->tgargs);
	Oid next = trigger->tgisclone ? trigger->tgoid : InvalidOid;
	HeapTuple tuple;

	definition->trigger = definition->origin = trigger->tgoid;
	definition->root = table;
	definition->firing = trigger->tgenabled;

	/* Climb from a clone to its original.  A partition has no ancestors while it is detached. */
	while (OidIsValid(next) && (tuple = newest_catalog_row(TriggerRelationId, next)) != NULL)
	{
		definition->origin = next;
		definition->root = ((Form_pg_trigger) GETSTRUCT(tuple))->tgrelid;
		next = ((Form_pg_trigger) GETSTRUCT(tuple))->tgparentid;
		if (OidIsValid(next) && get_partition_ancestors(definition->root) == NIL &&
			has_superclass(definition->root))
			definition->firing = TRIGGER_DISABLED;
	}
	return definition;
}

static Watch *
definition_of_row(HeapTuple tuple, TupleDesc descriptor)
{
	Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(tuple);
	Trigger trigger = {.tgoid = form->oid,
					   .tgenabled = form->tgenabled,
					   .tgisclone = OidIsValid(form->tgparentid),
					   .tgnargs = form->tgnargs,
					   .tgargs = palloc(form->tgnargs * sizeof(char *))};
	bool is_null;
	char *next = VARDATA_ANY(
		DatumGetByteaPP(heap_getattr(tuple, Anum_pg_trigger_tgargs, descriptor, &is_null)));

	for (int i = 0; i < form->tgnargs; i++, next += strlen(next) + 1)
		trigger.tgargs[i] = next;
	return definition_of_trigger(form->tgrelid, &trigger);
}

/* Returns a table's watches and, if asked, its trigger for TRUNCATE or NULL.  It takes no lock. */
List *
definitions_of(Oid table, Form_pg_trigger *truncate_trigger)
{
	Oid function = watch_trigger_function();
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *definitions = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	if (truncate_trigger != NULL)
		*truncate_trigger = NULL;
	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(tuple);

		if (form->tgfoid == function && TRIGGER_FOR_ROW(form->tgtype))
			definitions = lappend(definitions, definition_of_row(tuple, RelationGetDescr(catalog)));
		else if (form->tgfoid == function && truncate_trigger != NULL)
			*truncate_trigger = (Form_pg_trigger) GETSTRUCT(heap_copytuple(tuple));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return definitions;
}

/* Returns a table's watch of that name, or NULL. */
Watch *
definition_named(Oid table, const char *name)
{
	ListCell *cell;

	foreach(cell, definitions_of(table, NULL))
		if (strcmp(((Watch *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

/* Writes the arguments of a locked table's row trigger. */
void
definition_store(Oid table, const Watch *definition)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	HeapTuple tuple = newest_catalog_row(TriggerRelationId, definition->trigger);
	List *arguments = definition_arguments(definition);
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
	((Form_pg_trigger) GETSTRUCT(tuple))->tgnargs = list_length(arguments);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	CacheInvalidateRelcacheByRelid(table);
	table_close(catalog, RowExclusiveLock);
}

/* Follows the renaming of a column, which has locked the table. */
void
definitions_rename_column(Oid table, const char *old_name, const char *new_name)
{
	ListCell *watch;
	ListCell *cell;

	foreach(watch, definitions_of(table, NULL))
	{
		Watch *definition = lfirst(watch);

		foreach(cell, definition->columns)
			if (strcmp(lfirst(cell), old_name) == 0)
				lfirst(cell) = unconstify(char *, new_name);
		if (definition->literals != NIL && list_member_ptr(definition->columns, new_name))
			definition_store(table, definition);
	}
}

/* Returns the OID of the triggers' function, which is invalid if this database lacks it. */
Oid
watch_trigger_function(void)
{
	return GetSysCacheOid3(
		PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("fastnotify_watch_trigger"),
		PointerGetDatum(buildoidvector(NULL, 0)), ObjectIdGetDatum(PG_CATALOG_NAMESPACE));
}

/* Tells whether a trigger in this state fires for ordinary writes. */
bool
trigger_fires(char firing)
{
	return firing == TRIGGER_FIRES_ALWAYS || firing == TRIGGER_FIRES_ON_ORIGIN;
}

/* Returns a copy of an object's catalog row, even if this command has just made it, or NULL. */
HeapTuple
newest_catalog_row(Oid classid, Oid objectid)
{
	Relation catalog = table_open(classid, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, get_object_attnum_oid(classid), BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(objectid));
	scan = systable_beginscan(catalog, get_object_oid_index(classid), true, SnapshotSelf, 1, &key);
	tuple = heap_copytuple(systable_getnext(scan));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tuple;
}

/* Returns copies of the rows of pg_depend that refer to an object. */
List *
dependents_of(Oid classid, Oid objectid)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	List *dependents = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(classid));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(objectid));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, lengthof(keys), keys);
	while (OidIsValid(objectid) && (tuple = systable_getnext(scan)) != NULL)
		dependents = lappend(dependents, GETSTRUCT(heap_copytuple(tuple)));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return dependents;
}
