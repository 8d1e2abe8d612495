/*
 * watch.c
 *	  Follows the commands that change a watched table's rows or columns, and fire no trigger.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/tablecmds.h"
#include "parser/parse_func.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/always_triggers.h"
#include "base/compat.h"
#include "base/utility_call.h"
#include "watch/bulk.h"
#include "watch/drops.h"
#include "watch/install.h"
#include "watch/rewrite.h"
#include "watch/watch.h"

/* A statement that may concern a watched table. */
typedef struct WatchedCommand
{
	Node *statement;
	List *rewrites;
	List *disabled; /* the tables whose events the statement may resume */
} WatchedCommand;

/* Returns the table that a finished statement has named, and still has locked, or InvalidOid. */
static Oid
table_named(const RangeVar *name)
{
	Oid table = RangeVarGetRelid(name, NoLock, true);

	return can_be_watched(table) ? table : InvalidOid;
}

static Watch *
definition_of_named(const RangeVar *name)
{
	Oid table = table_named(name);

	return OidIsValid(table) ? definition_of_table(table) : NULL;
}

/* Follows a command that attaches, detaches or otherwise rearranges partitions. */
static void
after_partition_command(const RangeVar *parent, AlterTableType type, const PartitionCmd *command)
{
	Watch *definition = definition_of_named(parent);

	if (definition == NULL)
		return;
	if (type == AT_AttachPartition)
	{
		install_truncate_triggers(table_named(command->name));
		bulk_arrival(definition, table_named(command->name));
	}
	else if (type == AT_DetachPartition || type == AT_DetachPartitionFinalize)
	{
		remove_truncate_triggers(table_named(command->name));
		bulk_departure(definition, table_named(command->name));
	}
	else
		install_truncate_triggers(table_named(parent));
}

/* Returns the leaves whose row trigger is disabled, if the statement may enable it. */
static List *
before_enabling(AlterTableStmt *statement)
{
	List *disabled = NIL;
	ListCell *cell;
	Oid table;

	if (triggers_enabled_by(statement) == ENABLES_NONE || !any_table_is_watched())
		return NIL;

	/* This checks the user's rights and takes the lock, as the statement is about to. */
	table = AlterTableLookupRelation(statement, AlterTableGetLockLevel(statement->cmds));
	if (!can_be_watched(table) || definition_of_table(table) == NULL)
		return NIL;
	foreach(cell, leaf_tables(table))
	{
		Watch *definition = definition_of_table(lfirst_oid(cell));

		if (definition != NULL && !definition->is_enabled)
			disabled = lappend_oid(disabled, lfirst_oid(cell));
	}
	return disabled;
}

static bool
has_generated_column(Oid table)
{
	Relation relation = table_open(table, NoLock);
	bool found = false;

	for (int i = 0; i < RelationGetNumberOfAttributes(relation); i++)
		found |= TupleDescAttr(RelationGetDescr(relation), i)->attgenerated != '\0';
	table_close(relation, NoLock);
	return found;
}

/*
 * Prepares for merging or splitting partitions, which drops them with their triggers.  A watch on
 * one of them ends as if by DROP TABLE.  The new partitions get their parent's trigger, so events
 * may resume if one of the old had it disabled.  They also compute generated columns anew, by
 * their parent's expression.  In these cases the result is a list of the parent.
 */
static List *
before_replacing_partitions(AlterTableStmt *statement)
{
	List *names = partitions_replaced_by(linitial_node(AlterTableCmd, statement->cmds));
	bool needs_reload = false;
	ListCell *cell;
	Oid parent;

	if (names == NIL || !any_table_is_watched())
		return NIL;

	/* These lookups check the user's rights and take the locks, as the statement is about to. */
	parent = AlterTableLookupRelation(statement, AccessExclusiveLock);
	if (!can_be_watched(parent))
		return NIL;
	foreach(cell, names)
	{
		Oid table = RangeVarGetRelidExtended(lfirst(cell), AccessExclusiveLock, RVR_MISSING_OK,
											 RangeVarCallbackOwnsRelation, NULL);
		Watch *definition = can_be_watched(table) ? definition_of_table(table) : NULL;

		if (definition != NULL && definition->root == table)
			bulk_departure(definition, table);
		else if (definition != NULL && (!definition->is_enabled || has_generated_column(table)))
			needs_reload = true;
	}
	return needs_reload ? list_make1_oid(parent) : NIL;
}

/* Tells clients to reload if events resume, since they have missed what happened meanwhile. */
static void
after_enabling(Oid table, const List *disabled)
{
	ListCell *cell;

	foreach(cell, disabled)
	{
		Watch *definition = definition_of_table(lfirst_oid(cell));

		if (definition != NULL && definition->is_enabled)
		{
			bulk_reset(definition, table, RESET_RELOAD);
			return;
		}
	}
}

static void
after_alter_table(const AlterTableStmt *statement, const WatchedCommand *command)
{
	const AlterTableCmd *first = linitial_node(AlterTableCmd, statement->cmds);

	/* A command about partitions is alone in its statement. */
	if (first->def != NULL && IsA(first->def, PartitionCmd))
		after_partition_command(statement->relation, first->subtype, (PartitionCmd *) first->def);
	rewrites_after(command->rewrites);
	if (command->disabled != NIL)
		after_enabling(table_named(statement->relation), command->disabled);
}

