/*
 * wait.c
 *	  Waits until a subscription has something to fetch or to take.
 *
 * Of those who wait to take, a sender wakes one, and a taker that leaves rows behind wakes
 * the next.  The others look for themselves now and then, and step in if the one that was
 * woken has taken nothing in time.  Nobody is woken for a row that falls due, so each also looks then.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "executor/execdesc.h"
#include "storage/proc.h"
#include "tcop/pquery.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/test_step.h"
#include "base/wait_events.h"
#include "subscription/fetch.h"
#include "subscription/replay.h"
#include "subscription/subscribe.h"
#include "subscription/take.h"
#include "subscription/wait.h"

/* Tells whether a plan does nothing but evaluate this call and return its result. */
static bool
plan_is_only(const Plan *plan, const Node *call)
{
	const Node *output;
	const List *functions;

	if (list_length(plan->targetlist) != 1 || plan->qual != NIL || plan->lefttree != NULL)
		return false;
	output = (const Node *) linitial_node(TargetEntry, plan->targetlist)->expr;
	if (IsA(plan, Result))
		return output == call;
	if (!IsA(plan, FunctionScan) || !IsA(output, Var))
		return false;
	functions = ((const FunctionScan *) plan)->functions;
	return list_length(functions) == 1 &&
		   linitial_node(RangeTblFunction, functions)->funcexpr == call;
}

/*
 * Tells whether no snapshot that this transaction has now will be read with again.  That is
 * so if the call is all of a client's statement, no cursor is open, and any later statement
 * takes a snapshot of its own.
 */
static bool
snapshots_are_spent(const Node *call)
{
	const QueryDesc *query = ActivePortal != NULL ? ActivePortal->queryDesc : NULL;

	if (query == NULL || query->dest == NULL ||
		(query->dest->mydest != DestRemote && query->dest->mydest != DestRemoteExecute) ||
		query->plannedstmt->hasModifyingCTE || !plan_is_only(query->plannedstmt->planTree, call))
		return false;

	/* Only a simple query, whose portal is hidden, is known to end its transaction. */
	if (IsolationUsesXactSnapshot())
		return !IsTransactionBlock() && !ActivePortal->visible;

	/* The statement has registered one snapshot.  Any other is a cursor's, or exported. */
	InvalidateCatalogSnapshot();
	return ThereAreNoPriorRegisteredSnapshots();
}

/*
 * Stops holding back vacuum and replay.  The statement's snapshot stays on the server's stack,
 * unused.
 */
static void
give_up_xmin(void)
{
	InvalidateCatalogSnapshot();
	MyProc->xmin = InvalidTransactionId;
}

/* Tells whether another waiter has been told to take, and still has time to. */
static bool
is_promised(Ledger *ledger)
{
	TimestampTz promised_at = pg_atomic_read_u64(&ledger->promised_at);
	TimestampTz now = GetCurrentTimestamp();

	return now >= promised_at && now - promised_at < TAKE_PATIENCE_MS * 1000;
}

/* Tells whether this waiter should go and take.  One that was not woken gives way. */
static bool
should_take(Reader *reader, bool gives_way, TimestampTz *next_due)
{
	Ledger *ledger = reader->source.ledger;
	uint64 promised_at = pg_atomic_read_u64(&ledger->promised_at);

	if (!take_is_possible(reader, next_due) || (gives_way && is_promised(ledger)))
		return false;
	return pg_atomic_compare_exchange_u64(&ledger->promised_at, &promised_at,
										  GetCurrentTimestamp()) ||
		   !gives_way;
}

/* An id that lies within a subscription's history is one for a read, and any other for a fetch. */
static bool
has_row_after(Reader *reader, uint64 after)
{
	if (replay_covers(reader, after))
		return replay_is_possible(reader, after);
	reader_begin_consuming(reader);
	fetch_check_position(reader, after);
	return fetch_is_possible(reader, after);
}

/*
 * Waits until a row follows "after", or if that is NULL, until there is one to take.  Returns
 * false on timeout.  "call" is the expression that calls the SQL function.
 */
bool
wait_for_rows(Reader *reader, const uint64 *after, double milliseconds, const Node *call)
{
	static NamedWait wait = {"FastnotifyWait"};
	const Source *source = &reader->source;
	ConditionVariable *signal = after ? &source->ledger->arrived : &source->ledger->takeable;
	uint32 event = wait_event_of(&wait);
	bool is_alone = snapshots_are_spent(call);
	TimestampTz start = GetCurrentTimestamp();
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	bool timed_out = false;
	bool found;

	if (after == NULL)
		reader_begin_consuming(reader);
	ConditionVariablePrepareToSleep(signal);
	for (;;)
	{
		double remaining = milliseconds - (GetCurrentTimestamp() - start) / 1000.0;
		TimestampTz next_due = NEVER_DUE;

		found = after != NULL ? has_row_after(reader, *after)
							  : should_take(reader, timed_out && remaining > 0, &next_due);
		if (found || remaining <= 0)
			break;

		if (next_due != NEVER_DUE)
			remaining = Min(remaining, Max((next_due - GetCurrentTimestamp()) / 1000.0, 1));
		MemoryContextReset(context);
		if (is_alone)
			give_up_xmin();
		timed_out = ConditionVariableTimedSleep(
			signal, (long) ceil(Min(remaining, TAKE_PATIENCE_MS)), event);

		/* This sets xmin again, which looking at the tables relies on. */
		if (is_alone)
			(void) GetCatalogSnapshot(RelationRelationId);
		source->methods->touch(source);
		test_step(timed_out ? "wait-timed-out" : "wait-woken");
	}
	ConditionVariableCancelSleep();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return found;
}
