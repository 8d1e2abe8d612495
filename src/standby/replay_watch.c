/*
 * replay_watch.c
 *	  Tells the follower how far replay has come, as soon as it has.
 *
 * The startup process calls us after it has replayed a commit or a logical message.  We set a
 * latch and never wait.  Until one of our records has been replayed we do not even that, so a
 * standby whose primary replicates nothing pays next to nothing.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "storage/latch.h"

#include "base/barrier.h"
#include "base/compat.h"
#include "base/shared.h"
#include "standby/replay_watch.h"
#include "standby/wal_record.h"

typedef struct WatchShared
{
	/* Written by the startup process: the end of a replayed record, or zero before ours. */
	pg_atomic_uint64 replayed;
	pg_atomic_uint64 last_list; /* likewise, and first: the start of one */

	/* Written by the follower.  Setting a latch that it has left does no harm. */
	Latch *volatile latch;
} WatchShared;

static WatchShared *shared;

static void
set_up_shmem(bool is_new)
{
	shared = shared_struct("fastnotify replay position", sizeof(WatchShared));
	if (!is_new)
		return;
	pg_atomic_init_u64(&shared->replayed, InvalidXLogRecPtr);
	pg_atomic_init_u64(&shared->last_list, InvalidXLogRecPtr);
	shared->latch = NULL;
}

static uint32
redo_begins(void)
{
	return ArchiveRecoveryRequested && EnableHotStandby
			   ? RMGR_BIT(RM_XACT_ID) | RMGR_BIT(RM_LOGICALMSG_ID)
			   : 0;
}

/* Wakes the follower.  After a commit's redo, its rows are visible and its locks are gone. */
static void
after_redo(XLogReaderState *wal)
{
	RmgrId manager = XLogRecGetRmid(wal);

	if (manager == RM_XACT_ID ? replay_has_met_ours() : record_is_ours(wal))
	{
		if (manager != RM_XACT_ID && record_is_list(wal))
			pg_atomic_write_u64(&shared->last_list, wal->ReadRecPtr);
		pg_atomic_exchange_u64(&shared->replayed, wal->EndRecPtr);

		/* Either we see the latch of a follower that starts to watch, or it sees this position. */
		barrier_after_atomic();
		replay_wake_watcher();
	}
}

/*
 * Returns how far replay has come.  The server's own position moves only after our
 * wakeup.  The records that we follow do not change the timeline, so the one that is read
 * afterwards is new enough.
 */
XLogRecPtr
replay_position(TimeLineID *timeline)
{
	XLogRecPtr ours = pg_atomic_read_u64(&shared->replayed);
	XLogRecPtr servers;

	pg_read_barrier();
	servers = GetXLogReplayRecPtr(timeline);
	return Max(ours, servers);
}

/*
 * Returns the start of the last list that was replayed, as of an earlier
 * replay_position() or later.
 */
XLogRecPtr
replay_last_list(void)
{
	pg_read_barrier();
	return pg_atomic_read_u64(&shared->last_list);
}

/*
 * Tells whether one of our records has been replayed, as of an earlier
 * replay_position() or later.
 */
bool
replay_has_met_ours(void)
{
	pg_read_barrier();
	return pg_atomic_read_u64(&shared->replayed) != InvalidXLogRecPtr;
}

void
replay_set_watching(bool watching)
{
	shared->latch = watching ? MyLatch : NULL;
	pg_memory_barrier();
}

void
replay_wake_watcher(void)
{
	Latch *latch = shared->latch;

	if (latch != NULL)
		SetLatch(latch);
}

const Module replay_watch_module = {
	.set_up_shmem = set_up_shmem, .redo_begins = redo_begins, .after_redo = after_redo};