static void
after_create_partition(const CreateStmt *statement)
{
	RangeVar name = *statement->relation;
	Oid table;

	/* The search path may find another table of that name first. */
	name.schemaname = get_namespace_name(RangeVarGetCreationNamespace(&name));
	table = table_named(&name);

	/* With IF NOT EXISTS, the name can be that of anybody's table, which is not yet locked. */
	if (!owns_table(table))
		return;
	LockRelationOid(table, AccessShareLock);
	if (owns_table(table) && definition_of_table(table) != NULL)
		install_truncate_triggers(table);
}

static void
after_rename_column(const RenameStmt *statement)
{
	ListCell *table;
	ListCell *cell;

	foreach(table, tables_with_columns_of(RangeVarGetRelid(statement->relation, NoLock, true)))
	{
		foreach(cell, find_all_inheritors(lfirst_oid(table), NoLock, NULL))
			definition_rename_column(lfirst_oid(cell), statement->subname, statement->newname);
		CommandCounterIncrement();
	}
}

/* Events go out with the owner's rights, so the TRIGGER privilege is not enough to make them. */
static void
after_create_trigger(const CreateTrigStmt *statement)
{
	if (LookupFuncName(statement->funcname, 0, NULL, true) == watch_trigger_function())
		require_table_owner(RangeVarGetRelid(statement->relation, NoLock, false));
}

static bool
may_concern_watches(Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_AlterTableStmt:
			return ((AlterTableStmt *) statement)->cmds != NIL;
		case T_CreateStmt:
			return ((CreateStmt *) statement)->partbound != NULL;
		case T_RenameStmt:
			return ((RenameStmt *) statement)->renameType == OBJECT_COLUMN ||
				   ((RenameStmt *) statement)->renameType == OBJECT_ATTRIBUTE;
		case T_CreateTrigStmt:
			return true;
		default:
			return false;
	}
}

/* Returns NULL if nothing is to follow the statement. */
static WatchedCommand *
before_utility(Node *statement)
{
	WatchedCommand *command;

	/* The server refuses all of these statements in a read-only transaction. */
	if (XactReadOnly)
		return NULL;
	if (IsA(statement, DropStmt))
		announce_drop((DropStmt *) statement);
	else if (IsA(statement, DropOwnedStmt))
		announce_drop_owned((DropOwnedStmt *) statement);
	if (!may_concern_watches(statement) || !OidIsValid(watch_trigger_function()))
		return NULL;

	command = palloc0(sizeof(WatchedCommand));
	command->statement = statement;
	if (IsA(statement, AlterTableStmt))
	{
		command->rewrites = rewrites_before((AlterTableStmt *) statement);
		command->disabled = list_concat(before_enabling((AlterTableStmt *) statement),
										before_replacing_partitions((AlterTableStmt *) statement));
	}
	return command;
}

static void
after_utility(const WatchedCommand *command)
{
	Node *statement = command->statement;

	CommandCounterIncrement();
	if (IsA(statement, AlterTableStmt))
		after_alter_table((AlterTableStmt *) statement, command);
	else if (IsA(statement, CreateStmt))
		after_create_partition((CreateStmt *) statement);
	else if (IsA(statement, RenameStmt))
		after_rename_column((RenameStmt *) statement);
	else
		after_create_trigger((CreateTrigStmt *) statement);
}

static void
run_utility(UtilityCall *call)
{
	const WatchedCommand *command = before_utility(utility_statement(call));

	utility_pass_on(call);
	if (command != NULL)
		after_utility(command);
}

/*
 * Takes a column that is about to be dropped out of the definition, so that a later one of
 * that name is not sent unasked.  The server reports the column of each partition by itself.
 */
static void
before_drop_column(Oid table, AttrNumber number)
{
	Watch *definition = definition_of_table(table);
	char *name = get_attname(table, number, false);
	int position = definition != NULL ? definition_position(definition, name) : -1;

	if (position < 0)
		return;
	if (position < placeholder_count(definition))
	{
		if (get_rel_relkind(table) == RELKIND_RELATION)
			bulk_reset(definition, table, RESET_RELOAD_ONCE);
		if (table == definition->root)
			ereport(WARNING, (errcode(ERRCODE_UNDEFINED_COLUMN),
							  errmsg("changes of watched table \"%s\" will no longer be announced",
									 get_rel_name(table)),
							  errdetail("Its channel template has the column \"%s\".", name),
							  errhint("Call fastnotify_watch() with another template, or "
									  "fastnotify_unwatch().")));
	}
	definition_rename_column(table, name, DROPPED_COLUMN);
}

static void
object_accessed(ObjectAccessType access, Oid classid, Oid objectid, int subid)
{
	if (access == OAT_DROP && classid == RelationRelationId && subid > 0 &&
		can_be_watched(objectid))
		before_drop_column(objectid, subid);
}

const Module watch_module = {.run_utility = run_utility, .object_accessed = object_accessed};
