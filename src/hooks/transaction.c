/*
 * transaction.c
 *	  Calls the participants, in order, at the end of a transaction.
 *
 * Only those are called that the transaction has enlisted; base/enlist.h has the rule.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "base/dropped_objects.h"
#include "base/staged.h"
#include "courier/courier.h"
#include "durable/continuity.h"
#include "durable/durable.h"
#include "durable/new_tables.h"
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
#include "watch/watch.h"

/* A process enlists all participants again after so many microseconds. */
#define CHORES_INTERVAL USECS_PER_SEC

/* A participant, and the concerns that call for it.  CONCERN_OTHER is right for a new one. */
static const struct
{
	const Participant *participant;
	Concern concerns;
} participants[] = {
	/* Its WAL record need only precede the commit's, so it is done while nobody waits for us. */
	{&continuity_participant, CONCERN_SENDING},

	/*
	 * Listens are settled before anything is sent, so that the transaction hears itself.  They may
	 * still wait for a lock, which they must not do once listeners can be waiting for us.
	 */
	{&listens_participant, CONCERN_LISTENING},

	/* Claims are settled first, while the subscription that they are on has not been dropped. */
	{&claims_participant, CONCERN_OTHER},
	{&subscription_changes_participant, CONCERN_OTHER},

	/* It ends the consumers of dropped objects, so those of this transaction must be settled. */
	{&evict_participant, CONCERN_OTHER},

	/* These two may still change the rules' mark, or refuse, before anyone is told of a change. */
	{&table_guard_participant, CONCERN_OTHER},
	{&rule_mark_participant, CONCERN_OTHER},

	/* Its bracket closes, and listeners check their rights, before our own sends wake them. */
	{&privilege_participant, CONCERN_OTHER},

	/* These three can wait, or warn.  No listener is held up yet. */
	{&new_tables_participant, CONCERN_SENDING},
	{&bypass_participant, CONCERN_BYPASS},
	{&handover_participant, CONCERN_SENDING},

	/* The announcement precedes the three that look up what is wanted; see store/inflight.h. */
	{&announce_participant, CONCERN_SENDING},

	/* It writes to tables and can be slow, so it precedes the runs at which readers must stop. */
	{&durable_writing_participant, CONCERN_SENDING},
	{&durable_participant, CONCERN_OTHER},
	{&publish_participant, CONCERN_SENDING},

	/* Only what the queue has admitted is written to the WAL. */
	{&replicate_participant, CONCERN_SENDING},

	/* These only ask for a worker, or for a worker slot, and could stand anywhere. */
	{&replication_worker_participant, CONCERN_OTHER},
	{&courier_participant, CONCERN_OTHER},

	/* It only removes files, while their tables are still locked. */
	{&pause_participant, CONCERN_OTHER},

	/* It cleans up after all that have freed backlog. */
	{&tidy_participant, CONCERN_ALL},

	/* These forget their contents, after all that read them. */
	{&outbox_participant, CONCERN_SENDING},
	{&dropped_objects_participant, CONCERN_OTHER},

	/* It arranges the next wakeup, so it must see those that this transaction has sent itself. */
	{&client_participant, CONCERN_LISTENING},
};

/* For each callback and each value of transaction_concerns, whom to call, up to a NULL. */
typedef const Participant *CallLists[CONCERN_ALL + 1][lengthof(participants) + 1];

static struct
{
	CallLists pre_commit;
	CallLists check_two_phase;
	CallLists rollback_to;
	CallLists at_end;
	CallLists after_locks;
} wanting;

#define LIST_PARTICIPANTS(callback)                                                                \
	for (int concerns = 0; concerns <= CONCERN_ALL; concerns++)                                    \
		for (int i = 0, count = 0; i < lengthof(participants); i++)                                \
			if ((concerns & participants[i].concerns) &&                                           \
				participants[i].participant->callback != NULL)                                     \
	wanting.callback[concerns][count++] = participants[i].participant

#define CALL_PARTICIPANTS(concerns, callback, ...)                                                 \
	for (const Participant **next = wanting.callback[concerns]; *next != NULL; next++)             \
	(*next)->callback(__VA_ARGS__)

/* Known from the end of a transaction until it has released its locks. */
typedef enum Outcome
{
	OUTCOME_NONE,
	OUTCOME_COMMITTED,
	OUTCOME_NOT_COMMITTED
} Outcome;

static Outcome outcome = OUTCOME_NONE;

/* When the transaction began that last enlisted all participants for their chores. */
static TimestampTz last_chores;

/* Tells whether any participant is enlisted.  A transaction that has written concerns them all. */
static inline bool
is_concerned(void)
{
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		enlist(CONCERN_ALL);
#ifdef USE_ASSERT_CHECKING
	for (int i = 0; i < lengthof(participants); i++)
		Assert((transaction_concerns & participants[i].concerns) ||
			   participants[i].participant->has_work == NULL ||
			   !participants[i].participant->has_work());
#endif
	return transaction_concerns != 0;
}

/* The difference is unsigned, so that a clock that is set back postpones nothing. */
static inline void
enlist_for_chores(void)
{
	TimestampTz start = GetCurrentTransactionStartTimestamp();

	if (likely((uint64) (start - last_chores) < CHORES_INTERVAL))
		return;
	last_chores = start;
	enlist(CONCERN_ALL);
}

static pg_noinline void
call_pre_commit(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	CALL_PARTICIPANTS(transaction_concerns, pre_commit, );
	MemoryContextSwitchTo(caller);
}

static pg_noinline void
call_after_locks(bool committed)
{
	uint32 concerns = transaction_concerns;

	transaction_concerns = MyBackendType == B_BACKEND || !IsUnderPostmaster ? 0 : CONCERN_ALL;
	CALL_PARTICIPANTS(concerns, after_locks, committed);
}

/*
 * Records the outcome.  If an abort follows a commit, because another callback failed, the
 * commit stands.
 */
static pg_attribute_hot void
end_transaction(bool committed)
{
	if (outcome != OUTCOME_NONE)
		return;
	outcome = committed ? OUTCOME_COMMITTED : OUTCOME_NOT_COMMITTED;
	if (is_concerned())
		CALL_PARTICIPANTS(transaction_concerns, at_end, committed);
}

static pg_attribute_hot void
on_transaction_event(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			staging_is_closed = true;
			enlist_for_chores();
			if (is_concerned())
				call_pre_commit();
			break;
		case XACT_EVENT_PRE_PREPARE:
			staging_is_closed = true;
			if (is_concerned())
				CALL_PARTICIPANTS(transaction_concerns, check_two_phase, );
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
	if (event == SUBXACT_EVENT_ABORT_SUB && is_concerned())
		CALL_PARTICIPANTS(transaction_concerns, rollback_to, subid);
}

static pg_attribute_hot void
on_resource_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *arg)
{
	bool committed = outcome == OUTCOME_COMMITTED;

	if (outcome == OUTCOME_NONE || phase != RESOURCE_RELEASE_AFTER_LOCKS ||
		CurrentResourceOwner != TopTransactionResourceOwner)
		return;
	outcome = OUTCOME_NONE;
	staging_is_closed = false;
	if (transaction_concerns != 0)
		call_after_locks(committed);
}

void
install_transaction_callbacks(void)
{
	LIST_PARTICIPANTS(pre_commit);
	LIST_PARTICIPANTS(check_two_phase);
	LIST_PARTICIPANTS(rollback_to);
	LIST_PARTICIPANTS(at_end);
	LIST_PARTICIPANTS(after_locks);
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
	RegisterResourceReleaseCallback(on_resource_release, NULL);
}
