/*
 * watch.c
 *	  Learns from the server which tables a command is changing, so that reload.c can note them.
 *
 * The server reports each object that it creates, alters or drops, however the command came to it.
 * It does so before the change is visible, so the table can still be noted as it was.  A report
 * about a table that ends up the same costs only that note.
 *
 * Two reports come too late, and so those statements are looked at beforehand; see before_alter().
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/tablecmds.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/utility_call.h"
#include "watch/approval.h"
#include "watch/install.h"
#include "watch/pause.h"
#include "watch/reload.h"
#include "watch/watch.h"

/*
 * Notes the columns that have a type in them whose values will read differently.  The server does
 * not lock their tables for that, so a writer could send the old form after our reload.
 */
static void
note_type(Oid type)
{
	ListCell *cell;

	check_stack_depth();
	foreach(cell, dependents_of(TypeRelationId, type))
	{
		Form_pg_depend user = lfirst(cell);

		if (user->classid == TypeRelationId)
			note_type(user->objid);
		if (user->classid != RelationRelationId || user->objsubid <= 0)
			continue;

		/* This waits for a watch that is being added. */
		LockDatabaseObject(TypeRelationId, type, 0, RowExclusiveLock);
		if (definitions_of(user->objid, NULL) != NIL)
		{
			LockRelationOid(user->objid, ShareRowExclusiveLock);
			reloads_note_values(user->objid, user->objsubid, FATE_RESPELLED);
		}
		note_type(get_rel_type_id(user->objid));
	}
}

static void
note_cast(Oid cast)
{
	HeapTuple row = newest_catalog_row(CastRelationId, cast);

	if (row != NULL && ((Form_pg_cast) GETSTRUCT(row))->casttarget == JSONOID)
		note_type(((Form_pg_cast) GETSTRUCT(row))->castsource);
}

/* Only a function that is being replaced can have casts already. */
static void
note_function(Oid function)
{
	ListCell *cell;

	foreach(cell, dependents_of(ProcedureRelationId, function))
		if (((Form_pg_depend) lfirst(cell))->classid == CastRelationId)
			note_cast(((Form_pg_depend) lfirst(cell))->objid);
}

/* Notes a column of a locked relation, and of those that take their columns from it. */
static void
note_recomputed(Oid relation, const char *column, bool recurses)
{
	ListCell *cell;

	/* The statement has IF EXISTS. */
	if (!OidIsValid(relation))
		return;
	foreach(cell, recurses ? find_all_inheritors(relation, AccessExclusiveLock, NULL)
						   : list_make1_oid(relation))
		if (get_attnum(lfirst_oid(cell), column) > 0)
			reloads_note_values(lfirst_oid(cell), get_attnum(lfirst_oid(cell), column),
								FATE_RECOMPUTED);
	if (get_rel_relkind(relation) != RELKIND_COMPOSITE_TYPE)
		return;
	foreach(cell, dependents_of(TypeRelationId, get_rel_type_id(relation)))
	{
		Form_pg_depend user = lfirst(cell);

		if (user->classid == RelationRelationId && user->objsubid == 0 && user->objid != relation)
		{
			LockRelationOid(user->objid, AccessExclusiveLock);
			note_recomputed(user->objid, column, true);
		}
	}
}

/* Sends reloads for the rows that a partition has as part of its locked parent. */
static void
announce_detaching(Oid parent, const RangeVar *name)
{
	Oid partition = RangeVarGetRelid(name, NoLock, true);
	ListCell *cell;

	if (definitions_of(parent, NULL) == NIL ||
		!list_member_oid(get_partition_ancestors(partition), parent))
		return;
	LockRelationOid(partition, ShareRowExclusiveLock);
	foreach(cell, definitions_of(partition, NULL))
	{
		const Watch *definition = lfirst(cell);

		if (definition->root != partition && definition->literals != NIL &&
			trigger_fires(definition->firing))
			reset_channels(definition, partition, RESET_RELOAD);
	}
}

