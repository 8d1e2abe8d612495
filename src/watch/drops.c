/*
 * drops.c
 *	  Announces the rows of watched tables and partitions that are about to be dropped.
 *
 * This runs before the statement: by the time that the server reports a table's removal, its
 * triggers, its key and its long values are gone.  If the statement fails, its events are
 * rolled back with it.  Errors in the statement are left to the server, so a table that the
 * user may not drop is passed over, and is not locked.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_namespace.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "watch/bulk.h"
#include "watch/drops.h"
#include "watch/install.h"

static bool
may_drop(Oid table)
{
	HeapTuple schema = SearchSysCache1(NAMESPACEOID, ObjectIdGetDatum(get_rel_namespace(table)));
	Oid schema_owner;

	if (!HeapTupleIsValid(schema))
		return false;
	schema_owner = ((Form_pg_namespace) GETSTRUCT(schema))->nspowner;
	ReleaseSysCache(schema);
	return can_be_watched(table) &&
		   (owns_table(table) || has_privs_of_role(GetUserId(), schema_owner));
}

/* Takes the locks that DROP TABLE takes, in its order, and announces the table's rows. */
static void
announce_table(Oid table, const List *ancestors)
{
	Watch *definition;
	ListCell *cell;

	/* Another session's temporary table can be dropped, but not read. */
	if (!may_drop(table) || isOtherTempNamespace(get_rel_namespace(table)))
		return;
	if (ancestors != NIL)
		LockRelationOid(linitial_oid(ancestors), AccessExclusiveLock);
	LockRelationOid(table, AccessExclusiveLock);
	if (!may_drop(table))
		return;

	definition = definition_of_table(table);
	if (definition != NULL && definition->root != table)
		bulk_departure(definition, table);
	foreach(cell, definitions_under(table, AccessExclusiveLock))
	{
		definition = lfirst(cell);
		bulk_departure(definition, definition->root);
	}
}

static void
announce_tables(const List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		Oid table = lfirst_oid(cell);
		List *ancestors = get_rel_relispartition(table) ? get_partition_ancestors(table) : NIL;

		/* A partition goes with its ancestor. */
		if (list_length(list_difference_oid(ancestors, tables)) == list_length(ancestors))
			announce_table(table, ancestors);
	}
}

static List *
tables_named(const List *names)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, names)
		tables = list_append_unique_oid(
			tables, RangeVarGetRelid(makeRangeVarFromNameList(lfirst(cell)), NoLock, true));
	return tables;
}

static List *
watched_tables_in(const List *schema_names)
{
	List *schemas = NIL;
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, schema_names)
		schemas = lappend_oid(schemas, get_namespace_oid(strVal(lfirst(cell)), true));
	foreach(cell, watched_tables())
		if (list_member_oid(schemas, get_rel_namespace(lfirst_oid(cell))))
			tables = lappend_oid(tables, lfirst_oid(cell));
	return tables;
}

void
announce_drop(const DropStmt *statement)
{
	if (statement->removeType == OBJECT_TABLE && any_table_is_watched())
		announce_tables(tables_named(statement->objects));
	else if (statement->removeType == OBJECT_SCHEMA && statement->behavior == DROP_CASCADE)
		announce_tables(watched_tables_in(statement->objects));
}

void
announce_drop_owned(const DropOwnedStmt *statement)
{
	List *roles = NIL;
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, statement->roles)
		roles = lappend_oid(roles, get_rolespec_oid(lfirst(cell), true));
	foreach(cell, watched_tables())
		if (list_member_oid(roles, table_owner(lfirst_oid(cell))))
			tables = lappend_oid(tables, lfirst_oid(cell));
	announce_tables(tables);
}
