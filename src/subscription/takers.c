/*
 * takers.c
 *	  The open transactions that have taken from a subscription, or fetched from a durable one.
 *
 * The view shows the takers.  A seek, and a change of "ordered" or "history_only", needs a ledger in
 * which nothing is held.  So it keeps new transactions out of the list, and waits until that is empty.
 * A transaction enters the list before it takes, under the lock under which it learns whether the
 * subscription is ordered.
 */
#include "postgres.h"

#include "access/xact.h"

#include "base/compat.h"
#include "durable/controls.h"
#include "durable/lane_writes.h"
#include "durable/reading.h"
#include "subscription/takers.h"

/* Holding a retried row for less than this earns other rows no more than the next take. */
#define SLOW_RETRY_MS 100

/* The ledger's lock protects it. */
typedef struct Taker
{
	dlist_node link;
	int32 pid;
	VirtualTransactionId transaction;
	TimestampTz oldest;			/* the commit time of its oldest row, or DT_NOEND */
	uint64 from_lanes;			/* how many of its rows the ledger does not know of */
	TimestampTz retrying_since; /* when it first took a retried row, or zero */
} Taker;

static TakeMode
mode_of(const Reader *reader)
{
	const DurableSubscription *subscription = durable_of(&reader->source);
	TakeMode mode = {.is_first = reader->taker == NULL};

	if (reader->source.is_durable)
	{
		mode.is_ordered = durable_options(subscription).is_ordered;
		mode.has_lanes = subscription->lanes != NULL;
		mode.favors_fresh = subscription->favors_fresh ||
							(subscription->favors_fresh_until != 0 &&
							 GetCurrentTimestamp() < subscription->favors_fresh_until);
	}
	return mode;
}

TakeMode
taker_mode(Reader *reader)
{
	TakeMode mode;

	LWLockAcquire(reader->source.ledger->lock, LW_SHARED);
	mode = mode_of(reader);
	LWLockRelease(reader->source.ledger->lock);
	return mode;
}

static VirtualTransactionId
my_transaction(void)
{
	return (VirtualTransactionId){server_backend_id(my_backend_number()), proc_local_xid(MyProc)};
}

/*
 * A transaction that the sole user waits for must not wait in turn.  That is any in the list, and
 * the one that it has picked from there, which may since have left by a rollback to a savepoint.
 */
static bool
is_kept_out(const Reader *reader)
{
	const DurableSubscription *subscription = durable_of(&reader->source);

	return reader->source.is_durable && !subscription->ledger.closed &&
		   subscription->sole_user != 0 && subscription->sole_user != MyProcPid &&
		   reader->taker == NULL && reader->fetcher == NULL &&
		   !VirtualTransactionIdEquals(subscription->awaited, my_transaction());
}

/* Enters this transaction in the list as soon as it may, and returns with the ledger's lock. */
static Taker *
enter(const Reader *reader)
{
	Ledger *ledger = reader->source.ledger;
	Taker *taker;

	LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
	while (unlikely(is_kept_out(reader)))
	{
		LWLockRelease(ledger->lock);
		await_subscription_name(NameStr(reader->source.name));
		LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
	}
	taker = ledger_memory_alloc(sizeof(Taker));
	*taker = (Taker){.pid = MyProcPid, .transaction = my_transaction(), .oldest = DT_NOEND};
	dlist_push_tail(&ledger->takers, &taker->link);
	return taker;
}

/* Makes this transaction a taker, if it is none yet. */
TakeMode
taker_enter(Reader *reader)
{
	TakeMode mode;
	Taker *taker;

	if (reader->taker != NULL)
		return taker_mode(reader);
	taker = enter(reader);
	mode = mode_of(reader);
	reader->taker = taker;
	reader->taker_subid = GetCurrentSubTransactionId();
	LWLockRelease(reader->source.ledger->lock);
	return mode;
}

/* Makes this transaction a fetcher until it ends, if the subscription is one that a seek can move. */
void
fetcher_enter(Reader *reader)
{
	if (reader->fetcher != NULL || !reader->source.is_durable)
		return;
	reader->fetcher = enter(reader);
	LWLockRelease(reader->source.ledger->lock);
}

/* Cannot fail. */
void
fetcher_leave(Reader *reader)
{
	if (reader->fetcher == NULL)
		return;
	LWLockAcquire(reader->source.ledger->lock, LW_EXCLUSIVE);
	dlist_delete(&reader->fetcher->link);
	LWLockRelease(reader->source.ledger->lock);
	ledger_memory_free(reader->fetcher, sizeof(Taker));
	reader->fetcher = NULL;
}

