/*
 * events.c
 *	  What durable subscriptions get of watched tables.
 *
 * The log has only channels and payloads.  So the sender judges an event's audience, and stores it
 * for the subscriptions whose owners pass.  For the others it leaves a note in shared memory, from
 * which their next reader is warned.
 *
 * In place of a gap, the sender writes the row that says that the subscription's token has one.
 * Subscribing again draws a new token, and may do so while the sender commits.  The client has
 * then read the table too early, so the gap passes on to the new token, whichever commits first.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/span_map.h"
#include "durable/events.h"
#include "durable/load.h"
#include "durable/log.h"
#include "durable/maintenance.h"
#include "privilege/audience.h"
#include "privilege/refusals.h"

typedef struct Gap
{
	DurableSubscription *subscription; /* with a reference */
	uint64 token;					   /* for which the log has the row */
} Gap;

/* The current transaction's. */
static List *gaps;
static SpanMap ids_with_gap;

static void
note_refusal(DurableSubscription *subscription, Oid table)
{
	for (int i = 0; i < subscription->refused_count; i++)
		if (subscription->refused[i] == table)
			return;
	if (subscription->refused_count < lengthof(subscription->refused))
		subscription->refused[subscription->refused_count++] = table;
}

/* Gives a subscription a gap if this transaction commits.  The caller has the ledger's lock. */
void
events_note_gap(DurableSubscription *subscription)
{
	Span id = {(const char *) &subscription->id, sizeof(subscription->id)};
	Gap *gap;

	if (!span_map_add_key(&ids_with_gap, id))
		return;
	gap = palloc(sizeof(Gap));
	*gap = (Gap){subscription};
	gaps = lappend(gaps, gap);
	ledger_retain(&subscription->ledger);
}

/*
 * Tells whether a subscription is to store a message, and notes what else that means for it.  A
 * missing grant is left to withheld.c.
 */
static bool
judge(const DurableDatabase *database, uint64 id, const Message *message)
{
	Oid owner = durable_owner_of(database, id);
	bool passes = OidIsValid(owner) && audience_verdict(owner, message) != VERDICT_NOT_SELECTABLE;
	DurableSubscription *subscription;

	if (passes && message->kind != MESSAGE_GAP)
		return true;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	subscription = durable_subscription_find(database, id);
	if (subscription != NULL && passes)
		events_note_gap(subscription);
	else if (subscription != NULL)
		note_refusal(subscription, audience_table(message));
	LWLockRelease(durable_lock(MyDatabaseId));
	return false;
}

/* Returns those of a channel's matches that are to store an event or a gap.  None stores a gap. */
const Matches *
events_judge(const Matches *matches, const Message *message)
{
	const DurableDatabase *database = matches->count > 0 ? durable_database() : NULL;
	Matches *kept = NULL;

	for (int i = 0; database != NULL && i < matches->count; i++)
		matches_keep(matches, i, judge(database, matches->items[i].id, message), &kept);
	return kept != NULL ? kept : matches;
}

/* Writes the rows of the gaps that are new. */
void
events_record_gaps(void)
{
	ListCell *cell;

	foreach(cell, gaps)
	{
		Gap *gap = lfirst(cell);
		const DurableSubscription *subscription = gap->subscription;
		bool is_new;

		LWLockAcquire(subscription->ledger.lock, LW_SHARED);
		gap->token = subscription->token;
		is_new = !subscription->ledger.closed && subscription->gap_token != gap->token;
		LWLockRelease(subscription->ledger.lock);
		if (is_new)
			log_append(durable_database(), &(LogRow){ROW_GAP, subscription->id, 0, gap->token});
	}
}

/* Lets readers know of the gaps, if the transaction has committed. */
void
events_finish(bool committed)
{
	ListCell *cell;

	if (likely(span_map_is_empty(&ids_with_gap)))
		return;
	foreach(cell, gaps)
	{
		const Gap *gap = lfirst(cell);
		DurableSubscription *subscription = gap->subscription;

		LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
		if (committed && !subscription->ledger.closed)
		{
			subscription->gap_token = subscription->token;
			subscription->gaps_sent++;
			subscription->database->needs_repair |= subscription->token != gap->token;
			maintenance_consider();
		}
		LWLockRelease(subscription->ledger.lock);
		ledger_wake(&subscription->ledger);
		ledger_release(&subscription->ledger);
	}
	gaps = NIL;
	span_map_clear(&ids_with_gap);
}

/* Warns of the tables whose events were not stored for a subscription. */
void
events_report_refusals(DurableSubscription *subscription)
{
	Oid tables[lengthof(subscription->refused)];
	Oid owner;
	int count;

	/* If this misses a change for lack of the lock, the next call sees it. */
	if (likely(subscription->refused_count == 0))
		return;
	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	owner = subscription->owner;
	count = subscription->refused_count;
	memcpy(tables, subscription->refused, sizeof(tables));
	subscription->refused_count = 0;
	LWLockRelease(subscription->ledger.lock);

	for (int i = 0; i < count; i++)
		refusal_note(owner, tables[i]);
	refusals_report();
}
