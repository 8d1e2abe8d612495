/*
 * continuity.c
 *	  Notices that the server has run without the library.
 *
 * A primary without the library writes nothing to the log, and says nothing of that.  We call such
 * a run a break, and record it as the first transaction id after it, in a file that lasts and is
 * copied.  It concerns the subscriptions whose rows are older, and not those that have been
 * restored or subscribed again since.  There are two kinds of evidence.
 *
 * The witness is a file that each start removes, after the libraries have been loaded, and that we
 * put back.  If it is missing when we are loaded, the server may have started without us, and the
 * history is in doubt.  misses_no_run() has the exceptions.
 *
 * A voucher is a WAL record with the primary's latest break.  Each run with the library writes one
 * before its first commit.  So a commit that is replayed between the end of one run and a voucher
 * is from a run without the library, which is how a standby learns of a break that is going on.
 *
 * Replaying any voucher ends the doubt: it tells all that came before it, and we see all that comes
 * after it.  A primary repeats it after each checkpoint, so that a standby which has merely got the
 * library late finds one.  A server that is still in doubt when it can write has had a break.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "catalog/pg_database.h"
#include "common/controldata_utils.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "storage/ipc.h"

#include "base/compat.h"
#include "base/shared.h"
#include "base/test_step.h"
#include "durable/continuity.h"
#include "durable/run_history.h"

/* The data of a record of kind XLOG_NOOP, which the server ignores. */
typedef struct Voucher
{
	char tag[16];
	uint64 break_xid;
} Voucher;

static const char voucher_tag[16] = "fastnotify 1";

/*
 * All is written under the lock.  The atomics can be read without it, and so can unvouched_from by
 * the startup process, since no other changes it during recovery.
 */
typedef struct Continuity
{
	RunHistory history;
	pg_atomic_uint32 has_witness;
	pg_atomic_uint64 vouched_for; /* the checkpoint's redo pointer, at this run's last voucher */
} Continuity;

static Continuity *shared;
static LWLock *lock;

/* A redo pointer for which this process knows that there is a voucher. */
static XLogRecPtr known_vouched_for = PG_UINT64_MAX;

/* Changes what is known of breaks. */
static void
set_breaks(uint64 break_xid, XLogRecPtr unvouched_from, bool in_doubt)
{
	RunHistory *history = &shared->history;

	Assert(LWLockHeldByMeInMode(lock, LW_EXCLUSIVE));
	if (history->break_xid == break_xid && history->unvouched_from == unvouched_from &&
		history->in_doubt == in_doubt)
		return;
	history->break_xid = break_xid;
	history->unvouched_from = unvouched_from;
	history->in_doubt = in_doubt;
	run_history_write(history);
}

static uint64
dated(uint64 break_xid)
{
	return break_xid == BREAK_IS_NOW ? U64FromFullTransactionId(ReadNextFullTransactionId())
									 : break_xid;
}

/* Notes that a run with the library vouches, and knows of this break. */
static void
accept_voucher(uint64 break_xid)
{
	uint64 own = dated(shared->history.break_xid);

	set_breaks(Max(own, break_xid), InvalidXLogRecPtr, false);
}

/* Returns the latest break that there may have been. */
static uint64
possible_break(void)
{
	return shared->history.in_doubt ? BREAK_IS_NOW : shared->history.break_xid;
}

/* Puts the witness back, once the server is past removing it. */
static void
finish_starting(void)
{
	if (pg_atomic_read_u32(&shared->has_witness))
		return;
	LWLockAcquire(lock, LW_EXCLUSIVE);
	if (shared->history.state == RUN_STARTING)
	{
		witness_place();
		shared->history.state = RUN_UNDER_WAY;
		run_history_write(&shared->history);
	}
	pg_atomic_write_u32(&shared->has_witness, true);
	LWLockRelease(lock);
}

static void
write_voucher(void)
{
	Voucher voucher;

	accept_voucher(dated(possible_break()));
	memcpy(voucher.tag, voucher_tag, sizeof(voucher.tag));
	voucher.break_xid = shared->history.break_xid;
	XLogBeginInsert();
	XLogRegisterData((char *) &voucher, sizeof(voucher));

	/* Otherwise each voucher would cause the next checkpoint, on a server that is idle. */
	XLogSetRecordFlags(XLOG_MARK_UNIMPORTANT);
	XLogInsert(RM_XLOG_ID, XLOG_NOOP);
}

