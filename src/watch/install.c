/*
 * install.c
 *	  Creates and drops the triggers of a watched table.
 *
 * The row trigger holds the definition, and the server clones it to partitions.  It does not
 * clone the trigger for TRUNCATE, so each partition that can hold rows is given its own.
 *
 * Triggers fire in the order of their names.  Ours are named so that they come closest to the
 * change itself: first of those after it, and last of those before it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "watch/bulk.h"
#include "watch/install.h"

#define ROW_TRIGGER_NAME "_fastnotify_watch"
#define TRUNCATE_TRIGGER_NAME "zz_fastnotify_watch"

/* Returns the OID of a table's trigger for rows or for TRUNCATE and, if asked, its name. */
static Oid
existing_trigger(Oid table, bool for_rows, char **name)
{
	Relation relation = table_open(table, NoLock);
	const Trigger *trigger = find_watch_trigger(relation, for_rows);
	Oid oid = trigger != NULL ? trigger->tgoid : InvalidOid;

	if (trigger != NULL && name != NULL)
		*name = pstrdup(trigger->tgname);
	table_close(relation, NoLock);
	return oid;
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

static bool
drop_trigger(Oid table, bool for_rows)
{
	ObjectAddress trigger;

	ObjectAddressSet(trigger, TriggerRelationId, existing_trigger(table, for_rows, NULL));
	if (!OidIsValid(trigger.objectId))
		return false;
	performDeletion(&trigger, DROP_RESTRICT, 0);
	return true;
}

static void
install_truncate_trigger(Oid table)
{
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);

	statement->trigname = TRUNCATE_TRIGGER_NAME;
	statement->timing = TRIGGER_TYPE_BEFORE;
	statement->events = TRIGGER_TYPE_TRUNCATE;
	if (!OidIsValid(existing_trigger(table, false, NULL)))
		create_trigger(table, statement);
}

/* Gives a trigger for TRUNCATE to each of a table's leaves that lacks it. */
void
install_truncate_triggers(Oid table)
{
	ListCell *cell;

	foreach(cell, leaf_tables(table))
		install_truncate_trigger(lfirst_oid(cell));
}

void
remove_truncate_triggers(Oid table)
{
	ListCell *cell;

	foreach(cell, leaf_tables(table))
		drop_trigger(lfirst_oid(cell), false);
}

/* Watches a table, in place of how it was watched before. */
void
install_watch(const Watch *definition)
{
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);

	statement->trigname = ROW_TRIGGER_NAME;
	statement->replace = OidIsValid(existing_trigger(definition->root, true, &statement->trigname));
	statement->row = true;
	statement->timing = TRIGGER_TYPE_AFTER;
	statement->events = TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE;
	statement->args = definition_arguments(definition);
	create_trigger(definition->root, statement);

	install_truncate_trigger(definition->root);
	install_truncate_triggers(definition->root);
}

/* Stops watching a table, and tells whether it was watched. */
bool
remove_watch(Oid table)
{
	bool was_watched = drop_trigger(table, true);

	drop_trigger(table, false);
	if (was_watched)
		remove_truncate_triggers(table);
	return was_watched;
}

/* Returns a table's owner, or InvalidOid if there is no such table. */
Oid
table_owner(Oid table)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;
	ReleaseSysCache(tuple);
	return owner;
}

/* Tells whether a table exists, and the current user has the rights of its owner. */
bool
owns_table(Oid table)
{
	Oid owner = table_owner(table);

	return OidIsValid(owner) && has_privs_of_role(GetUserId(), owner);
}

void
require_table_owner(Oid table)
{
	char *name = get_rel_name(table);

	if (name == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation with OID %u does not exist", table)));
	if (!owns_table(table))
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(table)), name);
}