/*
 * When the server reports a column's new type or expression, it has already forgotten how to read
 * the old rows.  And DETACH CONCURRENTLY takes the rows out of the table in a first transaction,
 * which reports nothing, and which stands even if the rest is interrupted.
 *
 * Each lookup checks the user's rights and takes the lock, as the statement is about to.
 */
static void
before_alter(AlterTableStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);

		if (command_recomputes_column(command))
			note_recomputed(AlterTableLookupRelation(statement, AccessExclusiveLock), command->name,
							statement->relation->inh);
		else if (command->subtype == AT_DetachPartition &&
				 castNode(PartitionCmd, command->def)->concurrent && !IsTransactionBlock())
			announce_detaching(AlterTableLookupRelation(statement, ShareUpdateExclusiveLock),
							   castNode(PartitionCmd, command->def)->name);
	}
}

static void
run_statement(void *call)
{
	Node *statement = utility_statement(call);

	if (IsA(statement, AlterTableStmt) && !XactReadOnly && OidIsValid(watch_trigger_function()))
		before_alter((AlterTableStmt *) statement);
	utility_pass_on(call);
}

/* Only statements that define objects can change a shape.  TRUNCATE has its trigger. */
static void
run_utility(UtilityCall *call)
{
	if (GetCommandLogLevel(utility_statement(call)) == LOGSTMT_DDL)
		reloads_run(run_statement, call, utility_statement(call));
	else
		utility_pass_on(call);
}

static void
warn_of_dropped_column(Oid table, const char *column)
{
	ListCell *watch;
	ListCell *cell;

	foreach(watch, definitions_of(table, NULL))
	{
		const Watch *definition = lfirst(watch);

		foreach(cell, definition->root == table ? definition->columns : NIL)
		{
			if (strcmp(lfirst(cell), column) != 0)
				continue;
			ereport(WARNING, (errcode(ERRCODE_UNDEFINED_COLUMN),
							  errmsg("a watch of table \"%s\" names column \"%s\"",
									 get_rel_name(table), column),
							  foreach_current_index(cell) < placeholder_count(definition)
								  ? errdetail("It sends no events until a column has that name.")
								  : errdetail("Its events lack it until a column has that name.")));
			break;
		}
	}
}

static void
column_accessed(ObjectAccessType access, Oid relation, AttrNumber column)
{
	bool is_renamed = access == OAT_POST_ALTER && IsA(running_statement, RenameStmt);

	reloads_note_table(relation, InvalidOid);
	if (access != OAT_POST_ALTER || is_renamed)
		note_type(get_rel_type_id(relation));
	if (is_renamed)
		definitions_rename_column(relation, get_attname(relation, column, false),
								  ((RenameStmt *) running_statement)->newname);
	if (access == OAT_DROP)
	{
		reloads_note_values(relation, column, FATE_REMOVED);
		warn_of_dropped_column(relation, get_attname(relation, column, false));
	}
}

/* A table's indexes and its long values go before it does, in any order. */
static void
relation_dropped(Oid relation)
{
	char kind = get_rel_relkind(relation);
	bool is_index = kind == RELKIND_INDEX || kind == RELKIND_PARTITIONED_INDEX;
	Oid table = is_index ? IndexGetRelation(relation, false) : relation;
	int32 column;

	/* This finds the owner of any relation, not only that of a sequence. */
	if (get_rel_relkind(table) == RELKIND_TOASTVALUE &&
		sequenceIsOwned(table, DEPENDENCY_INTERNAL, &table, &column))
		is_index = false;
	if (is_index)
		reloads_note_table(table, InvalidOid);
	else
		reloads_note_values(table, 0, FATE_REMOVED);
	if (can_be_watched(relation))
		pause_forget_table(relation);
}

