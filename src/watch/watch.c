/*
 * watch.c
 *	  Follows the commands that change a watched table's rows or columns, and fire no trigger.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_inherits.h"
#include "commands/tablecmds.h"
#include "parser/parse_func.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "watch/bulk.h"
#include "watch/drops.h"
#include "watch/install.h"
#include "watch/watch.h"

/* A watched table of which a statement changes the type of a column that its events depend on. */
typedef struct Retyping
{
	Definition *definition;
	bool affects_channel;
	List *files; /* of its leaves, before the statement */
} Retyping;

struct WatchedCommand
{
	Node *statement;
	List *retypings;
};

static object_access_hook_type next_object_access_hook;

/* Returns the table that a finished statement has named, and still has locked, or InvalidOid. */
static Oid
table_named(const RangeVar *name)
{
	Oid table = RangeVarGetRelid(name, NoLock, true);
	char kind = get_rel_relkind(table);

	return kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE ? table : InvalidOid;
}

static Definition *
definition_of_named(const RangeVar *name)
{
	Oid table = table_named(name);

	return OidIsValid(table) ? definition_of_table(table) : NULL;
}

/* Returns what tells whether a table has been rewritten. */
static List *
files_of(Oid table)
{
	List *files = NIL;
	ListCell *cell;

	foreach(cell, leaf_tables(table))
	{
		Relation leaf = table_open(lfirst_oid(cell), NoLock);

		files = lappend_oid(files, leaf->rd_rel->relfilenode);
		table_close(leaf, NoLock);
	}
	return files;
}

static bool
is_key_column(const Definition *definition, const char *name)
{
	Relation table = table_open(definition->root, NoLock);
	Source *source = source_open(definition, table);
	AttrNumber number = get_attnum(definition->root, name);
	bool found = false;

	for (int i = 0; i < source->key_count; i++)
		found |= source->key[i].number == number;
	table_close(table, NoLock);
	return found;
}

/* Returns NULL unless a watch depends on one of the named columns. */
static Retyping *
plan_retyping(Definition *definition, const List *names)
{
	Retyping *retyping = palloc0(sizeof(Retyping));
	bool is_affected = false;
	ListCell *cell;

	foreach(cell, names)
	{
		int position = definition_position(definition, lfirst(cell));

		is_affected |= position >= 0 || is_key_column(definition, lfirst(cell));
		retyping->affects_channel |= position >= 0 && position < placeholder_count(definition);
	}
	if (!is_affected)
		return NULL;
	retyping->definition = definition;
	retyping->files = files_of(definition->root);
	return retyping;
}

/*
 * Prepares for a change of columns' types, which can change any of their values.  If the
 * channels can change too, the old ones must be told now.
 */
static List *
before_alter_table(AlterTableStmt *statement)
{
	List *names = NIL;
	List *retypings = NIL;
	ListCell *cell;

	foreach(cell, statement->cmds)
		if (lfirst_node(AlterTableCmd, cell)->subtype == AT_AlterColumnType)
			names = lappend(names, lfirst_node(AlterTableCmd, cell)->name);
	if (names == NIL || statement->objtype != OBJECT_TABLE || !any_table_is_watched())
		return NIL;

	/* This checks the user's rights and takes the lock, as the statement is about to. */
	if (!OidIsValid(AlterTableLookupRelation(statement, AccessExclusiveLock)) ||
		!OidIsValid(table_named(statement->relation)))
		return NIL;
	foreach(cell, definitions_under(table_named(statement->relation), AccessExclusiveLock))
	{
		Retyping *retyping = plan_retyping(lfirst(cell), names);

		if (retyping == NULL)
			continue;
		if (retyping->affects_channel)
			bulk_reset(retyping->definition, retyping->definition->root, RESET_RELOAD);
		retypings = lappend(retypings, retyping);
	}
	return retypings;
}

static void
after_retyping(const Retyping *retyping)
{
	Oid table = retyping->definition->root;
	Definition *definition = definition_of_table(table);

	if (definition != NULL && !equal(retyping->files, files_of(table)))
		bulk_reset(definition, table, RESET_RELOAD);
}

/* Follows a command that attaches, detaches or otherwise rearranges partitions. */
static void
after_partition_command(const RangeVar *parent, AlterTableType type, const PartitionCmd *command)
{
	Definition *definition = definition_of_named(parent);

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

static void
after_alter_table(const AlterTableStmt *statement, const List *retypings)
{
	const AlterTableCmd *first = linitial_node(AlterTableCmd, statement->cmds);
	ListCell *cell;

	/* A command about partitions is alone in its statement. */
	if (first->def != NULL && IsA(first->def, PartitionCmd))
		after_partition_command(statement->relation, first->subtype, (PartitionCmd *) first->def);
	foreach(cell, retypings)
		after_retyping(lfirst(cell));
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
	Oid table = table_named(statement->relation);
	ListCell *cell;

	if (!OidIsValid(table))
		return;
	foreach(cell, find_all_inheritors(table, NoLock, NULL))
		definition_rename_column(lfirst_oid(cell), statement->subname, statement->newname);
	CommandCounterIncrement();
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

WatchedCommand *
watch_before_utility(Node *statement)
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
		command->retypings = before_alter_table((AlterTableStmt *) statement);
	return command;
}

void
watch_after_utility(const WatchedCommand *command)
{
	Node *statement;

	if (command == NULL)
		return;
	statement = command->statement;
	CommandCounterIncrement();
	if (IsA(statement, AlterTableStmt))
		after_alter_table((AlterTableStmt *) statement, command->retypings);
	else if (IsA(statement, CreateStmt))
		after_create_partition((CreateStmt *) statement);
	else if (IsA(statement, RenameStmt))
		after_rename_column((RenameStmt *) statement);
	else
		after_create_trigger((CreateTrigStmt *) statement);
}

/*
 * Takes a column that is about to be dropped out of the definition, so that a later one of
 * that name is not sent unasked.  The server reports the column of each partition by itself.
 */
static void
before_drop_column(Oid table, AttrNumber number)
{
	Definition *definition = definition_of_table(table);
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
on_object_access(ObjectAccessType access, Oid classid, Oid objectid, int subid, void *arg)
{
	char kind;

	if (next_object_access_hook != NULL)
		next_object_access_hook(access, classid, objectid, subid, arg);
	if (access != OAT_DROP || classid != RelationRelationId || subid <= 0)
		return;
	kind = get_rel_relkind(objectid);
	if (kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE)
		before_drop_column(objectid, subid);
}

static void
install_hook(void)
{
	next_object_access_hook = object_access_hook;
	object_access_hook = on_object_access;
}

const Module watch_module = {.install = install_hook};
