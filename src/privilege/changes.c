/*
 * changes.c
 *	  Notices commits that may change anybody's rights, and tells the listeners.
 *
 * Rights depend on the rules, on roles and their memberships, and on who owns a database.
 * A change of any of these invalidates one of three system caches, and takes effect when
 * its commit sends those invalidations.  A backend can read them before a check.
 *
 * An idle listener reads none, and a courier cannot.  So such a commit is bracketed in
 * shared memory, from before it is visible until its invalidations are out, and then wakes
 * all listeners.  On a standby, the startup process does the same around the commit's redo.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "replication/logicalworker.h"
#include "storage/sinval.h"
#include "utils/inval.h"

#include "base/compat.h"
#include "base/shared.h"
#include "base/test_step.h"
#include "base/utility_call.h"
#include "latch_wakeup.h"
#include "privilege/changes.h"
#include "privilege/rule_table.h"

/* The shared word has the epoch above the number of open brackets, at most one a process. */
#define EPOCH_SHIFT 24

static const SysCacheId caches_of_rights[] = {AUTHOID, AUTHMEMROLEMEM, DATABASEOID};

static pg_atomic_uint64 *state;

static uint64 version = 1;

/* The current transaction's. */
static bool in_bracket;
static uint64 version_before_prepared; /* zero unless it runs COMMIT PREPARED */

static uint64
read_state(void)
{
	uint64 value;

	/* Comes after the courier's peek, and before the listener's look at its invalidations. */
	pg_read_barrier();
	value = pg_atomic_read_u64(state);
	pg_read_barrier();
	return value;
}

uint64
rights_epoch(void)
{
	return read_state() >> EPOCH_SHIFT;
}

bool
rights_epoch_holds(uint64 epoch)
{
	return read_state() == epoch << EPOCH_SHIFT;
}

/* Returns a number that grows when this backend learns that some role may have changed. */
uint64
roles_version(void)
{
	return version;
}

static void
open_bracket(void)
{
	Assert(!in_bracket);
	in_bracket = true;
	pg_atomic_fetch_add_u64(state, 1);
}

/* Cannot fail. */
static void
close_bracket(bool changed)
{
	Assert(in_bracket);
	in_bracket = false;
	pg_atomic_fetch_add_u64(state, ((int64) changed << EPOCH_SHIFT) - 1);
	if (changed)
		wakeup_all();
}

static bool
affect_rights(const SharedInvalidationMessage *messages, int count)
{
	for (int i = 0; i < count; i++)
		for (int j = 0; j < lengthof(caches_of_rights); j++)
			if (messages[i].id == caches_of_rights[j])
				return true;
	return false;
}

/*
 * Opens the bracket for COMMIT PREPARED.  What that changes is not known beforehand, but
 * this backend receives its invalidations like any other.
 */
static void
before_commit_prepared(void)
{
	/* Inside a block the statement fails, and the bracket could stay open for long. */
	if (in_bracket || IsTransactionBlock() || IsSubTransaction())
		return;
	AcceptInvalidationMessages();
	version_before_prepared = version;
	open_bracket();
}

static void
run_utility(UtilityCall *call)
{
	const Node *statement = utility_statement(call);

	if (IsA(statement, TransactionStmt) &&
		((const TransactionStmt *) statement)->kind == TRANS_STMT_COMMIT_PREPARED)
		before_commit_prepared();
	utility_pass_on(call);
}

/*
 * Tells whether this is a logical subscriber's worker that may just have committed a prepared
 * change of rights.  That passes no hook, so the bracket can only follow it, at the end of the
 * worker's own transaction.  Somebody else's change looks the same, and costs one more wakeup.
 */
static bool
may_have_applied_prepared(void)
{
	static uint64 last_version = 1;
	uint64 before = last_version;

	if (likely(max_prepared_xacts == 0 || !IsLogicalWorker()))
		return false;
	AcceptInvalidationMessages();
	last_version = version;
	return version != before;
}

static void
pre_commit(void)
{
	SharedInvalidationMessage *messages;
	bool init_file;
	int count = xactGetCommittedInvalidationMessages(&messages, &init_file);

	if (in_bracket)
		AcceptInvalidationMessages();
	if (may_have_applied_prepared() || affect_rights(messages, count))
	{
		version_before_prepared = 0;
		if (!in_bracket)
			open_bracket();
	}
}

static void
after_locks(bool committed)
{
	if (in_bracket)
	{
		test_step("rights-changed");
		close_bracket(!committed || version_before_prepared != version);
	}
	version_before_prepared = 0;
}

static bool
record_affects_rights(XLogReaderState *wal)
{
	uint8 info = XLogRecGetInfo(wal);
	uint8 operation = info & XLOG_XACT_OPMASK;
	xl_xact_parsed_commit commit;

	if (operation != XLOG_XACT_COMMIT && operation != XLOG_XACT_COMMIT_PREPARED)
		return false;
	ParseCommitRecord(info, (xl_xact_commit *) XLogRecGetData(wal), &commit);
	return affect_rights(commit.msgs, commit.nmsgs);
}

/* Only a hot standby has listeners during recovery. */
static uint32
redo_begins(void)
{
	return ArchiveRecoveryRequested && EnableHotStandby ? RMGR_BIT(RM_XACT_ID) : 0;
}

static void
before_redo(XLogReaderState *wal)
{
	if (record_affects_rights(wal))
		open_bracket();
}

static void
after_redo(XLogReaderState *wal)
{
	if (in_bracket)
		close_bracket(true);
}

static void
on_role_change(Datum arg, SysCacheId cache, uint32 hash)
{
	version++;
}

static void
install(void)
{
	rule_table_install();
	for (int i = 0; i < lengthof(caches_of_rights); i++)
		CacheRegisterSyscacheCallback(caches_of_rights[i], on_role_change, 0);
}

static void
set_up_shmem(bool is_new)
{
	state = shared_struct("fastnotify rights epoch", sizeof(*state));
	if (is_new)
		pg_atomic_init_u64(state, 0);
}

const Module privilege_module = {.install = install,
								 .set_up_shmem = set_up_shmem,
								 .run_utility = run_utility,
								 .redo_begins = redo_begins,
								 .before_redo = before_redo,
								 .after_redo = after_redo};

static bool
has_work(void)
{
	return in_bracket;
}

const Participant privilege_participant = {
	.pre_commit = pre_commit, .after_locks = after_locks, .has_work = has_work};
