/*
 * standby.c
 *	  What the follower of a standby shares with backends, and what they wait for.
 *
 * The follower publishes a new list and then ends the registered listeners that it
 * does not cover.  A listener registers and then looks at the list.  So one of
 * them sees the other.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "storage/condition_variable.h"
#include "storage/lwlock.h"
#include "utils/inval.h"
#include "utils/timestamp.h"

#include "base/installed.h"
#include "base/message.h"
#include "base/shared.h"
#include "base/wait_events.h"
#include "consumer/handshake.h"
#include "send/outbox.h"
#include "standby/replay_watch.h"
#include "standby/standby.h"
#include "store/inflight.h"

/* How long the listens of one statement wait for the follower in all, in seconds. */
#define FOLLOWER_TIMEOUT 10

/* Written by the follower only.  status_lock protects "status" and "list". */
typedef struct StandbyShared
{
	pg_atomic_uint32 fed; /* from the first follower's start until all replayed WAL is read */
	ConditionVariable changed;
	FollowerStatus status;
	char list[CHANNEL_LIST_SIZE];
} StandbyShared;

static StandbyShared *shared;
static LWLock *status_lock;

static void
set_up_shmem(bool is_new)
{
	status_lock = shared_lock("FastnotifyStandby");
	shared = shared_struct("fastnotify standby", sizeof(StandbyShared));
	if (!is_new)
		return;
	memset(shared, 0, sizeof(StandbyShared));
	pg_atomic_init_u32(&shared->fed, false);
	ConditionVariableInit(&shared->changed);
}

void
standby_set_follower(int32 pid)
{
	LWLockAcquire(status_lock, LW_EXCLUSIVE);
	shared->status.pid = pid;
	LWLockRelease(status_lock);
}

/* Publishes the follower's progress and, unless that is NULL, its list. */
void
standby_report(const FollowerProgress *progress, const char *list)
{
	LWLockAcquire(status_lock, LW_EXCLUSIVE);
	shared->status.progress = *progress;
	if (list != NULL)
		strlcpy(shared->list, list, CHANNEL_LIST_SIZE);
	LWLockRelease(status_lock);
	ConditionVariableBroadcast(&shared->changed);
}

void
standby_set_fed(bool fed)
{
	pg_atomic_exchange_u32(&shared->fed, fed);
	pg_memory_barrier();
	ConditionVariableBroadcast(&shared->changed);
}

bool
standby_is_fed(void)
{
	return pg_atomic_read_u32(&shared->fed);
}

FollowerStatus
standby_status(char list[CHANNEL_LIST_SIZE])
{
	FollowerStatus status;

	LWLockAcquire(status_lock, LW_SHARED);
	status = shared->status;
	strlcpy(list, shared->list, CHANNEL_LIST_SIZE);
	LWLockRelease(status_lock);
	return status;
}

/*
 * Sleeps until the follower reports.  The caller loops, and ends with
 * ConditionVariableCancelSleep().
 */
static void
wait_for_follower(long milliseconds)
{
	static NamedWait wait = {"FastnotifyReader"};

	ConditionVariableTimedSleep(&shared->changed, milliseconds, wait_event_of(&wait));
}

/* Waits, after a promotion, until the follower has passed on all that was replayed. */
static void
await_handover(void)
{
	if (likely(!standby_is_fed()))
		return;
	replay_wake_watcher();
	while (standby_is_fed())
		wait_for_follower(-1);
	ConditionVariableCancelSleep();
}

static void
require_covered(const List *entries, const ChannelKey *key)
{
	if (!channel_list_covers_key(entries, key))
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 key->is_prefix ? errmsg("prefix \"%.*s\" is not in the primary's \"%s\"",
										 key->length, key->name, "fastnotify.replicate_channels")
								: errmsg("channel \"%.*s\" is not in the primary's \"%s\"",
										 key->length, key->name, "fastnotify.replicate_channels"),
				 errdetail("A standby hears only the channels that its primary replicates."),
				 errhint("Add it to that setting on the primary, or listen there.")));
}

static void
report_not_ready(const FollowerStatus *status)
{
	ereport(ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("this standby does not yet know the primary's \"%s\"",
					"fastnotify.replicate_channels"),
			 status->pid == 0
				 ? errdetail("The fastnotify worker is not running.")
				 : errdetail("The primary has not confirmed it in the WAL that has been read."),
			 status->pid == 0
				 ? errhint("See the server log, and \"%s\".", "max_worker_processes")
				 : errhint("Check that replay is going on and that the primary loads fastnotify, "
						   "then try again.")));
}

/*
 * Waits until the follower has come to where replay is now, and knows the list.  A
 * guessed list only says whether it is worth waiting for the real one.  A follower
 * that is merely behind at the timeout will still serve the listener, or end it.
 */
static void
await_verdict(const ChannelKey *key)
{
	static TimestampTz statement;
	static int64 patience; /* what that statement has left, in microseconds */
	TimestampTz deadline;
	XLogRecPtr replayed = replay_position(NULL);
	char list[CHANNEL_LIST_SIZE];

	if (statement != GetCurrentStatementStartTimestamp())
		patience = FOLLOWER_TIMEOUT * USECS_PER_SEC;
	statement = GetCurrentStatementStartTimestamp();
	deadline = GetCurrentTimestamp() + patience;

	replay_wake_watcher();
	while (RecoveryInProgress())
	{
		long remaining = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
		FollowerStatus status = standby_status(list);
		bool caught_up = status.progress.position >= replayed;
		bool guessed = status.progress.list_state == LIST_GUESSED;

		if (status.pid != 0 && (caught_up || (remaining == 0 && !guessed)))
		{
			List *entries = channel_list_entries(list);

			require_covered(entries, key);
			list_free_deep(entries);
			if (!guessed)
				break;
		}
		if (remaining == 0)
			report_not_ready(&status);
		wait_for_follower(remaining);
		patience = deadline - GetCurrentTimestamp();
	}
	ConditionVariableCancelSleep();
}

/*
 * Refuses a listen that a standby could not serve.  After a promotion it waits for the
 * follower, so that the old primary's list cannot end it.
 */
static void
check_listen(const ChannelKey *key)
{
	if (RecoveryInProgress())
	{
		extension_lock();
		await_verdict(key);
	}
	if (!RecoveryInProgress())
		await_handover();
}

/* Checks the listens again, now that the follower can see them. */
static void
confirm_listens(const List *interests)
{
	char list[CHANNEL_LIST_SIZE];
	FollowerStatus status;
	List *entries;
	ListCell *cell;

	if (!RecoveryInProgress())
		return;

	status = standby_status(list);
	if (status.progress.list_state == LIST_GUESSED)
		report_not_ready(&status);
	entries = channel_list_entries(list);
	foreach(cell, interests)
		require_covered(entries, ((const Interest *) lfirst(cell))->key);

	/* Replay drops the extension without regard to our lock on it. */
	AcceptInvalidationMessages();
	extension_lock();
}

static void
hold_up_sender(void)
{
	Mailing mailing;

	if (outbox_get(&mailing))
		await_handover();
}

const Participant handover_participant = {.pre_commit = hold_up_sender};

static void
standby_install(void)
{
	static const ListenGuard guard = {check_listen, confirm_listens};

	handshake_add_guard(&guard);
}

const Module standby_module = {.install = standby_install, .set_up_shmem = set_up_shmem};
