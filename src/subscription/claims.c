/*
 * claims.c
 *	  What the current transaction has read and holds of subscriptions.
 *
 * A commit acknowledges what the transaction holds, and a rollback frees it.  Both happen
 * before the transaction's locks are released.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "base/staged.h"
#include "base/test_step.h"
#include "durable/holds.h"
#include "durable/lane_writes.h"
#include "durable/reading.h"
#include "durable/set_aside.h"
#include "subscription/claims.h"
#include "subscription/cursors.h"
#include "subscription/outcomes.h"
#include "subscription/takers.h"

/* A commit that writes more rows to lanes than this would hold their lock for too long in a step. */
#define FEW_WRITES 1000

typedef struct Claim
{
	SubTransactionId subid;
	Reader *reader;
	RangeState state;
	uint64 start;
	uint64 end;
	uint64 recorded_start;		/* includes what the ledger has skipped just before */
	uint64 acknowledged_before; /* the reader's, for a rollback */
	uint64 rows;
} Claim;

static List *readers;
static List *claims;

/* Returns the transaction's reader of a subscription, which takes over the reference. */
Reader *
reader_for(const Source *source)
{
	Reader *volatile reader = NULL;
	MemoryContext caller;

	for (int i = list_length(readers) - 1; i >= 0; i--)
	{
		reader = list_nth(readers, i);
		if (reader->source.ledger == source->ledger)
		{
			reader->source = *source;
			ledger_release(source->ledger);
			return reader;
		}
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	PG_TRY();
	{
		reader = palloc0(sizeof(Reader));
		reader->source = *source;
		readers = lappend(readers, reader);
	}
	PG_CATCH();
	{
		ledger_release(source->ledger);
		PG_RE_THROW();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	return reader;
}

/* Holds a range until the end of the subtransaction, with the ledger's lock.  See ledger_hold(). */
bool
reader_claim_locked(Reader *reader, const Range *seen, const Range *wanted)
{
	Ledger *ledger = reader->source.ledger;
	Claim *last = claims == NIL ? NULL : llast(claims);
	bool extends = last != NULL && last->subid == GetCurrentSubTransactionId() &&
				   last->reader == reader && last->state == wanted->state &&
				   last->end == wanted->start;
	Claim *claim = last;
	bool held;

	/* The claim is made first, and empty, so that nothing can fail once the range is held. */
	if (!extends)
	{
		claim = staged_add(&claims, sizeof(Claim));
		*claim = (Claim){claim->subid,	reader,		   wanted->state,		wanted->start,
						 wanted->start, wanted->start, reader->acknowledged};
	}

	held = ledger_hold(ledger, seen, wanted, extends);
	if (held && claim->start == ledger->floor)
		claim->recorded_start = ledger->acknowledged;
	if (!held)
	{
		if (!extends)
			pfree(staged_pop(&claims, claim->subid));
		return false;
	}
	claim->end = wanted->end;
	if (wanted->state == RANGE_ACKNOWLEDGING)
		reader->acknowledged = Max(reader->acknowledged, wanted->end);
	else
		reader->has_held = true;
	if (wanted->state == RANGE_TAKEN)
		claim->rows += wanted->amount.count;
	return true;
}

bool
reader_claim(Reader *reader, const Range *seen, const Range *wanted)
{
	bool held;

	test_step("read-claiming");
	LWLockAcquire(reader->source.ledger->lock, LW_EXCLUSIVE);
	held = reader_claim_locked(reader, seen, wanted);
	LWLockRelease(reader->source.ledger->lock);
	return held;
}

/* Tells whether this transaction has taken a position from the log. */
bool
reader_has_taken(const Reader *reader, uint64 position)
{
	for (int i = list_length(claims) - 1; i >= 0; i--)
	{
		const Claim *claim = list_nth(claims, i);

		if (claim->reader == reader && claim->state == RANGE_TAKEN && claim->start <= position &&
			position < claim->end)
			return true;
	}
	return false;
}

/* Remembers that a fetch has returned the notifications between two positions. */
void
reader_note_fetched(Reader *reader, uint64 start, uint64 end)
{
	Range *range = reader->fetched == NIL ? NULL : llast(reader->fetched);

	if (range == NULL || start < range->start || start > range->end)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		range = palloc0(sizeof(Range));
		range->start = start;
		reader->fetched = lappend(reader->fetched, range);
		MemoryContextSwitchTo(caller);
	}
	range->end = Max(range->end, end);
}

/* Tells whether a fetch of this transaction has returned anything between two positions. */
bool
reader_has_fetched(const Reader *reader, uint64 start, uint64 end)
{
	ListCell *cell;

	foreach(cell, reader->fetched)
	{
		const Range *range = lfirst(cell);

		if (Max(range->start, start) < Min(range->end, end))
			return true;
	}
	return false;
}

static void
record_claims(void)
{
	ListCell *cell;

	foreach(cell, claims)
	{
		const Claim *claim = lfirst(cell);
		const Source *source = &claim->reader->source;

		if (source->methods->record != NULL && claim->start < claim->end)
			source->methods->record(source, claim->recorded_start, claim->end);
	}
}

/* Takes the lock of the lanes if it is needed, and tells whether we are to set rows aside. */
static bool
lock_lanes(void)
{
	ListCell *cell;

	foreach(cell, readers)
	{
		const Reader *reader = lfirst(cell);
		const Source *source = &reader->source;

		if (source->is_durable && reader->is_consumer && outcomes_to_write() <= FEW_WRITES &&
			set_aside_begin(durable_of(source)))
			return true;
	}
	if (outcomes_to_write() > 0)
		(void) lanes_lock(ShareLock, true);
	return false;
}

static void
pre_commit(void)
{
	bool sets_aside = lock_lanes();
	ListCell *cell;

	record_claims();
	if (outcomes_to_write() > 0)
		foreach(cell, readers)
			outcomes_write(lfirst(cell));
	if (sets_aside)
		set_aside_step();
}

static void
check_two_phase(void)
{
	if (claims != NIL || outcomes_to_write() > 0)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot PREPARE a transaction that has acknowledged notifications")));
}

static void
finish_settling(Reader *reader, bool committed)
{
	const Source *source = &reader->source;

	LWLockAcquire(source->ledger->lock, LW_EXCLUSIVE);
	ledger_tidy(source->ledger);
	LWLockRelease(source->ledger->lock);
	reader->settled.count += reader->delivered_besides;
	if (committed)
		source->methods->discard(source, reader->settled, true, reader->oldest_left);
	else
		ledger_wake_taker(source->ledger);
	if (!committed && source->is_durable)
		set_aside_postpone(durable_of(source));
	reader->is_settling = false;
}

/* Tells how a subtransaction and its children end for the rows that they have taken. */
static Settlement
settlement_of(SubTransactionId subid, bool committed)
{
	uint64 rows;

	if (committed)
		return SETTLE_DONE;
	rows = outcomes_count_lane_attempts(subid);
	for (int i = list_length(claims) - 1; i >= 0 && ((Claim *) list_nth(claims, i))->subid >= subid;
		 i--)
		rows += ((Claim *) list_nth(claims, i))->rows;
	return rows == 1 ? SETTLE_FAILED_ALONE : SETTLE_FAILED;
}

/* Acknowledges or frees the claims of a subtransaction and its children.  Cannot fail. */
static void
settle_claims(SubTransactionId subid, bool committed)
{
	Settlement how = settlement_of(subid, committed);
	bool any = outcomes_settle(subid, how);
	Claim *claim;
	ListCell *cell;

	lane_writes_settle(subid, committed);
	while ((claim = staged_pop(&claims, subid)) != NULL)
	{
		Reader *reader = claim->reader;
		Ledger *ledger = reader->source.ledger;

		if (claim->start < claim->end)
		{
			LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
			amount_add(&reader->settled, ledger_settle(ledger, claim->start, claim->end, how));
			LWLockRelease(ledger->lock);
			reader->is_settling = any = true;
		}
		reader->acknowledged = claim->acknowledged_before;
		pfree(claim);
	}
	if (any && committed)
		test_step("claims-settled");
	else if (any)
		holds_note_freed_rows();
	holds_settle(subid, committed);
	foreach(cell, readers)
		taker_leave(lfirst(cell), subid);
	if (!any)
		return;
	cursors_settle(subid, committed);
	foreach(cell, readers)
		if (((Reader *) lfirst(cell))->is_settling)
			finish_settling(lfirst(cell), committed);
}

static void
rollback_to(SubTransactionId subid)
{
	settle_claims(subid, false);
}

static void
at_end(bool committed)
{
	ListCell *cell;

	settle_claims(InvalidSubTransactionId, committed);
	foreach(cell, readers)
	{
		fetcher_leave(lfirst(cell));
		ledger_release(((Reader *) lfirst(cell))->source.ledger);
	}
	readers = NIL;
}

static bool
has_work(void)
{
	return readers != NIL;
}

const Participant claims_participant = {.pre_commit = pre_commit,
										.check_two_phase = check_two_phase,
										.rollback_to = rollback_to,
										.at_end = at_end,
										.has_work = has_work};
