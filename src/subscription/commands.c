/*
 * commands.c
 *	  Makes the server's commands cover subscriptions.
 *
 * DROP OWNED drops a role's durable subscriptions in this database, and REASSIGN OWNED hands
 * them over.  That is done before the command, whose failure rolls it back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "parser/parse_func.h"
#include "storage/lmgr.h"

#include "base/compat.h"
#include "base/installed.h"
#include "base/utility_call.h"
#include "consumer/source.h"
#include "durable/changes.h"
#include "durable/owners.h"
#include "subscription/commands.h"

/* Drops the subscriptions of some roles, or with "heir", gives them to that role. */
static void
dispose_of_subscriptions(const List *roles, const RoleSpec *heir)
{
	List *owners = NIL;
	ListCell *cell;

	foreach(cell, roles)
		owners = lappend_oid(owners, get_rolespec_oid(lfirst(cell), false));
	foreach(cell, definitions_list())
	{
		Definition *definition = lfirst(cell);
		NameData name = definition->name;

		if (!list_member_oid(owners, definition->owner))
			continue;
		require_ownership(NameStr(name), definition->owner);
		lock_subscription_name(NameStr(name));
		if (!definition_find(NameStr(name), definition) ||
			!list_member_oid(owners, definition->owner))
			continue;
		if (heir != NULL)
			durable_redefine(definition, definition->token, get_rolespec_oid(heir, false));
		else
			durable_drop(definition);
	}
}

/*
 * Takes the locks of a DROP EXTENSION in the order in which senders, readers and the worker
 * do.  The command's own order would deadlock with them.
 */
static void
lock_before_dropping(const DropStmt *statement)
{
	static const StoredTable order[] = {TABLE_SUBSCRIPTIONS, TABLE_CHANNELS, TABLE_LOG_0,
										TABLE_LOG_1};

	if (statement->removeType != OBJECT_EXTENSION ||
		!list_member(statement->objects, makeString("fastnotify")) || !superuser() ||
		!extension_is_installed())
		return;
	LockDatabaseObject(ProcedureRelationId, stand_in_oid(STAND_IN_NOTIFY), 0, AccessExclusiveLock);
	for (int i = 0; i < lengthof(order); i++)
		if (OidIsValid(stored_table_find(order[i])))
			LockRelationOid(stored_table_find(order[i]), AccessExclusiveLock);
}

/* Adds the arguments that fastnotify_subscribe() has gained, if only that names a function. */
static void
widen_signature(ObjectType type, ObjectWithArgs *function)
{
	ObjectWithArgs wider = *function;

	if (list_length(function->objargs) != 3 ||
		strcmp(strVal(llast(function->objname)), "fastnotify_subscribe") != 0 ||
		OidIsValid(LookupFuncWithArgs(type, function, true)))
		return;
	wider.objfuncargs = NIL;
	wider.objargs =
		list_concat_copy(function->objargs, list_make2(makeTypeNameFromOid(BOOLOID, -1),
													   makeTypeNameFromOid(TEXTARRAYOID, -1)));
	if (OidIsValid(LookupFuncWithArgs(type, &wider, true)))
		*function = wider;
}

/* Lets GRANT and REVOKE name fastnotify_subscribe() as scripts and dumps for version 1.0 do. */
static PlannedStmt *
accept_old_signature(PlannedStmt *plan)
{
	ObjectType type = ((const GrantStmt *) plan->utilityStmt)->objtype;
	ListCell *cell;

	if (((const GrantStmt *) plan->utilityStmt)->targtype != ACL_TARGET_OBJECT ||
		(type != OBJECT_FUNCTION && type != OBJECT_ROUTINE))
		return plan;
	plan = copyObjectImpl(plan);
	foreach(cell, ((GrantStmt *) plan->utilityStmt)->objects)
		widen_signature(type, lfirst_node(ObjectWithArgs, cell));
	return plan;
}

static void
run_utility(UtilityCall *call)
{
	const Node *statement = utility_statement(call);

	/* The server refuses these commands in a read-only transaction. */
	if (!XactReadOnly && !IsInParallelMode())
	{
		if (IsA(statement, DropOwnedStmt))
			dispose_of_subscriptions(((const DropOwnedStmt *) statement)->roles, NULL);
		else if (IsA(statement, ReassignOwnedStmt))
			dispose_of_subscriptions(((const ReassignOwnedStmt *) statement)->roles,
									 ((const ReassignOwnedStmt *) statement)->newrole);
		else if (IsA(statement, DropRoleStmt))
			owners_repair();
		else if (IsA(statement, DropStmt))
			lock_before_dropping((const DropStmt *) statement);
		else if (IsA(statement, GrantStmt))
			call->statement = accept_old_signature(call->statement);
	}
	utility_pass_on(call);
}

const Module subscription_commands_module = {.run_utility = run_utility};
