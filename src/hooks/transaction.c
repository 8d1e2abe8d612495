/*
 * transaction.c
 *	  Calls the participants, in order, at the end of a transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "base/dropped_objects.h"
#include "base/staged.h"
#include "courier/courier.h"
#include "durable/continuity.h"
#include "durable/durable.h"
#include "hooks/hooks.h"
#include "privilege/changes.h"
#include "privilege/mark.h"
#include "send/outbox.h"
#include "send/publish.h"
#include "session/client_comm.h"
#include "session/listens.h"
#include "sql/bypass.h"
#include "standby/replicate.h"
#include "standby/replication_worker.h"
#include "standby/standby.h"
#include "store/evict.h"
#include "store/tidy.h"
#include "subscription/changes.h"
#include "subscription/claims.h"
#include "tables/guard.h"

static const Participant *const participants[] = {
	/* Its WAL record need only precede the commit's, so it is done while nobody waits for us. */
	&continuity_participant,

	/*
	 * Listens are settled before anything is sent, so that the transaction hears itself.  They may
	 * still wait for a lock, which they must not do once listeners can be waiting for us.
	 */
	&listens_participant,

	/* Claims are settled first, while the subscription that they are on has not been dropped. */
	&claims_participant,
	&subscription_changes_participant,

	/* It ends the consumers of dropped objects, so those of this transaction must be settled. */
	&evict_participant,

	/* These two may still change the rules' mark, or refuse, before anyone is told of a change. */
	&table_guard_participant,
	&rule_mark_participant,

	/* Its bracket closes, and listeners check their rights, before our own sends wake them. */
	&privilege_participant,

	/* These two can wait, or warn.  No listener is held up yet. */
	&bypass_participant,
	&handover_participant,

	/* The announcement precedes the three that look up what is wanted; see store/inflight.h. */
	&announce_participant,

	/* It writes to tables and can be slow, so it precedes the runs at which readers must stop. */
	&durable_participant,
	&publish_participant,

	/* Only what the queue has admitted is written to the WAL. */
	&replicate_participant,

	/* These only ask for a worker, or for a worker slot, and could stand anywhere. */
	&replication_worker_participant,
	&courier_participant,

	/* It cleans up after all that have freed backlog. */
	&tidy_participant,

	/* These forget their contents, after all that read them. */
	&outbox_participant,
	&dropped_objects_participant,

	/* It arranges the next wakeup, so it must see those that this transaction has sent itself. */
	&client_participant,
};

#define CALL_PARTICIPANTS(callback, ...)                                                           \
	do                                                                                             \
	{                                                                                              \
		for (int i = 0; i < lengthof(participants); i++)                                           \
			if (participants[i]->callback != NULL)                                                 \
				participants[i]->callback(__VA_ARGS__);                                            \
	} while (0)

/* Known from the end of a transaction until it has released its locks. */
typedef enum Outcome
{
	OUTCOME_NONE,
	OUTCOME_COMMITTED,
	OUTCOME_NOT_COMMITTED
} Outcome;

static Outcome outcome = OUTCOME_NONE;

static void
pre_commit(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	CALL_PARTICIPANTS(pre_commit, );
	MemoryContextSwitchTo(caller);
}

/*
 * Records the outcome.  If an abort follows a commit, because another callback failed, the
 * commit stands.
 */
static void
end_transaction(bool committed)
{
	if (outcome != OUTCOME_NONE)
		return;
	outcome = committed ? OUTCOME_COMMITTED : OUTCOME_NOT_COMMITTED;
	CALL_PARTICIPANTS(at_end, committed);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			staged_set_closed(true);
			pre_commit();
			break;
		case XACT_EVENT_PRE_PREPARE:
			staged_set_closed(true);
			CALL_PARTICIPANTS(check_two_phase, );
			break;
		case XACT_EVENT_COMMIT:
			end_transaction(true);
			break;
		case XACT_EVENT_ABORT:
		case XACT_EVENT_PREPARE:
			end_transaction(false);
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
	if (event == SUBXACT_EVENT_ABORT_SUB)
		CALL_PARTICIPANTS(rollback_to, subid);
}

static void
on_resource_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *arg)
{
	bool committed = outcome == OUTCOME_COMMITTED;

	if (outcome == OUTCOME_NONE || phase != RESOURCE_RELEASE_AFTER_LOCKS ||
		CurrentResourceOwner != TopTransactionResourceOwner)
		return;
	outcome = OUTCOME_NONE;
	staged_set_closed(false);
	CALL_PARTICIPANTS(after_locks, committed);
}

void
install_transaction_callbacks(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
	RegisterResourceReleaseCallback(on_resource_release, NULL);
}
