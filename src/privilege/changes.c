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
 *
 * Who may have a watched table's events also depends on that table and its schema.  Commits that
 * change any table are frequent, and end no listen.  So they have a bracket of their own, which
 * wakes nobody, and which a courier looks at only when it comes to such an event.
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

/* A shared word has the epoch above the number of open brackets, at most one a process. */
#define EPOCH_SHIFT 24

/* Something that rights depend on. */
typedef struct Subject
{
	SysCacheId caches[3];
	pg_atomic_uint64 *state;
	uint64 version;
	bool in_bracket; /* of the current transaction */
} Subject;

static Subject rights = {{AUTHOID, AUTHMEMROLEMEM, DATABASEOID}, .version = 1};
static Subject tables = {{RELOID, ATTNUM, NAMESPACEOID}, .version = 1};

static uint64 version_before_prepared; /* zero unless the transaction runs COMMIT PREPARED */

static inline uint64
read_state(const Subject *subject)
{
	uint64 value;

	/* Comes after the courier's peek, and before the listener's look at its invalidations. */
	pg_read_barrier();
	value = pg_atomic_read_u64(subject->state);
	pg_read_barrier();
	return value;
}

uint64
rights_epoch(void)
{
	return read_state(&rights) >> EPOCH_SHIFT;
}

bool
rights_epoch_holds(uint64 epoch)
{
	return read_state(&rights) == epoch << EPOCH_SHIFT;
}

uint64
tables_epoch(void)
{
	return read_state(&tables) >> EPOCH_SHIFT;
}

bool
tables_epoch_holds(uint64 epoch)
{
	return read_state(&tables) == epoch << EPOCH_SHIFT;
}

/* Returns a number that grows when this backend learns that some role may have changed. */
uint64
roles_version(void)
{
	return rights.version;
}

/* Likewise for some table, column or schema. */
uint64
tables_version(void)
{
	return tables.version;
}

static void
open_bracket(Subject *subject)
{
	if (!subject->in_bracket)
		pg_atomic_fetch_add_u64(subject->state, 1);
	subject->in_bracket = true;
}

/* Cannot fail. */
static void
close_bracket(Subject *subject, bool changed)
{
	if (subject->in_bracket)
		pg_atomic_fetch_add_u64(subject->state, ((int64) changed << EPOCH_SHIFT) - 1);
	subject->in_bracket = false;
}

/* Cannot fail. */
static void
close_brackets(bool rights_changed)
{
	bool wakes = rights.in_bracket && rights_changed;

	close_bracket(&tables, true);
	close_bracket(&rights, rights_changed);
	if (wakes)
		wakeup_all();
}

static bool
affect(const Subject *subject, const SharedInvalidationMessage *messages, int count)
{
	for (int i = 0; i < count; i++)
		for (int j = 0; j < lengthof(subject->caches); j++)
			if (messages[i].id == subject->caches[j])
				return true;
	return false;
}

/*
 * Opens the brackets for COMMIT PREPARED.  What that changes is not known beforehand, but
 * this backend receives its invalidations like any other.
 */
static void
before_commit_prepared(void)
{
	/* Inside a block the statement fails, and the bracket could stay open for long. */
	if (rights.in_bracket || IsTransactionBlock() || IsSubTransaction())
		return;
	AcceptInvalidationMessages();
	version_before_prepared = rights.version;
	open_bracket(&rights);
	open_bracket(&tables);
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
	last_version = rights.version;
	return rights.version != before;
}

static void
pre_commit(void)
{
	SharedInvalidationMessage *messages;
	bool init_file;
	int count = xactGetCommittedInvalidationMessages(&messages, &init_file);

	if (rights.in_bracket)
		AcceptInvalidationMessages();
	if (may_have_applied_prepared() || affect(&rights, messages, count))
	{
		version_before_prepared = 0;
		open_bracket(&rights);
	}
	if (affect(&tables, messages, count))
		open_bracket(&tables);
}

static void
after_locks(bool committed)
{
	if (rights.in_bracket)
		test_step("rights-changed");
	close_brackets(!committed || version_before_prepared != rights.version);
	version_before_prepared = 0;
}

static void
before_redo(XLogReaderState *wal)
{
	uint8 info = XLogRecGetInfo(wal);
	uint8 operation = info & XLOG_XACT_OPMASK;
	xl_xact_parsed_commit commit;

	if (operation != XLOG_XACT_COMMIT && operation != XLOG_XACT_COMMIT_PREPARED)
		return;
	ParseCommitRecord(info, (xl_xact_commit *) XLogRecGetData(wal), &commit);
	if (affect(&rights, commit.msgs, commit.nmsgs))
		open_bracket(&rights);
	if (affect(&tables, commit.msgs, commit.nmsgs))
		open_bracket(&tables);
}

/* Only a hot standby has listeners during recovery. */
static uint32
redo_begins(void)
{
	return ArchiveRecoveryRequested && EnableHotStandby ? RMGR_BIT(RM_XACT_ID) : 0;
}

static void
after_redo(XLogReaderState *wal)
{
	close_brackets(true);
}

static void
on_change(Datum subject, SysCacheId cache, uint32 hash)
{
	((Subject *) DatumGetPointer(subject))->version++;
}

static void
follow(Subject *subject)
{
	for (int i = 0; i < lengthof(subject->caches); i++)
		CacheRegisterSyscacheCallback(subject->caches[i], on_change, PointerGetDatum(subject));
}

static void
install(void)
{
	rule_table_install();
	follow(&rights);
	follow(&tables);
}

static void
set_up_shmem(bool is_new)
{
	/* Every send reads the first word, so the second has a cache line of its own. */
	char *words = shared_struct("fastnotify rights epoch", 2 * PG_CACHE_LINE_SIZE);

	/* While sizes are being added up, there is no memory yet. */
	if (words == NULL)
		return;
	rights.state = (pg_atomic_uint64 *) words;
	tables.state = (pg_atomic_uint64 *) (words + PG_CACHE_LINE_SIZE);
	if (!is_new)
		return;
	pg_atomic_init_u64(rights.state, 0);
	pg_atomic_init_u64(tables.state, 0);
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
	return rights.in_bracket || tables.in_bracket;
}

const Participant privilege_participant = {
	.pre_commit = pre_commit, .after_locks = after_locks, .has_work = has_work};
