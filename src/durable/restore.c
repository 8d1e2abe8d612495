/*
 * restore.c
 *	  Takes in the rows of a restore.
 *
 * tables/guard.c keeps other SQL from the tables.  The triggers here repeat its refusals for a
 * server that does not preload the library.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/trigger.h"
#include "replication/logicalworker.h"
#include "utils/resowner.h"

#include "base/compat.h"
#include "base/enlist.h"
#include "base/settings.h"
#include "durable/log.h"
#include "durable/owners.h"
#include "durable/restore.h"
#include "tables/dumped.h"
#include "tables/guard.h"

SQL_FUNCTION(fastnotify_durable_guard);
SQL_FUNCTION(fastnotify_durable_restored);

/* The last subtransaction that has inserted rows with SQL, if any has. */
static SubTransactionId restored_in;

/* Tells whether this transaction has inserted rows with SQL. */
bool
restore_is_under_way(void)
{
	return restored_in != InvalidSubTransactionId;
}

void
restore_forget(void)
{
	restored_in = InvalidSubTransactionId;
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
	found = logs_are_native(&logs);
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
		guard_refuse_change(TABLE_SUBSCRIPTIONS);
	if (restored_in == GetCurrentSubTransactionId())
		return;
	PreventCommandIfReadOnly("fastnotify_durable_restored()");
	CurrentResourceOwner = TopTransactionResourceOwner;
	table_close(stored_table_open(TABLE_SUBSCRIPTIONS, AccessExclusiveLock), NoLock);
	CurrentResourceOwner = caller;
	if (has_native_log())
		refuse_to_mix();

	enlist(CONCERN_ALL);

	/* Without preloading, nothing would forget this at the end of the transaction. */
	if (library_is_preloaded())
		restored_in = GetCurrentSubTransactionId();
	include_subscriptions_in_dumps();
}

/* Checks a row that is being restored, and does what goes with it. */
static void
accept_row(Relation table, HeapTuple tuple)
{
	Oid relid = RelationGetRelid(table);

	if (relid == stored_table_oid(TABLE_SUBSCRIPTIONS))
	{
		Definition definition;

		definition_from_tuple(table, tuple, &definition);
		owner_dependency_add(definition.owner);
	}
	else if (relid != stored_table_oid(TABLE_CHANNELS))
	{
		LogRow row;

		log_row_from_tuple(table, tuple, &row);
		if (row.kind == ROW_HEADER && log_has_header(table))
			refuse_to_mix();
	}
}

Datum
fastnotify_durable_guard(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	StoredTable which = CALLED_AS_TRIGGER(fcinfo)
							? stored_table_of(RelationGetRelid(trigger->tg_relation))
							: NO_TABLE;

	if (which >= NUM_DURABLE_TABLES)
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("function \"%s\" is only for the extension's own triggers",
							   "fastnotify_durable_guard")));

	/* A logical subscriber has subscriptions of its own, and takes none from its publisher. */
	if (IsLogicalWorker() && TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		return PointerGetDatum(NULL);

	if (TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
		guard_refuse_change(which);
	if (!TRIGGER_FIRED_BY_INSERT(trigger->tg_event) || !TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
	{
		guard_check_emptying(which);
		return PointerGetDatum(NULL);
	}
	table_close(stored_table_open(which, NoLock), NoLock);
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