/* Notes what a take has returned.  A transaction that holds nothing is no taker after all. */
void
taker_note_take(Reader *reader, const TakeMode *mode, TimestampTz oldest, bool has_retried)
{
	if (mode->is_first && !reader->has_held)
	{
		taker_leave(reader, InvalidSubTransactionId);
		return;
	}
	LWLockAcquire(reader->source.ledger->lock, LW_EXCLUSIVE);
	reader->taker->oldest = Min(reader->taker->oldest, oldest);
	reader->taker->from_lanes = reader->from_lanes;
	if (reader->source.is_durable)
	{
		durable_of(&reader->source)->favors_fresh = has_retried;
		if (has_retried && reader->taker->retrying_since == 0)
			reader->taker->retrying_since = GetCurrentTimestamp();
	}
	LWLockRelease(reader->source.ledger->lock);
}

/* Gives new rows as much time as a taker has spent on a retried one.  The caller has the ledger's lock. */
static void
favor_fresh_rows(DurableSubscription *subscription, TimestampTz retrying_since)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 spent = Min(now - retrying_since, MAX_DOUBLED_DELAY);

	if (spent >= SLOW_RETRY_MS * 1000)
		subscription->favors_fresh_until = Max(subscription->favors_fresh_until, now + spent);
}

/* Follows the end of a subtransaction and its children, or of the transaction.  Cannot fail. */
void
taker_leave(Reader *reader, SubTransactionId subid)
{
	bool leaves = reader->taker_subid >= subid;

	if (reader->taker == NULL)
		return;
	LWLockAcquire(reader->source.ledger->lock, LW_EXCLUSIVE);
	reader->taker->from_lanes = reader->from_lanes;
	if (leaves)
		dlist_delete(&reader->taker->link);
	if (leaves && reader->taker->retrying_since != 0)
		favor_fresh_rows(durable_of(&reader->source), reader->taker->retrying_since);
	LWLockRelease(reader->source.ledger->lock);
	if (!leaves)
		return;
	ledger_memory_free(reader->taker, sizeof(Taker));
	reader->taker = NULL;
	reader->has_held = false;
}

/* Picks the next transaction to wait for.  It is invalid if the list is empty. */
static VirtualTransactionId
next_to_await(DurableSubscription *subscription)
{
	Ledger *ledger = &subscription->ledger;
	VirtualTransactionId transaction = {0};

	LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
	if (!dlist_is_empty(&ledger->takers))
		transaction = dlist_head_element(Taker, link, &ledger->takers)->transaction;
	subscription->awaited = transaction;
	LWLockRelease(ledger->lock);
	return transaction;
}

/*
 * Keeps new takers and fetchers of a durable subscription out until this transaction ends.  Waits for
 * the open ones, and for whoever is setting rows aside.  The caller has the lock on the name.
 */
void
takers_exclude(Reader *reader, const Definition *definition)
{
	VirtualTransactionId transaction;

	if (reader->taker != NULL || reader->has_held || reader->fetcher != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot make this change to subscription \"%s\" now",
						NameStr(reader->source.name)),
				 errdetail("This transaction holds or has fetched some of its notifications."),
				 errhint("Commit first.")));
	durable_keep_takers_out(definition);
	while (transaction = next_to_await(durable_of(&reader->source)),
		   VirtualTransactionIdIsValid(transaction))
	{
		VirtualXactLock(transaction, true);
		CHECK_FOR_INTERRUPTS();
	}
	lanes_await_setting_aside();
}

/* Returns the processes that hold rows, the one that has been at it longest first. */
List *
takers_list(const Ledger *ledger, TimestampTz *oldest, uint64 *from_lanes)
{
	List *pids = NIL;
	dlist_iter iter;

	*oldest = DT_NOEND;
	*from_lanes = 0;
	dlist_foreach(iter, &unconstify(Ledger *, ledger)->takers)
	{
		const Taker *taker = dlist_container(Taker, link, iter.cur);

		if (taker->oldest != DT_NOEND)
			pids = lappend_int(pids, taker->pid);
		*oldest = Min(*oldest, taker->oldest);
		*from_lanes += taker->from_lanes;
	}
	return pids;
}
