/*
 * definition.c
 *	  What a watch was asked for, as its row trigger stores it.
 *
 * The trigger's arguments are all that is stored, so dumps, upgrades and new partitions
 * carry a watch as they carry any trigger.  The arguments are:
 *
 *	  the version of this format: '1', or '2' with a letter for each option, a colon and the name;
 *	  the template with the names taken out, such as 't.{}';
 *	  the name of the column for each placeholder;
 *	  the names of the columns for "row".
 *
 * Version 1 is written wherever it is enough.  Columns go by name, because their numbers differ
 * between partitions and change in a dump.
 */
#include "postgres.h"

#include "catalog/indexing.h"
#include "utils/inval.h"

#include "watch/internal.h"

#define CHANGES_ONLY "c"
#define OLD_VALUES "o"
#define UNAPPROVED "u"

/* Takes the literals and the placeholders' names from a template, or returns what is wrong. */
const char *
template_parse(Watch *watch, const char *template)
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
			if (watch->literals != NIL &&
				(literal.len == 0 || literal.data[0] == '%' || IS_HIGHBIT_SET(literal.data[0])))
				return _("The text between two placeholders must start with an ASCII character "
						 "other than \"%\".");
			watch->literals = lappend(watch->literals, pstrdup(literal.data));
			watch->names = lappend(watch->names, pnstrdup(next + 1, length));
			resetStringInfo(&literal);
			next += 1 + length;
			if (list_length(watch->names) > MAX_CHANNEL_LENGTH)
				return _("It has too many placeholders.");
		}
		else
			return _("A brace is unmatched. Double it to make it text.");
	}
	watch->literals = lappend(watch->literals, pstrdup(literal.data));
	pfree(literal.data);
	return NULL;
}

char *
template_text(const Watch *watch, bool with_names)
{
	StringInfoData template;

	initStringInfo(&template);
	for (int i = 0; i < list_length(watch->literals); i++)
	{
		if (i > 0)
			appendStringInfo(&template, "{%s}",
							 with_names ? (char *) list_nth(watch->names, i - 1) : "");
		for (const char *next = list_nth(watch->literals, i); *next != '\0'; next++)
			appendBinaryStringInfo(&template, (char[]){*next, *next}, strchr("{}", *next) ? 2 : 1);
	}
	return template.data;
}

/* Returns the row trigger's arguments, as a list of String nodes. */
List *
watch_arguments(const Watch *watch)
{
	char *head = psprintf("2%s%s%s:%s", watch->changes_only ? CHANGES_ONLY : "",
						  watch->old_values ? OLD_VALUES : "",
						  watch->is_unapproved ? UNAPPROVED : "", watch->name);
	List *arguments = list_make2(makeString(strcmp(head, "2:") == 0 ? "1" : head),
								 makeString(template_text(watch, false)));

	foreach_ptr(char, name, watch->names)
		arguments = lappend(arguments, makeString(name));
	return arguments;
}

/* Raises no error for unknown arguments, since a trigger that has them must stay removable. */
static void
read_arguments(Watch *watch, int count, char *next)
{
	const char *head = count < 2 ? "" : strcmp(next, "1") == 0 ? "2:" : next;
	size_t length = head[0] == '2' ? 1 + strspn(head + 1, CHANGES_ONLY OLD_VALUES UNAPPROVED) : 0;
	Watch template = {0};

	if (length == 0 || head[length] != ':' ||
		template_parse(&template, next += strlen(next) + 1) != NULL ||
		count < 2 + placeholder_count(&template))
		return;
	watch->literals = template.literals;
	watch->name = pstrdup(head + length + 1);
	watch->changes_only = strcspn(head, CHANGES_ONLY) < length;
	watch->old_values = strcspn(head, OLD_VALUES) < length;
	watch->is_unapproved = strcspn(head, UNAPPROVED) < length;
	for (int i = 2; i < count; i++)
		watch->names = lappend(watch->names, next += strlen(next) + 1);
}

List *
watches_of(Oid table)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	List *watches = NIL;

	foreach_ptr(HeapTupleData, tuple, our_triggers(table, true))
	{
		Form_pg_trigger row = (Form_pg_trigger) GETSTRUCT(tuple);
		Watch *watch = palloc(sizeof(Watch));
		bool is_null;
		Datum bytes = heap_getattr(tuple, Anum_pg_trigger_tgargs, catalog->rd_att, &is_null);

		*watch = (Watch){.name = "", .relid = table, .trigger = row->oid, .firing = row->tgenabled};
		read_arguments(watch, row->tgnargs, VARDATA_ANY(DatumGetByteaPP(bytes)));

		/* Climb from a clone to its original.  A partition has no ancestors while it is detached. */
		do
		{
			watch->origin = row->oid;
			watch->root = row->tgrelid;
			if (OidIsValid(row->tgparentid) && get_partition_ancestors(watch->root) == NIL &&
				has_superclass(watch->root))
				watch->firing = TRIGGER_DISABLED;
		} while (OidIsValid(row->tgparentid) &&
				 (row = newest_catalog_row(TriggerRelationId, row->tgparentid)) != NULL);
		watches = lappend(watches, watch);
	}
	table_close(catalog, AccessShareLock);
	return watches;
}

/* Returns the watch of a table's row trigger, or NULL. */
Watch *
watch_with_trigger(Oid table, Oid trigger)
{
	foreach_ptr(Watch, watch, watches_of(table))
		if (watch->trigger == trigger)
			return watch;
	return NULL;
}

/* Writes the arguments of a locked table's row trigger. */
void
watch_store(const Watch *watch)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	HeapTuple tuple = get_catalog_object_by_oid(catalog, Anum_pg_trigger_oid, watch->trigger);
	StringInfoData bytes;
	Datum value;

	initStringInfo(&bytes);
	foreach_ptr(String, argument, watch_arguments(watch))
		appendBinaryStringInfo(&bytes, argument->sval, strlen(argument->sval) + 1);
	value = PointerGetDatum(cstring_to_text_with_len(bytes.data, bytes.len));
	tuple = heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), 1,
									  (int[]){Anum_pg_trigger_tgargs}, &value, (bool[]){false});
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	CacheInvalidateRelcacheByRelid(watch->relid);
	table_close(catalog, RowExclusiveLock);
}
