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

#include "access/htup_details.h"
#include "catalog/dependency.h"
#include "catalog/pg_inherits.h"
#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "watch/install.h"

#define ROW_TRIGGER_NAME "_fastnotify_watch"
#define TRUNCATE_TRIGGER_NAME "zz_fastnotify_watch"

/* Tells whether a relation exists and is a table. */
bool
can_be_watched(Oid relation)
{
	char kind = get_rel_relkind(relation);

	return kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE;
}

/* Locks and returns the partitions at all levels, after the table itself. */
List *
table_and_partitions(Oid table, LOCKMODE lockmode)
{
	if (get_rel_relkind(table) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(table);
	return find_all_inheritors(table, lockmode, NULL);
}

/* Creates a trigger that also fires for what a logical subscriber applies. */
static void
create_trigger(Oid table, CreateTrigStmt *statement)
{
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

static bool
needs_truncate_trigger(Oid table, const List *definitions)
{
	ListCell *cell;

	foreach(cell, definitions)
		if (((Watch *) lfirst(cell))->root == table || get_rel_relkind(table) == RELKIND_RELATION)
			return true;
	return false;
}

/* Gives a table the trigger for TRUNCATE, or takes it away, as its watches require. */
void
fit_truncate_trigger(Oid table)
{
	Form_pg_trigger existing;
	bool is_needed = needs_truncate_trigger(table, definitions_of(table, &existing));
	CreateTrigStmt statement = {.type = T_CreateTrigStmt,
								.replace = existing != NULL,
								.trigname = TRUNCATE_TRIGGER_NAME,
								.timing = TRIGGER_TYPE_BEFORE,
								.events = TRIGGER_TYPE_TRUNCATE};

	if (existing != NULL)
		statement.trigname = NameStr(existing->tgname);
	if (is_needed && (existing == NULL || existing->tgenabled != TRIGGER_FIRES_ALWAYS))
		create_trigger(table, &statement);
	else if (!is_needed && existing != NULL)
		drop_trigger(existing->oid);
}

/* Names a watch's row trigger.  A hash stands in for the end of a name that is too long. */
static char *
row_trigger_name(const char *watch)
{
	char *name = psprintf(ROW_TRIGGER_NAME "%s%s", watch[0] != '\0' ? "_" : "", watch);
	int length = strlen(name);

	if (length < NAMEDATALEN)
		return name;
	return psprintf("%.*s_%08x", pg_mbcliplen(name, length, NAMEDATALEN - sizeof("_12345678")),
					name, hash_bytes((unsigned char *) name, length));
}

/* Makes a watch's row trigger, in place of that of another watch unless "replaced" is NULL. */
void
install_watch(const Watch *definition, const Watch *replaced)
{
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);
	HeapTuple old = replaced ? newest_catalog_row(TriggerRelationId, replaced->trigger) : NULL;

	statement->replace = old != NULL;
	statement->trigname = old != NULL ? NameStr(((Form_pg_trigger) GETSTRUCT(old))->tgname)
									  : row_trigger_name(definition->name);
	statement->row = true;
	statement->timing = TRIGGER_TYPE_AFTER;
	statement->events = TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE;
	statement->args = definition_arguments(definition);
	create_trigger(definition->root, statement);
}

/* Tells whether the table and its partitions have just the triggers that the watch would get. */
bool
is_installed(const Watch *definition)
{
	List *arguments = definition_arguments(definition);
	ListCell *cell;

	foreach(cell, table_and_partitions(definition->root, NoLock))
	{
		Watch *existing = definition_named(lfirst_oid(cell), definition->name);
		Form_pg_trigger truncate;

		if (existing == NULL || existing->root != definition->root ||
			existing->firing != TRIGGER_FIRES_ALWAYS ||
			!equal(definition_arguments(existing), arguments))
			return false;
		if (needs_truncate_trigger(lfirst_oid(cell), definitions_of(lfirst_oid(cell), &truncate)) &&
			(truncate == NULL || truncate->tgenabled != TRIGGER_FIRES_ALWAYS))
			return false;
	}
	return true;
}

void
require_table_owner(Oid table)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(table));
	Form_pg_class form;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation with OID %u does not exist", table)));
	form = (Form_pg_class) GETSTRUCT(tuple);
	if (!has_privs_of_role(GetUserId(), form->relowner))
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(form->relkind),
					   NameStr(form->relname));
}
