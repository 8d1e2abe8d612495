/*
 * install.c
 *	  Creates and drops the triggers of a watched table, which the caller has locked.
 *
 * Each watch is a row trigger, which the server clones to partitions.  It does not clone the
 * trigger for TRUNCATE, so each partition that can hold rows is given its own.  That one serves
 * all of the table's watches.
 *
 * Triggers fire in the order of their names.  Ours are named so that they come closest to the
 * change itself: first of those after it, and last of those before it.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "mb/pg_wchar.h"

#include "watch/internal.h"

#define ROW_TRIGGER_NAME "_fastnotify_watch"
#define TRUNCATE_TRIGGER_NAME "zz_fastnotify_watch"

/* Creates a trigger that also fires for what a logical subscriber applies, or replaces one. */
static void
create_trigger(Oid table, Oid replaced, CreateTrigStmt *statement)
{
	Form_pg_trigger old = newest_catalog_row(TriggerRelationId, replaced);

	statement->type = T_CreateTrigStmt;
	statement->replace = old != NULL;
	if (old != NULL)
		statement->trigname = NameStr(old->tgname);
	statement->funcname =
		list_make2(makeString("pg_catalog"), makeString("fastnotify_watch_trigger"));
	CreateTriggerFiringOn(statement, NULL, table, InvalidOid, InvalidOid, InvalidOid,
						  watch_trigger_function(), InvalidOid, NULL, false, false,
						  TRIGGER_FIRES_ALWAYS);
	CommandCounterIncrement();
}

void
drop_trigger(Oid trigger)
{
	performDeletion(&(ObjectAddress){TriggerRelationId, trigger, 0}, DROP_RESTRICT, 0);
}

/* Returns a table's trigger for TRUNCATE.  If it has none, that is all zeroes. */
const FormData_pg_trigger *
truncate_trigger_of(Oid table)
{
	static const FormData_pg_trigger none;
	List *triggers = our_triggers(table, false);

	return triggers != NIL ? (Form_pg_trigger) GETSTRUCT((HeapTuple) linitial(triggers)) : &none;
}

bool
needs_truncate_trigger(Oid table)
{
	foreach_ptr(Watch, watch, watches_of(table))
		if (watch->root == table || get_rel_relkind(table) == RELKIND_RELATION)
			return true;
	return false;
}

/* Gives a table the trigger for TRUNCATE, or takes it away, as its watches require. */
void
fit_truncate_trigger(Oid table)
{
	const FormData_pg_trigger *existing = truncate_trigger_of(table);
	bool is_needed = needs_truncate_trigger(table);

	if (is_needed && existing->tgenabled != TRIGGER_FIRES_ALWAYS)
		create_trigger(table, existing->oid,
					   &(CreateTrigStmt){.trigname = TRUNCATE_TRIGGER_NAME,
										 .timing = TRIGGER_TYPE_BEFORE,
										 .events = TRIGGER_TYPE_TRUNCATE});
	else if (!is_needed && OidIsValid(existing->oid))
		drop_trigger(existing->oid);
}

/* Makes all triggers of a watch.  Its row trigger replaces "trigger", if that is valid. */
void
watch_install(const Watch *watch)
{
	char *name = psprintf(ROW_TRIGGER_NAME "%s%s", watch->name[0] != '\0' ? "_" : "", watch->name);
	int length = strlen(name);

	/* A hash stands in for the end of a name that is too long. */
	if (length >= NAMEDATALEN)
		name = psprintf("%.*s_%08x", pg_mbcliplen(name, length, NAMEDATALEN - sizeof("_12345678")),
						name, hash_bytes((unsigned char *) name, length));
	create_trigger(watch->root, watch->trigger,
				   &(CreateTrigStmt){.trigname = name,
									 .args = watch_arguments(watch),
									 .row = true,
									 .timing = TRIGGER_TYPE_AFTER,
									 .events = TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE |
											   TRIGGER_TYPE_DELETE});
	foreach_oid(table, table_and_partitions(watch->root, NoLock))
		fit_truncate_trigger(table);
}
