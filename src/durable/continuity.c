/*
 * continuity.c
 *	  Notices that the server has run without the library.
 *
 * A server without the library writes nothing to the log, and says nothing of that.  But each
 * start removes all temporary files, after the libraries have been loaded.  So we keep an
 * empty temporary file, and put it back after each start.  If it is missing when we are
 * loaded, a server has started without us.  Copies of the data directory lack it too, but
 * those start in recovery, where nothing is sent.
 *
 * Such a break is recorded as the first transaction id after it, in a file that lasts and is
 * copied.  It concerns the subscriptions whose rows are older, and not those that have been
 * restored or subscribed again since.
 *
 * A standby must know of its primary's breaks, in case it is promoted first.  So each run
 * with the library vouches for itself with a WAL record, before its first commit.  A commit
 * that is replayed between the end of one run and such a record is from a run without it.
 */
#include "postgres.h"

#include <sys/stat.h>
#include <unistd.h>

#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xloginsert.h"
#include "access/xlogrecovery.h"
#include "catalog/pg_control.h"
#include "replication/walsender.h"
#include "storage/ipc.h"

#include "base/compat.h"
#include "base/shared.h"
#include "base/test_step.h"
#include "durable/continuity.h"

#define WITNESS_DIRECTORY "base/" PG_TEMP_FILES_DIR
#define WITNESS_FILE WITNESS_DIRECTORY "/" PG_TEMP_FILE_PREFIX "_fastnotify_loaded"
#define BREAK_FILE "fastnotify.break"
#define BREAK_FORMAT "1 %llu %llu\n"

/* Stands for a break whose transaction id is not known until recovery has ended. */
#define BREAK_IS_NOW PG_UINT64_MAX

/* The data of a record of kind XLOG_NOOP, which the server ignores. */
typedef struct Voucher
{
	char tag[16];
	uint64 break_xid;
} Voucher;

static const char voucher_tag[16] = "fastnotify 1";

/* What the file holds. */
typedef struct History
{
	uint64 break_xid;		   /* zero if there was no break */
	XLogRecPtr unvouched_from; /* in recovery: the end of the last run, until the next vouches */
} History;

/* The history is protected by the lock, but the startup process may read it without. */
typedef struct Continuity
{
	History history;
	pg_atomic_uint32 has_witness;
	pg_atomic_uint32 has_vouched;
} Continuity;

static Continuity *shared;
static LWLock *lock;

static bool
file_exists(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0;
}

/* Writes a file so that it survives a crash.  Logs a failure, and returns false. */
static bool
write_durably(const char *path, const char *contents)
{
	char temporary[MAXPGPATH];
	FILE *file;

	snprintf(temporary, sizeof(temporary), "%s.tmp", path);
	if ((file = AllocateFile(temporary, PG_BINARY_W)) != NULL)
	{
		bool written = fputs(contents, file) >= 0;

		if (FreeFile(file) == 0 && written)
			return durable_rename(temporary, path, LOG) == 0;
	}
	ereport(LOG, (errcode_for_file_access(), errmsg("could not write file \"%s\": %m", temporary)));
	return false;
}

static bool
write_history(History history)
{
	char line[64];

	snprintf(line, sizeof(line), BREAK_FORMAT, (unsigned long long) history.break_xid,
			 (unsigned long long) history.unvouched_from);
	return write_durably(BREAK_FILE, line);
}

/* Returns what the file holds.  One that cannot be read counts as a new break. */
static History
read_history(void)
{
	FILE *file = AllocateFile(BREAK_FILE, PG_BINARY_R);
	History history = {file == NULL && errno == ENOENT ? 0 : BREAK_IS_NOW};
	unsigned long long xid;
	unsigned long long position;

	if (file == NULL)
		return history;
	if (fscanf(file, BREAK_FORMAT, &xid, &position) == 2)
		history = (History){xid, position};
	FreeFile(file);
	return history;
}

static void
set_history(History history)
{
	Assert(LWLockHeldByMeInMode(lock, LW_EXCLUSIVE));
	if (memcmp(&history, &shared->history, sizeof(History)) != 0)
		write_history(history);
	shared->history = history;
}

/* Notes that a run with the library begins, and knows of a break.  Dates one that is new. */
static void
begin_run(uint64 known_break)
{
	uint64 xid = shared->history.break_xid;

	if (xid == BREAK_IS_NOW)
		xid = U64FromFullTransactionId(ReadNextFullTransactionId());
	set_history((History){Max(xid, known_break)});
}

static void
place_witness(void)
{
	if (file_exists(WITNESS_FILE))
		return;
	if (MakePGDirectory(WITNESS_DIRECTORY) == 0)
		fsync_fname_ext("base", true, false, LOG);
	write_durably(WITNESS_FILE, "");
}