static pg_noinline void
vouch(void)
{
	XLogRecPtr redo;

	finish_starting();

	/* A WAL sender can outlive the shutdown checkpoint, which no record may follow. */
	if (RecoveryInProgress() || (am_walsender && !TransactionIdIsValid(GetTopTransactionIdIfAny())))
		return;

	redo = GetRedoRecPtr();
	if (pg_atomic_read_u64(&shared->vouched_for) < redo)
	{
		LWLockAcquire(lock, LW_EXCLUSIVE);
		if (pg_atomic_read_u64(&shared->vouched_for) < redo)
		{
			write_voucher();
			pg_atomic_write_u64(&shared->vouched_for, redo);
		}
		LWLockRelease(lock);
	}
	known_vouched_for = redo;
}

/*
 * Vouches if that is still to do for this run or this checkpoint.  Every process commits a
 * transaction as it starts, so this precedes any subscription.
 *
 * It runs at most commits, so it reads only this process's copy of the redo pointer, which is as
 * recent as its last WAL record.  A checkpoint is thus noticed by the next writer or connection.
 */
static void
vouch_if_due(void)
{
	XLogRecPtr redo;
	bool writes_pages;

	GetFullPageWriteInfo(&redo, &writes_pages);
	if (unlikely(redo != known_vouched_for))
		vouch();
}

/* Recovery can move the checkpoint, after which a missing witness would no longer be excused. */
static uint32
redo_begins(void)
{
	finish_starting();
	test_step("durable-recovering");
	return RMGR_BIT(RM_XLOG_ID) | RMGR_BIT(RM_XACT_ID);
}

/* Follows the ends and beginnings of runs.  After a restart, records can be replayed again. */
static void
follow_runs(XLogReaderState *record)
{
	uint8 kind = XLogRecGetInfo(record) & ~XLR_INFO_MASK;
	XLogRecPtr from = shared->history.unvouched_from;
	Voucher voucher;

	if (XLogRecGetRmid(record) != RM_XLOG_ID)
		return;
	if ((kind == XLOG_CHECKPOINT_SHUTDOWN || kind == XLOG_END_OF_RECOVERY) && from == 0)
	{
		LWLockAcquire(lock, LW_EXCLUSIVE);
		set_breaks(shared->history.break_xid, record->ReadRecPtr, shared->history.in_doubt);
		LWLockRelease(lock);
	}
	else if (kind == XLOG_NOOP && record->ReadRecPtr > from &&
			 XLogRecGetDataLen(record) == sizeof(voucher) &&
			 memcmp(XLogRecGetData(record), voucher_tag, sizeof(voucher_tag)) == 0)
	{
		memcpy(&voucher, XLogRecGetData(record), sizeof(voucher));
		LWLockAcquire(lock, LW_EXCLUSIVE);
		accept_voucher(voucher.break_xid);
		LWLockRelease(lock);
	}
}

/* Records a break before a commit that nobody has vouched for becomes visible. */
static void
check_commit(XLogReaderState *record)
{
	XLogRecPtr from = shared->history.unvouched_from;

	if (unlikely(from != 0) && XLogRecGetRmid(record) == RM_XACT_ID && record->ReadRecPtr > from &&
		(XLogRecGetInfo(record) & XLOG_XACT_OPMASK) == XLOG_XACT_COMMIT)
	{
		LWLockAcquire(lock, LW_EXCLUSIVE);
		set_breaks(BREAK_IS_NOW, from, false);
		LWLockRelease(lock);
	}
}

/*
 * pg_upgrade starts both clusters alike, but creates databases only in the new one.  That cluster's
 * earlier runs do not concern the rows that it is about to get, and dumps.c has checked the old's.
 */
static void
object_accessed(ObjectAccessType access, Oid classid, Oid objectid, int subid)
{
	if (!IsBinaryUpgrade || access != OAT_POST_CREATE || classid != DatabaseRelationId)
		return;
	LWLockAcquire(lock, LW_EXCLUSIVE);
	set_breaks(0, InvalidXLogRecPtr, false);
	LWLockRelease(lock);
}

