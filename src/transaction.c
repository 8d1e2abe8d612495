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
#include "durable/durable.h"
#include "privilege/changes.h"
#include "send/outbox.h"
#include "send/publish.h"
#include "session/client_comm.h"
#include "session/listens.h"
#include "sql/bypass.h"
#include "standby/replicate.h"
#include "standby/standby.h"
#include "store/evict.h"
#include "store/tidy.h"
#include "subscription/changes.h"
#include "transaction.h"

/*
 * Listens go first, so that the transaction hears itself, and so that it never waits for
 * a sender while others may be waiting for it.  Whatever reads the outbox or the dropped
 * objects comes before those forget their contents.
 */
static const Participant *const participants[] = {
	&listens_participant,
	&subscription_changes_participant,
	&evict_participant,
	&privilege_participant,
	&bypass_participant,
	&handover_participant,
	&announce_participant,
	&durable_participant,
	&publish_participant,
	&replicate_participant,
	&tidy_participant,
	&outbox_participant,
	&dropped_objects_participant,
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

static void
install(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
	RegisterResourceReleaseCallback(on_resource_release, NULL);
}

const Module transaction_module = {.install = install};
