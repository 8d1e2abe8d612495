/*
 * follower.c
 *	  Follows replay on a standby, and acts on what the primary has written.
 *
 * The first follower begins at the last restartpoint, which a declaration of the
 * list follows; see replicate.c.  No one can listen until that has been read.
 *
 * Whatever has an effect on listeners is recorded in shared memory before the
 * next interrupt can act.  A follower that takes over reads again from the first
 * record of the oldest open transaction, and skips the effects up to that point.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "catalog/pg_control.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/standbydefs.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "base/channel_list.h"
#include "base/compat.h"
#include "base/test_step.h"
#include "standby/feed.h"
#include "standby/follower.h"
#include "standby/list_hint.h"
#include "standby/pending.h"
#include "standby/replay_watch.h"
#include "standby/standby.h"
#include "standby/wal_record.h"
#include "standby/wal_source.h"
#include "store/consumer.h"
#include "store/evict.h"
#include "store/tidy.h"

/* Progress through records that have no effect is reported after this many bytes. */
#define REPORT_INTERVAL (1024 * 1024)

/* Seconds for which a primary that is up may still declare its list. */
#define LIST_TIMEOUT 5

/* Copies of what is in shared memory. */
static FollowerProgress progress;
static char list[CHANNEL_LIST_SIZE];

static XLogRecPtr read_to; /* behind progress.position while records are read again */

static void
report(const char *new_list)
{
	progress.position = Max(progress.position, read_to);
	progress.restart = pending_oldest(read_to);
	standby_report(&progress, new_list);
}

static void
set_list(const char *new_list)
{
	bool changed = strcmp(list, new_list) != 0;

	HOLD_INTERRUPTS();
	strlcpy(list, new_list, CHANNEL_LIST_SIZE);
	progress.list_state = LIST_DECLARED;
	report(list);
	if (changed)
	{
		evict_uncovered(list, InvalidOid, EVICT_NOT_REPLICATED);
		list_hint_write(list);
	}
	RESUME_INTERRUPTS();
}

static void
on_our_record(XLogReaderState *wal, bool is_new)
{
	Record record = record_read(wal);

	if (record.header.kind == RECORD_LIST)
	{
		if (is_new && progress.list_state == LIST_GUESSED)
			progress.first_list = wal->ReadRecPtr;
		if (wal->ReadRecPtr == progress.first_list)
			pending_add_senders(wal, &record);
		pending_keep_senders(&record);
		if (is_new)
			set_list(record_list(&record));
		return;
	}

	if (record.header.kind == RECORD_MALFORMED)
		ereport(LOG, (errcode(ERRCODE_DATA_CORRUPTED),
					  errmsg("malformed fastnotify record in WAL at %X/%X",
							 LSN_FORMAT_ARGS(wal->ReadRecPtr))));
	if (TransactionIdIsValid(XLogRecGetXid(wal)))
		pending_add_record(wal, &record);
	else if (is_new)
		set_list(""); /* it may have been a list */
}

/* Publishes or forgets a transaction.  This may read other WAL, and so overwrite "wal". */
static void
on_transaction_end(XLogReaderState *wal, bool committed, bool is_new)
{
	Pending *pending = pending_find(XLogRecGetXid(wal));

	if (is_new && committed && progress.list_state == LIST_LAPSED)
		set_list("");
	if (pending == NULL)
		return;
	if (!is_new || !committed)
	{
		pending_forget(pending);
		return;
	}

	feed_begin(pending, wal->ReadRecPtr);
	HOLD_INTERRUPTS();
	feed_finish(pending);
	pending_forget(pending);
	progress.transactions++;
	report(NULL);
	RESUME_INTERRUPTS();
}

/*
 * The primary has stopped, or another has taken over.  Listeners stay, and even a
 * guessed list will do for new ones: they miss nothing before the next commit, by
 * which the primary has declared its list or has none.
 *
 * If it commits nothing, its snapshot records show that it is up.  They can precede
 * the list: the background writer's timer for them runs during recovery too.
 */
static void
on_primary_change(bool is_new)
{
	pending_forget_all();
	if (!is_new)
		return;
	progress.list_state = LIST_LAPSED;
	progress.list_due = 0;
	report(NULL);
}

static void
on_snapshot_record(void)
{
	if (progress.list_state == LIST_LAPSED && progress.list_due == 0)
		progress.list_due = GetCurrentTimestamp() + LIST_TIMEOUT * USECS_PER_SEC;
}