/* Tells whether the server may have run without the library since a transaction wrote a row. */
bool
continuity_broke_after(TransactionId xid)
{
	uint64 next = U64FromFullTransactionId(ReadNextFullTransactionId());
	uint64 break_xid;

	vouch_if_due();
	LWLockAcquire(lock, LW_SHARED);
	break_xid = possible_break();
	LWLockRelease(lock);

	/*
	 * A row has only the low 32 bits of its transaction's id.  We widen them to the latest id that
	 * ends in those bits, which is the true one unless four billion transactions have passed.
	 */
	return break_xid != 0 &&
		   (!TransactionIdIsNormal(xid) || next - (uint32) ((uint32) next - xid) < break_xid);
}

/* Tells whether, although the witness is missing, recovery will show us any break that is new. */
static bool
misses_no_run(const RunHistory *history, const ControlFileData *control)
{
	/*
	 * The last run with the library was killed before it could put the witness back.  Another may
	 * have followed without the library.  But its commits are all ahead of recovery, unless it has
	 * made a checkpoint after using a transaction id, as each NOTIFY does.
	 */
	if (history->state == RUN_STARTING)
		return control->checkPoint <= history->checkpoint ||
			   U64FromFullTransactionId(control->checkPointCopy.nextXid) == history->checkpoint_xid;

	/* Base backups can leave the witness out.  One from a later run says that ours has ended. */
	return history->state == RUN_UNDER_WAY && access(BACKUP_LABEL_FILE, F_OK) == 0;
}

/* Judges what the last run has left, and records that before the server removes the witness. */
static RunHistory
start_run(void)
{
	RunHistory history = run_history_read();
	bool has_witness = witness_exists();
	bool crc_ok; /* the server has checked that */
	ControlFileData *control = get_controlfile(DataDir, &crc_ok);
	bool follows_a_run = control->state == DB_SHUTDOWNED;

	if (!has_witness && !misses_no_run(&history, control))
	{
		/* The voucher that we were waiting for may have been replayed unseen. */
		history.in_doubt = true;
		history.unvouched_from = InvalidXLogRecPtr;
	}
	else if (!has_witness && history.state == RUN_STARTING &&
			 control->checkPoint > history.checkpoint)
		follows_a_run = true;

	/* If a run has ended at or before the point where recovery begins, no record will tell us. */
	if (follows_a_run && history.unvouched_from == InvalidXLogRecPtr)
		history.unvouched_from = control->checkPointCopy.redo;

	history.state = RUN_STARTING;
	history.checkpoint = control->checkPoint;
	history.checkpoint_xid = U64FromFullTransactionId(control->checkPointCopy.nextXid);
	pfree(control);
	if (!run_history_write(&history) && !has_witness)
		ereport(FATAL,
				(errcode(ERRCODE_IO_ERROR),
				 errmsg("could not record that the server may have run without fastnotify")));
	return history;
}

/*
 * Runs as the postmaster exits, and before it starts anew after a crash.  Shared memory cannot be
 * trusted then.  The witness is missing if no transaction has committed, or after a crash.
 */
static void
end_run(int code, Datum arg)
{
	RunHistory history;

	witness_place();
	history = run_history_read();
	history.state = RUN_ENDED;
	run_history_write(&history);
}

static void
set_up_shmem(bool is_new)
{
	lock = shared_lock("FastnotifyContinuity");
	shared = shared_struct("fastnotify continuity", sizeof(Continuity));
	if (!is_new)
		return;
	pg_atomic_init_u32(&shared->has_witness, false);
	pg_atomic_init_u64(&shared->vouched_for, InvalidXLogRecPtr);
	shared->history = start_run();
	on_shmem_exit(end_run, 0);
}

const Module continuity_module = {.set_up_shmem = set_up_shmem,
								  .object_accessed = object_accessed,
								  .redo_begins = redo_begins,
								  .before_redo = check_commit,
								  .after_redo = follow_runs};

/* A process that began during recovery may commit first after the promotion. */
static void
stay_until_vouched(bool committed)
{
	if (unlikely(known_vouched_for == PG_UINT64_MAX))
		enlist(CONCERN_SENDING);
}

const Participant continuity_participant = {.pre_commit = vouch_if_due,
											.after_locks = stay_until_vouched};