/*
 * A CREATE TRIGGER with our function restores a watch, and sends nothing.  Events go out with the
 * owner's rights, so the TRIGGER privilege is not enough for it.  Nor can it claim an approval.
 */
static void
trigger_accessed(ObjectAccessType access, Form_pg_trigger trigger)
{
	bool is_new = access == OAT_POST_CREATE && trigger->tgfoid == watch_trigger_function();
	ListCell *cell;

	if (!is_new || !IsA(running_statement, CreateTrigStmt))
	{
		reloads_note_table(trigger->tgrelid, is_new ? trigger->oid : InvalidOid);
		return;
	}
	if (!OidIsValid(trigger->tgparentid))
		require_table_owner(trigger->tgrelid);
	CommandCounterIncrement();
	foreach(cell, definitions_of(trigger->tgrelid, NULL))
	{
		Watch *watch = lfirst(cell);

		if (watch->trigger != trigger->oid || watch->literals == NIL || deserves_approval(watch))
			continue;
		watch->is_unapproved = true;
		definition_store(trigger->tgrelid, watch);
	}
}

/* The key of a watched table is that of its partitions too. */
static void
note_key(Oid table)
{
	if (definitions_of(table, NULL) != NIL)
		reloads_note_tree(table, AccessShareLock);
}

/* Events bear the watched table's name, with its schema.  None may bear the old one after us. */
static void
note_name(Oid table)
{
	ListCell *cell;

	foreach(cell, definitions_of(table, NULL))
		if (((Watch *) lfirst(cell))->root == table)
			reloads_note_tree(table, ShareRowExclusiveLock);
}

static void
note_names_in(Oid schema)
{
	ListCell *cell;

	foreach(cell, dependents_of(NamespaceRelationId, schema))
		if (((Form_pg_depend) lfirst(cell))->classid == RelationRelationId)
			note_name(((Form_pg_depend) lfirst(cell))->objid);
}

static void
relation_altered(Oid relation)
{
	reloads_note_table(relation, InvalidOid);
	if (IsA(running_statement, RenameStmt) || IsA(running_statement, AlterObjectSchemaStmt))
		note_name(relation);
}

static void
object_accessed(ObjectAccessType access, Oid classid, Oid objectid, int subid)
{
	void *row = NULL;

	if (running_statement == NULL ||
		(access != OAT_POST_CREATE && access != OAT_POST_ALTER && access != OAT_DROP) ||
		!OidIsValid(watch_trigger_function()))
		return;
	if (classid == TriggerRelationId || classid == ConstraintRelationId)
	{
		HeapTuple tuple = newest_catalog_row(classid, objectid);

		if (tuple == NULL)
			return;
		row = GETSTRUCT(tuple);
	}

	if (classid == RelationRelationId && subid > 0)
		column_accessed(access, objectid, subid);
	else if (classid == RelationRelationId && access == OAT_DROP)
		relation_dropped(objectid);
	else if (classid == RelationRelationId && access == OAT_POST_ALTER)
		relation_altered(objectid);
	else if (classid == NamespaceRelationId && IsA(running_statement, RenameStmt))
		note_names_in(objectid);
	else if (classid == TriggerRelationId)
		trigger_accessed(access, row);
	else if (classid == IndexRelationId)
		note_key(IndexGetRelation(objectid, true));
	else if (classid == ConstraintRelationId && access == OAT_POST_CREATE &&
			 ((Form_pg_constraint) row)->contype == CONSTRAINT_PRIMARY)
		note_key(((Form_pg_constraint) row)->conrelid);
	else if (classid == CastRelationId)
		note_cast(objectid);
	else if (classid == ProcedureRelationId && access == OAT_POST_CREATE)
		note_function(objectid);
	else if (classid == TypeRelationId && IsA(running_statement, AlterEnumStmt) &&
			 ((AlterEnumStmt *) running_statement)->oldVal != NULL)
		note_type(objectid);
}

const Module watch_module = {.run_utility = run_utility, .object_accessed = object_accessed};
