/*
 * overdue.c
 *	  Waits for notifications that core would have delivered by now.
 *
 * Core lets one notifying transaction commit at a time.  Here B can commit and return while an
 * earlier A is still committing, and their common listeners get B's notification only after A's.
 * Mostly that is a delay like any other.  In two places a client could tell the difference, and
 * there its backend waits for A, as B would have in core:
 *
 * - B's own connection listens, and expects its notification before ReadyForQuery.  It waits after
 *   its commit, so that it holds no transaction's locks, and commits still share a WAL flush.
 *   Nothing may fail then, so a cancel or lock_timeout only ends the wait, with a warning.
 *
 * - A listen ends, which discards what is pending for it.  Core would have delivered B's before the
 *   client's transaction began.  So that transaction delivers it just before its commit, while the
 *   listen and its rights still exist.  If it is cancelled there, it aborts and nothing is lost.
 *
 * No other command waits.  In core none does, and it may be the one that is to get A going again.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/wait_events.h"
#include "latch_wakeup.h"
#include "session/delivery.h"
#include "session/overdue.h"
#include "store/append.h"
#include "store/inbox.h"
#include "store/inflight.h"
#include "store/registration.h"
#include "store/stamp.h"

/* Of the exchange since the client was last idle. */
static bool has_begun;
static uint64 begun_at;		 /* the last stamp before it; zero if nothing was pending then */
static int own_lock_timeout; /* as of its last commit, since SET LOCAL ends there */

/* Starts to follow a connection, in the middle of the command that makes it a listener. */
void
overdue_start(void)
{
	appends_watch(my_backend_number());
	has_begun = true;
	begun_at = 0;
}

/*
 * Notes that the client is no longer idle.  The first call counts.  If it comes late, as for a
 * backend that sleeps in the server's own read, the client is owed more than it need be.
 */
void
overdue_note_command(void)
{
	if (has_begun)
		return;
	has_begun = true;
	begun_at = inbox_has_pending(my_backend_number()) ? stamp_next() - 1 : 0;
}

void
overdue_note_commit(void)
{
	own_lock_timeout = LockTimeout;
}

void
overdue_note_idle(void)
{
	has_begun = false;
}

uint64
overdue_own(void)
{
	uint64 stamp = appends_take_watched();

	return stamp > delivery_last_stamp() && inbox_has_pending(my_backend_number()) ? stamp : 0;
}

/* What was committed only during the transaction is not owed: core drops that too. */
uint64
overdue_before_ending(Registration *registration)
{
	uint64 last;

	overdue_note_command();
	if (begun_at == 0)
		return 0;
	last = registration_last_committed(registration);
	return Min(last, begun_at);
}

/*
 * Delivers what it can up to a stamp.  Returns zero if that was all, and otherwise the pid of the
 * sender in the way.  That sender has yet to signal us, and will when it has committed or aborted.
 */
int32
overdue_deliver(uint64 stamp)
{
	while (wakeup_begin())
		wakeup_finish();
	return delivery_run_up_to(stamp);
}

/* Gives back the wakeups that the wait has used up, since they may have stood for other work. */
void
overdue_finish(void)
{
	wakeup_again();
	SetLatch(MyLatch);
}

/* Sleeps until a sender signals or something else sets the latch.  A negative timeout is none. */
static void
sleep_until_signalled(long timeout)
{
	static NamedWait wait = {"FastnotifyEarlierCommit"};

	if (!wakeup_pending())
		(void) WaitLatch(MyLatch,
						 WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (timeout >= 0 ? WL_TIMEOUT : 0),
						 timeout, wait_event_of(&wait));
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

/* Waits inside a transaction, through the lock manager for the sake of deadlock detection. */
void
overdue_await_sender(int32 sender)
{
	VirtualTransactionId vxid = inflight_transaction_of(sender);

	/* Had the sender gone on to another transaction, it would have signalled first. */
	if (VirtualTransactionIdIsValid(vxid) && !wakeup_pending())
		VirtualXactLock(vxid, true);

	/* It marks its runs only after it has released that lock. */
	sleep_until_signalled(-1);
}

static bool
waits_for_lock(int32 pid)
{
	const volatile PGPROC *proc = BackendPidGetProc(pid);

	return proc != NULL && proc->waitLock != NULL;
}

/*
 * Returns the SQLSTATE of a reason to stop waiting after so many milliseconds, or zero.  The server
 * finds no deadlock here, since we are in no transaction.  But we may hold a session's advisory
 * lock, and another library's callback may make the sender wait for that in its commit.
 */
static int
reason_to_give_up(long waited, int32 sender)
{
	if (QueryCancelPending)
		return ERRCODE_QUERY_CANCELED;
	if (own_lock_timeout != 0 && waited >= own_lock_timeout)
		return ERRCODE_LOCK_NOT_AVAILABLE;
	return waited >= DeadlockTimeout && waits_for_lock(sender) ? ERRCODE_T_R_DEADLOCK_DETECTED : 0;
}

/* Delivers up to a stamp, outside any transaction.  The caller holds off cancels. */
void
overdue_await_own(uint64 stamp)
{
	TimestampTz start = GetCurrentTimestamp();
	int32 sender;

	while ((sender = overdue_deliver(stamp)) != 0)
	{
		long waited = TimestampDifferenceMilliseconds(start, GetCurrentTimestamp());
		int reason = reason_to_give_up(waited, sender);

		if (reason != 0)
		{
			ereport(WARNING,
					(errcode(reason),
					 errmsg("canceling wait for this connection's own notifications"),
					 errdetail("The transaction has committed.  They will arrive when the server "
							   "process with PID %d has ended its earlier commit.",
							   sender)));
			QueryCancelPending = false;
			break;
		}
		sleep_until_signalled(own_lock_timeout == 0
								  ? DeadlockTimeout
								  : Min(own_lock_timeout - waited, DeadlockTimeout));
	}
	overdue_finish();
}
