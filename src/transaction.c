/*
 * transaction.c
 *	  Calls the other modules, in order, at the end of a transaction.
 *
 * Before the commit comes all that can fail.  Listens go first, so that the
 * transaction hears itself, and so that it never waits for a sender while others
 * may be waiting for it.  Notifications are released only after the locks are:
 * a worker that woke up sooner could fail to get one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "base/dropped_objects.h"
#include "base/staged.h"
#include "fastnotify.h"
#include "send/outbox.h"
#include "send/publish.h"
#include "session/client_comm.h"
#include "session/listens.h"
#include "standby/replicate.h"
#include "standby/standby.h"
#include "store/reading.h"
#include "subscription/changes.h"
#include "transaction.h"

static bool ended; /* and its locks are about to be released */
static bool committed;
static FullTransactionId committed_xid;

static void
before_commit(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Mailing mailing;
	bool sends = outbox_get(&mailing);

	listens_prepare();
	subscribes_prepare();
	if (sends)
	{
		standby_await_handover();
		publish_prepare(&mailing);
	}
	replicate_prepare(sends ? &mailing : NULL);
	client_before_commit();
	MemoryContextSwitchTo(caller);
}

static void
before_prepare(void)
{
	Mailing mailing;

	if (listens_are_staged() || subscribes_are_staged() || outbox_get(&mailing))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot PREPARE a transaction that has executed LISTEN, UNLISTEN, or "
						"NOTIFY")));
	if (drops_include_extension())
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot PREPARE a transaction that has dropped extension \"%s\"",
							   "fastnotify")));
}

/* If an abort follows a commit, because another callback failed, the commit stands. */
static void
before_locks_are_released(bool is_commit)
{
	if (ended)
		return;
	ended = true;
	committed = is_commit;
	committed_xid = GetTopFullTransactionIdIfAny();

	reading_release();
	listens_finish(committed);
	subscribes_finish(committed);
	drops_finish(committed);
	replicate_finish();
}

static void
after_locks_are_released(void)
{
	ended = false;
	publish_finish(committed, committed_xid);
	outbox_reset();
	staged_set_closed(false);
	client_after_transaction(committed);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			staged_set_closed(true);
			before_commit();
			break;
		case XACT_EVENT_PRE_PREPARE:
			staged_set_closed(true);
			before_prepare();
			break;
		case XACT_EVENT_COMMIT:
			before_locks_are_released(true);
			break;
		case XACT_EVENT_ABORT:
		case XACT_EVENT_PREPARE:
			before_locks_are_released(false);
			break;
		case XACT_EVENT_PARALLEL_PRE_COMMIT:
		case XACT_EVENT_PARALLEL_COMMIT:
		case XACT_EVENT_PARALLEL_ABORT:
			break;
	}
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId subid, SubTransactionId parent,
						void *arg)
{
	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	reading_release();
	outbox_rollback(subid);
	listens_rollback(subid);
	subscribes_rollback(subid);
	drops_rollback(subid);
}

static void
on_resource_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *arg)
{
	if (ended && phase == RESOURCE_RELEASE_AFTER_LOCKS &&
		CurrentResourceOwner == TopTransactionResourceOwner)
		after_locks_are_released();
}

void
transaction_install_callbacks(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
	RegisterResourceReleaseCallback(on_resource_release, NULL);
}
