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

#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_namespace.h"
#include "commands/tablecmds.h"

#include "base/utility_call.h"
#include "watch/internal.h"
#include "watch/watch.h"

/*
 * Notes the columns that have a type in them whose values will read differently.  The server does
 * not lock their tables for that, so a writer could send the old form after our reload.
 */
static void
note_type(Oid type)
{
	check_stack_depth();
	foreach_ptr(FormData_pg_depend, user, dependents_of(TypeRelationId, type))
	{
		if (user->classid == TypeRelationId)
			note_type(user->objid);
		if (user->classid != RelationRelationId || user->objsubid <= 0)
			continue;

		/* This waits for a watch that is being added. */
		LockDatabaseObject(TypeRelationId, type, 0, RowExclusiveLock);
		if (watches_of(user->objid) != NIL)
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
	Form_pg_cast row = newest_catalog_row(CastRelationId, cast);

	if (row != NULL && row->casttarget == JSONOID)
		note_type(row->castsource);
}

/* Notes a column of a locked relation, and of those that take their columns from it. */
static void
note_recomputed(Oid relation, const char *column, bool recurses)
{
	/* The statement has IF EXISTS. */
	if (!OidIsValid(relation))
		return;
	foreach_oid(table, recurses ? find_all_inheritors(relation, AccessExclusiveLock, NULL)
								: list_make1_oid(relation))
		if (get_attnum(table, column) > 0)
			reloads_note_values(table, get_attnum(table, column), FATE_RECOMPUTED);
	if (get_rel_relkind(relation) != RELKIND_COMPOSITE_TYPE)
		return;
	foreach_ptr(FormData_pg_depend, user, dependents_of(TypeRelationId, get_rel_type_id(relation)))
		if (user->classid == RelationRelationId && user->objsubid == 0 && user->objid != relation)
		{
			LockRelationOid(user->objid, AccessExclusiveLock);
			note_recomputed(user->objid, column, true);
		}
}

/* Sends reloads for the rows that a partition has as part of its locked parent. */
static void
announce_detaching(Oid parent, const RangeVar *name)
{
	Oid partition = RangeVarGetRelid(name, NoLock, true);

	if (watches_of(parent) == NIL || !list_member_oid(get_partition_ancestors(partition), parent))
		return;
	LockRelationOid(partition, ShareRowExclusiveLock);
	foreach_ptr(Watch, watch, watches_of(partition))
		if (watch->root != partition && watch->literals != NIL && trigger_fires(watch->firing))
			reset_channels(watch, RESET_RELOAD);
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
	foreach_ptr(AlterTableCmd, command, statement->cmds)
		if (command_recomputes_column(command))
			note_recomputed(AlterTableLookupRelation(statement, AccessExclusiveLock), command->name,
							statement->relation->inh);
		else if (command->subtype == AT_DetachPartition &&
				 castNode(PartitionCmd, command->def)->concurrent && !IsTransactionBlock())
			announce_detaching(AlterTableLookupRelation(statement, ShareUpdateExclusiveLock),
							   castNode(PartitionCmd, command->def)->name);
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

/* Notes a column that comes, goes or changes.  Watches follow it to a new name. */
static void
column_accessed(ObjectAccessType access, Oid relation, AttrNumber column)
{
	bool is_renamed = access == OAT_POST_ALTER && IsA(running_statement, RenameStmt);

	reloads_note_table(relation, InvalidOid);
	if (access != OAT_POST_ALTER || is_renamed)
		note_type(get_rel_type_id(relation));
	if (access == OAT_DROP)
		reloads_note_values(relation, column, FATE_REMOVED);
	foreach_ptr(Watch, watch, is_renamed ? watches_of(relation) : NIL)
	{
		char *new_name = ((RenameStmt *) running_statement)->newname;

		foreach_ptr(char, name, watch->names)
			if (strcmp(name, get_attname(relation, column, false)) == 0)
				lfirst(list_nth_cell(watch->names, foreach_current_index(name))) = new_name;
		if (list_member_ptr(watch->names, new_name))
			watch_store(watch);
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
}

/*
 * A CREATE TRIGGER with our function restores a watch, and sends nothing.  Events go out with the
 * owner's rights, so the TRIGGER privilege is not enough for it.  Nor can it claim an approval.
 */
static void
trigger_accessed(ObjectAccessType access, Form_pg_trigger trigger)
{
	bool is_new = access == OAT_POST_CREATE && trigger->tgfoid == watch_trigger_function();
	Watch *watch;

	if (!is_new || !IsA(running_statement, CreateTrigStmt))
	{
		reloads_note_table(trigger->tgrelid, is_new ? trigger->oid : InvalidOid);
		return;
	}
	if (!OidIsValid(trigger->tgparentid))
		require_table_owner(trigger->tgrelid);
	CommandCounterIncrement();
	watch = watch_with_trigger(trigger->tgrelid, trigger->oid);
	if (watch != NULL && watch->literals != NIL && !deserves_approval(watch))
	{
		watch->is_unapproved = true;
		watch_store(watch);
	}
}

/* A watched table's key and name count for its partitions too. */
static void
note_if_watched(Oid table, LOCKMODE lockmode)
{
	foreach_ptr(Watch, watch, watches_of(table))
		if (watch->root == table)
			reloads_note_tree(table, lockmode);
}

static void
object_accessed(ObjectAccessType access, Oid classid, Oid objectid, int subid)
{
	Form_pg_constraint constraint;
	Form_pg_trigger trigger;

	if (running_statement == NULL ||
		(access != OAT_POST_CREATE && access != OAT_POST_ALTER && access != OAT_DROP) ||
		!OidIsValid(watch_trigger_function()))
		return;

	/* A crash can leave a dropped table's pause, which a new one with its OID must not inherit. */
	if (classid == RelationRelationId && subid == 0 && access != OAT_POST_ALTER)
		pause_forget(objectid);
	if (classid == RelationRelationId && subid > 0)
		column_accessed(access, objectid, subid);
	else if (classid == RelationRelationId && access == OAT_DROP)
		relation_dropped(objectid);
	else if (classid == RelationRelationId && access == OAT_POST_ALTER)
	{
		/* Events bear the table's name and schema.  None may bear the old ones after our reload. */
		reloads_note_table(objectid, InvalidOid);
		if (IsA(running_statement, RenameStmt) || IsA(running_statement, AlterObjectSchemaStmt))
			note_if_watched(objectid, ShareRowExclusiveLock);
	}
	else if (classid == NamespaceRelationId && IsA(running_statement, RenameStmt))
	{
		foreach_ptr(FormData_pg_depend, member, dependents_of(classid, objectid))
			if (member->classid == RelationRelationId)
				note_if_watched(member->objid, ShareRowExclusiveLock);
	}
	else if (classid == TriggerRelationId && (trigger = newest_catalog_row(classid, objectid)))
		trigger_accessed(access, trigger);
	else if (classid == IndexRelationId)
		note_if_watched(IndexGetRelation(objectid, true), AccessShareLock);
	else if (classid == ConstraintRelationId && access == OAT_POST_CREATE &&
			 (constraint = newest_catalog_row(classid, objectid)) &&
			 constraint->contype == CONSTRAINT_PRIMARY)
		note_if_watched(constraint->conrelid, AccessShareLock);
	else if (access == OAT_DROP && classid == ProcedureRelationId &&
			 objectid == watch_trigger_function())
		pause_forget(InvalidOid);
	else if (classid == CastRelationId)
		note_cast(objectid);
	else if (classid == ProcedureRelationId && access == OAT_POST_CREATE)
	{
		/* Only a function that is being replaced can have casts already. */
		foreach_ptr(FormData_pg_depend, user, dependents_of(classid, objectid))
			if (user->classid == CastRelationId)
				note_cast(user->objid);
	}
	else if (classid == TypeRelationId && IsA(running_statement, AlterEnumStmt) &&
			 ((AlterEnumStmt *) running_statement)->oldVal != NULL)
		note_type(objectid);
}

const Module watch_module = {.run_utility = run_utility, .object_accessed = object_accessed};
