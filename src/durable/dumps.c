/*
 * dumps.c
 *	  Keeps what pg_dump copies of durable subscriptions whole.
 *
 * pg_dump locks our tables only when it copies them, and would find one empty that was truncated
 * after it took its snapshot.  So it is given a lock before that snapshot, which a truncation
 * needs too.  It is known by how it sets up its session: it empties search_path, turns
 * synchronize_seqscans off, and then runs SET TRANSACTION.  If we miss a dump, the restore finds
 * a header missing.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "utils/guc.h"

#include "base/compat.h"
#include "base/utility_call.h"
#include "durable/continuity.h"
#include "durable/dumps.h"
#include "durable/load.h"
#include "durable/log.h"
#include "tables/dumped.h"

static LOCKTAG
dump_lock(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, ExtensionRelationId, InvalidOid, 0);
	return tag;
}

/* Returns a subscription whose gap shows only in the age of its row, or NULL. */
static const Definition *
find_unrecorded_gap(void)
{
	const Definition *found = NULL;
	ListCell *cell;
	Logs logs;

	if (!logs_open(&logs))
		return NULL;
	foreach(cell, definitions_list())
	{
		const Definition *definition = lfirst(cell);

		if (continuity_broke_after(definition->xmin) &&
			!log_has_gap(&logs, definition->id, definition->token))
			found = definition;
	}
	logs_close(&logs);
	return found;
}

/* Sees to it that a copy of the database, which will know nothing of our breaks, has their gaps. */
static void
pass_on_gaps(void)
{
	const Definition *definition = find_unrecorded_gap();
	DurableDatabase *database;

	if (definition == NULL)
		return;

	/* pg_upgrade takes the tables' files as they are, and has already read the next xid. */
	if (IsBinaryUpgrade)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("durable subscription \"%s\" has a gap that pg_upgrade would lose",
						NameStr(definition->name)),
				 errdetail("The server has run without fastnotify, and the database has not "
						   "recorded that."),
				 errhint("Start the old server, run pg_dump --schema-only on this database, and "
						 "upgrade again.")));
	if (RecoveryInProgress())
		SetConfigOption(DUMP_HAS_GAP, "on", PGC_SUSET, PGC_S_SESSION);
	else if ((database = durable_database()) != NULL)
		durable_repair_log(database, true);
}

/* Looks at a SET command that is about to run, and prepares for the dump that it may begin. */
static void
notice_set(const VariableSetStmt *statement)
{
	LOCKTAG tag = dump_lock();

	if (statement->name == NULL || namespace_search_path[0] != '\0')
		return;
	if (strcmp(statement->name, "synchronize_seqscans") == 0)
		pass_on_gaps();
	else if (strcmp(statement->name, "TRANSACTION") == 0 && !synchronize_seqscans &&
			 !RecoveryInProgress())
		LockAcquire(&tag, AccessShareLock, false, false);
}

static void
run_utility(UtilityCall *call)
{
	if (IsA(utility_statement(call), VariableSetStmt) && !IsInParallelMode())
		notice_set((const VariableSetStmt *) utility_statement(call));
	utility_pass_on(call);
}

const Module dumps_module = {.run_utility = run_utility};

/* Keeps dumps from starting until the transaction ends, or returns false if one is running. */
bool
dumps_try_to_exclude(void)
{
	LOCKTAG tag = dump_lock();

	return LockAcquire(&tag, AccessExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* Undoes a dumps_try_to_exclude() that succeeded. */
void
dumps_admit(void)
{
	LOCKTAG tag = dump_lock();

	LockRelease(&tag, AccessExclusiveLock, false);
}