/* Covers a run in which no transaction has committed. */
static void
place_witness_at_exit(int code, Datum arg)
{
	place_witness();
}

/* Covers a run that is killed while it replays WAL.  Only a standby or a copy follows other runs. */
static uint32
redo_begins(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	place_witness();
	LWLockRelease(lock);
	test_step("durable-recovering");
	return ArchiveRecoveryRequested ? RMGR_BIT(RM_XLOG_ID) | RMGR_BIT(RM_XACT_ID) : 0;
}

static void
vouch(void)
{
	Voucher voucher;

	begin_run(0);
	memcpy(voucher.tag, voucher_tag, sizeof(voucher.tag));
	voucher.break_xid = shared->history.break_xid;
	XLogBeginInsert();
	XLogRegisterData((char *) &voucher, sizeof(voucher));
	XLogInsert(RM_XLOG_ID, XLOG_NOOP);
	pg_atomic_write_u32(&shared->has_vouched, true);
}

/*
 * Puts the witness back and vouches for this run, if that is still to do.  Every process
 * commits a transaction as it starts, so this precedes any subscription.
 */
static void
vouch_if_due(void)
{
	bool may_write_wal;

	if (likely(pg_atomic_read_u32(&shared->has_vouched)))
		return;

	/* A WAL sender can outlive the shutdown checkpoint, which no record may follow. */
	may_write_wal = !RecoveryInProgress() &&
					(!am_walsender || TransactionIdIsValid(GetTopTransactionIdIfAny()));
	if (!may_write_wal && pg_atomic_read_u32(&shared->has_witness))
		return;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	place_witness();
	pg_atomic_write_u32(&shared->has_witness, true);
	if (may_write_wal && !pg_atomic_read_u32(&shared->has_vouched))
		vouch();
	LWLockRelease(lock);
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
		set_history((History){shared->history.break_xid, record->ReadRecPtr});
		LWLockRelease(lock);
	}
	else if (kind == XLOG_NOOP && record->ReadRecPtr > from &&
			 XLogRecGetDataLen(record) == sizeof(voucher) &&
			 memcmp(XLogRecGetData(record), voucher_tag, sizeof(voucher_tag)) == 0)
	{
		memcpy(&voucher, XLogRecGetData(record), sizeof(voucher));
		LWLockAcquire(lock, LW_EXCLUSIVE);
		begin_run(voucher.break_xid);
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
		set_history((History){BREAK_IS_NOW, from});
		LWLockRelease(lock);
	}
}

/* Tells whether the server has run without the library since a transaction wrote a row. */
bool
continuity_broke_after(TransactionId xid)
{
	uint64 next = U64FromFullTransactionId(ReadNextFullTransactionId());
	uint64 break_xid;

	vouch_if_due();
	LWLockAcquire(lock, LW_SHARED);
	break_xid = shared->history.break_xid;
	LWLockRelease(lock);

	/*
	 * A row has only the low 32 bits of its transaction's id.  We widen them to the latest id that
	 * ends in those bits, which is the true one unless four billion transactions have passed.
	 */
	return break_xid != 0 &&
		   (!TransactionIdIsNormal(xid) || next - (uint32) ((uint32) next - xid) < break_xid);
}

/* pg_upgrade starts both clusters alike, but we have never been loaded in the new one. */
static bool
starts_as_a_copy(void)
{
	return (IsBinaryUpgrade && !file_exists(BREAK_FILE)) || file_exists(STANDBY_SIGNAL_FILE) ||
		   file_exists(RECOVERY_SIGNAL_FILE) || file_exists(BACKUP_LABEL_FILE);
}

static void
set_up_shmem(bool is_new)
{
	static bool has_started; /* is this a restart after a crash? */

	lock = shared_lock("FastnotifyContinuity");
	shared = shared_struct("fastnotify continuity", sizeof(Continuity));
	if (!is_new)
		return;
	pg_atomic_init_u32(&shared->has_witness, false);
	pg_atomic_init_u32(&shared->has_vouched, false);
	shared->history = read_history();

	/* A standby that has run without us may have replayed a voucher unseen. */
	if (!has_started && !file_exists(WITNESS_FILE))
	{
		shared->history = (History){starts_as_a_copy() ? shared->history.break_xid : BREAK_IS_NOW};
		if (!write_history(shared->history))
			ereport(FATAL,
					(errcode(ERRCODE_IO_ERROR),
					 errmsg("could not record that the server may have run without fastnotify")));
	}
	if (has_started)
		place_witness();
	else
		on_proc_exit(place_witness_at_exit, 0);
	has_started = true;
}

const Module continuity_module = {.set_up_shmem = set_up_shmem,
								  .redo_begins = redo_begins,
								  .before_redo = check_commit,
								  .after_redo = follow_runs};

const Participant continuity_participant = {.pre_commit = vouch_if_due};
