/*
 * guard.c
 *	  Keeps SQL from changing the tables, except for a restore.
 *
 * Privileges alone would not do, since pg_write_all_data has them all.  The trigger and the
 * constraint also work in a server that does not preload the library.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/trigger.h"
#include "replication/logicalworker.h"
#include "utils/resowner.h"

#include "base/compat.h"
#include "base/settings.h"
#include "durable/guard.h"
#include "durable/log.h"
#include "durable/owners.h"

SQL_FUNCTION(fastnotify_durable_guard);
SQL_FUNCTION(fastnotify_durable_restored);

/* The last subtransaction that has inserted rows with SQL, if any has. */
static SubTransactionId restored_in;

/* Tells whether this transaction has inserted rows with SQL. */
bool
guard_saw_restore(void)
{
	return restored_in != InvalidSubTransactionId;
}

void
guard_forget_restore(void)
{
	restored_in = InvalidSubTransactionId;
}

static void
refuse(void)
{
	ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied to change the tables of durable subscriptions"),
					errdetail("Only the extension's functions change them, and a restore by the "
							  "database's owner.")));
}

static void
refuse_to_mix(void)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot restore durable subscriptions into a database that has had "
						   "some of its own"),
					errhint("Drop and create the extension first.")));
}

static bool
has_native_log(void)
{
	Logs logs;
	bool found;

	if (!logs_open(&logs))
		return false;
	found = log_is_native(logs.tables[0]) || log_is_native(logs.tables[1]);
	logs_close(&logs);
	return found;
}

/*
 * Has shared memory built again from the tables, once this transaction has ended.  Nobody may
 * be using it then, so the lock outlasts a rollback to a savepoint.
 */
static void
note_restore(void)
{
	ResourceOwner caller = CurrentResourceOwner;

	if (!has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER))
		refuse();
	if (restored_in == GetCurrentSubTransactionId())
		return;
	PreventCommandIfReadOnly("fastnotify_durable_restored()");
	CurrentResourceOwner = TopTransactionResourceOwner;
	table_close(durable_table_open(TABLE_SUBSCRIPTIONS, AccessExclusiveLock), NoLock);
	CurrentResourceOwner = caller;
	if (has_native_log())
		refuse_to_mix();

	/* Without preloading, nothing would forget this at the end of the transaction. */
	if (library_is_preloaded())
		restored_in = GetCurrentSubTransactionId();
	durable_tables_include_in_dumps();
}

/* Checks a row that is being restored, and does what goes with it. */
static void
accept_row(Relation table, HeapTuple tuple)
{
	Oid relid = RelationGetRelid(table);

	if (relid == durable_relation_oid(TABLE_SUBSCRIPTIONS))
	{
		Definition definition;

		definition_from_tuple(table, tuple, &definition);
		owner_dependency_add(definition.owner);
	}
	else if (relid != durable_relation_oid(TABLE_CHANNELS))
	{
		LogRow row;

		log_row_from_tuple(table, tuple, &row);
		if (row.kind == ROW_HEADER && log_has_header(table))
			refuse_to_mix();
	}
}

static bool
is_our_table(Relation table)
{
	for (int i = 0; i < NUM_TABLES; i++)
		if (RelationGetRelid(table) == durable_relation_oid(i))
			return true;
	return false;
}

Datum
fastnotify_durable_guard(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) || !is_our_table(trigger->tg_relation))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("function \"%s\" is only for the extension's own triggers",
							   "fastnotify_durable_guard")));

	/* A logical subscriber has subscriptions of its own, and takes none from its publisher. */
	if (IsLogicalWorker())
		return PointerGetDatum(NULL);

	if (!TRIGGER_FIRED_BY_INSERT(trigger->tg_event) || !TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		refuse();
	note_restore();
	accept_row(trigger->tg_relation, trigger->tg_trigtuple);
	return PointerGetDatum(trigger->tg_trigtuple);
}

Datum
fastnotify_durable_restored(PG_FUNCTION_ARGS)
{
	note_restore();
	PG_RETURN_BOOL(true);
}
