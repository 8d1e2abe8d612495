/*
 * dumps.c
 *	  Keeps truncations of the log from harming dumps, and commands that change its privileges.
 *
 * pg_dump locks our tables only when it copies them, and would find one empty that was truncated
 * after it took its snapshot.  So it is given a lock before that snapshot, which a truncation
 * needs too.  It is known by how it sets up its session: it empties search_path, turns
 * synchronize_seqscans off, and then runs SET TRANSACTION.  If we miss a dump, the restore finds
 * a header missing.
 *
 * A dump on a standby cannot hold a truncation off.  If it kept its locks on the logs, replay would
 * wait for it, and then cancel it.  So there it has a lock only while it copies that log.
 *
 * A truncation updates rows of pg_class, as GRANT does without a lock on the table.  One of the two
 * would wait for the other, and then fail.  So such a command holds the dumps' lock while it runs.
 * After that, a truncation can see that the row is being changed.
 *
 * The update from 1.1 moves the tables, so that a running dump would fail when it came to them.  It
 * therefore excludes dumps as a truncation does, before it locks anything that senders need.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/resowner.h"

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
		durable_record_gaps(database, 0);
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

static bool
is_dump_on_standby(void)
{
	return !synchronize_seqscans && namespace_search_path[0] == '\0' && RecoveryInProgress();
}

/* Tells whether a list, such as a FROM clause, consists of the name of one of the logs. */
static bool
names_log(const List *tables)
{
	StoredTable which;

	if (list_length(tables) != 1 || !IsA(linitial(tables), RangeVar))
		return false;
	which = stored_table_of(RangeVarGetRelid(linitial(tables), NoLock, true));
	return which == TABLE_LOG_0 || which == TABLE_LOG_1;
}

/* A dump copies a log with a query, since it leaves some rows out. */
static bool
copies_log(const CopyStmt *statement)
{
	return statement->query != NULL && IsA(statement->query, SelectStmt) &&
		   names_log(((const SelectStmt *) statement->query)->fromClause);
}

/* Runs a statement in a subtransaction, and rolls that back, which releases its locks. */
static void
run_and_unlock(UtilityCall *call)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		utility_pass_on(call);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	if (error != NULL)
		ReThrowError(error);
}

static bool
may_change_table_privileges(const Node *statement)
{
	return IsA(statement, DropOwnedStmt) ||
		   (IsA(statement, GrantStmt) && ((const GrantStmt *) statement)->objtype == OBJECT_TABLE);
}

static void
run_between_truncations(UtilityCall *call)
{
	LOCKTAG tag = dump_lock();

	LockAcquire(&tag, AccessShareLock, false, false);
	AcceptInvalidationMessages();
	utility_pass_on(call);
	LockRelease(&tag, AccessShareLock, false);
}

static bool
moves_tables(const Node *statement)
{
	return IsA(statement, AlterExtensionStmt) &&
		   strcmp(((const AlterExtensionStmt *) statement)->extname, "fastnotify") == 0 &&
		   !RecoveryInProgress() && extension_is_1_1();
}

/*
 * Waits until no dump is running, and then keeps them from starting.  We must not queue for the
 * lock: the workers of a parallel dump would queue behind us, while we waited for their leader.
 */
static void
exclude_dumps(void)
{
	while (!dumps_try_to_exclude())
	{
		CHECK_FOR_INTERRUPTS();
		WaitForLockers(dump_lock(), AccessExclusiveLock, false);
	}
}

static void
run_utility(UtilityCall *call)
{
	const Node *statement = utility_statement(call);

	if (IsA(statement, VariableSetStmt) && !IsInParallelMode())
		notice_set((const VariableSetStmt *) statement);
	else if (moves_tables(statement))
		exclude_dumps();

	/* A worker of a parallel dump locks each table before it copies it. */
	if (IsA(statement, LockStmt) && is_dump_on_standby() &&
		names_log(((const LockStmt *) statement)->relations))
		return;
	if (IsA(statement, CopyStmt) && is_dump_on_standby() &&
		copies_log((const CopyStmt *) statement))
		run_and_unlock(call);
	else if (may_change_table_privileges(statement))
		run_between_truncations(call);
	else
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