/* Acts on one record.  A prepared transaction cannot notify, so only plain commits count. */
static void
on_record(XLogReaderState *wal)
{
	RmgrId manager = XLogRecGetRmid(wal);
	uint8 info = XLogRecGetInfo(wal) & ~XLR_INFO_MASK;
	uint8 operation = info & XLOG_XACT_OPMASK;
	bool is_new = wal->EndRecPtr > progress.position;

	if (manager == RM_XACT_ID && (operation == XLOG_XACT_COMMIT || operation == XLOG_XACT_ABORT))
		on_transaction_end(wal, operation == XLOG_XACT_COMMIT, is_new);
	else if (manager == RM_XLOG_ID &&
			 (info == XLOG_CHECKPOINT_SHUTDOWN || info == XLOG_END_OF_RECOVERY))
		on_primary_change(is_new);
	else if (manager == RM_STANDBY_ID && info == XLOG_RUNNING_XACTS && is_new)
		on_snapshot_record();
	else if (record_is_ours(wal))
		on_our_record(wal, is_new);
}

/* Tells whether nothing is replicated, so that there is no need to read until replay wakes us. */
bool
follower_is_dormant(void)
{
	return list[0] == '\0' && !replay_has_met_ours();
}

static void
read_replayed_wal(void)
{
	TimestampTz start = GetCurrentTimestamp();
	XLogRecPtr limit = wal_source_extend();
	XLogReaderState *wal;

	if (follower_is_dormant() && read_to < limit)
		wal_source_seek(read_to = limit);

	while ((wal = wal_source_next()) != NULL)
	{
		test_step("reader-read");
		read_to = wal->EndRecPtr;
		on_record(wal);
		if (read_to >= progress.position + REPORT_INTERVAL)
			report(NULL);
		CHECK_FOR_INTERRUPTS();
	}
	if (progress.list_state == LIST_LAPSED && progress.list_due != 0 && progress.list_due <= start)
		set_list("");
	progress.caught_up = GetCurrentTimestamp();
	report(NULL);
	tidy_after_freeing();
}

/*
 * Forgets all that has been read, and begins anew from a point after "failed_at".
 * If no list has been replayed since then, the primary is about to write one.
 */
static void
begin_after(XLogRecPtr failed_at)
{
	XLogRecPtr replayed = replay_position(NULL);
	TimeLineID timeline;

	GetOldestRestartPoint(&read_to, &timeline);
	if (read_to <= failed_at)
		read_to = replay_last_list();
	if (read_to <= failed_at)
		read_to = replayed;
	if (!RecoveryInProgress())
		read_to = replay_position(NULL);
	pending_forget_all();
	progress.position = read_to;
	progress.list_state = LIST_GUESSED;
	report(list);
}

static void
leave_at_exit(int code, Datum arg)
{
	replay_set_watching(false);
	standby_set_follower(0);
}

/* Becomes the follower, or returns false if this server needs none. */
bool
follower_start(void)
{
	progress = standby_status(list).progress;
	if (!standby_is_fed())
	{
		if (!RecoveryInProgress())
			return false;
		list_hint_read(list);
		progress.caught_up = GetCurrentTimestamp();
		begin_after(InvalidXLogRecPtr);
		test_step("reader-begun");
		standby_set_fed(true);

		/* After a promotion, some may have passed before that.  None has listened earlier. */
		if (!RecoveryInProgress())
		{
			standby_set_fed(false);
			return false;
		}
	}

	/* A transaction that has committed on the primary cannot be refused. */
	SetConfigOption("fastnotify.on_queue_full", "disconnect", PGC_POSTMASTER, PGC_S_OVERRIDE);

	wal_source_seek(read_to = progress.restart);
	on_shmem_exit(leave_at_exit, 0);
	replay_set_watching(true);
	standby_set_follower(MyProcPid);
	return true;
}

/* Ends all listeners after an error in reading, and lets the next follower start afresh. */
static void
give_up(void)
{
	HOLD_INTERRUPTS();
	LWLockReleaseAll();
	begin_after(Max(read_to, progress.position));
	for (int inbox = 0; inbox < inbox_count(); inbox++)
		evict(inbox, EVICT_WAL_LOST);
	RESUME_INTERRUPTS();
}

/* Reads what has been replayed.  Returns false if that was the last of it. */
bool
follower_run(void)
{
	/* In this order: once recovery is over, its position is final. */
	bool goes_on = RecoveryInProgress();

	PG_TRY();
	{
		read_replayed_wal();
	}
	PG_CATCH();
	{
		if (!error_is_cancellation())
			give_up();
		PG_RE_THROW();
	}
	PG_END_TRY();

	if (!goes_on)
	{
		pending_forget_all();
		wal_source_close();
		leave_at_exit(0, 0);
		standby_set_fed(false);
	}
	return goes_on;
}
