/*
 * always_triggers.c
 *	  Keeps the extension's triggers firing for what a logical subscriber applies.
 *
 * They are all enabled ALWAYS.  But ENABLE TRIGGER ALL, with which bulk loads and restores end,
 * leaves every trigger silent under session_replication_role = replica.  A watch would then
 * miss changes, and a revoke would not reach the backends that have copied the rules.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "commands/extension.h"

#include "base/always_triggers.h"
#include "base/compat.h"
#include "base/installed.h"
#include "base/utility_call.h"

static bool
enables_all_triggers(const AlterTableStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->cmds)
	{
		AlterTableType type = lfirst_node(AlterTableCmd, cell)->subtype;

		if (type == AT_EnableTrigAll || type == AT_EnableTrigUser)
			return true;
	}
	return false;
}

/* Enables ALWAYS those of a table's triggers that are ours, and fire on the origin only. */
static void
restore_triggers(Relation table, bool recurse)
{
	const TriggerDesc *triggers = CopyTriggerDesc(table->trigdesc);
	Oid extension = get_extension_oid("fastnotify", false);

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (trigger->tgenabled == TRIGGER_FIRES_ON_ORIGIN && !trigger->tgisinternal &&
			getExtensionOfObject(ProcedureRelationId, trigger->tgfoid) == extension)
			trigger_enable_always(table, trigger->tgname, recurse);
	}
}

static void
run_utility(UtilityCall *call)
{
	const AlterTableStmt *alter = (AlterTableStmt *) utility_statement(call);
	bool enables_all = IsA(alter, AlterTableStmt) && enables_all_triggers(alter);
	Relation table;

	/* A statement that succeeds has checked the user, and locked the table. */
	utility_pass_on(call);
	if (!enables_all || !extension_is_installed())
		return;
	CommandCounterIncrement();
	table = table_openrv_extended(alter->relation, ShareRowExclusiveLock, true);
	if (table == NULL)
		return;
	restore_triggers(table, alter->relation->inh);
	table_close(table, NoLock);
	CommandCounterIncrement();
}

const Module always_triggers_module = {.run_utility = run_utility};
