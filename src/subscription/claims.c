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
#include "subscription/claims.h"
#include "subscription/cursors.h"

typedef struct Claim
{
	SubTransactionId subid;
	Reader *reader;
	RangeState state;
	uint64 start;
	uint64 end;
	uint64 recorded_start;		/* includes what the ledger has skipped just before */
	uint64 acknowledged_before; /* the reader's, for a rollback */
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

/* Returns the last acknowledged position, as it will be if this transaction commits. */
uint64
reader_resume_position(const Reader *reader)
{
	Ledger *ledger = reader->source.ledger;
	uint64 position;

	LWLockAcquire(ledger->lock, LW_SHARED);
	position = Max(ledger->acknowledged, reader->acknowledged);
	LWLockRelease(ledger->lock);
	return position;
}

/* Holds a range until the end of the subtransaction.  See ledger_hold(). */
bool
reader_claim(Reader *reader, const Range *seen, const Range *wanted)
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

	test_step("read-claiming");
	LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
	held = ledger_hold(ledger, seen, wanted, extends);
	if (held && claim->start == ledger->floor)
		claim->recorded_start = ledger->acknowledged;
	LWLockRelease(ledger->lock);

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
		cursors_note_take();
	return true;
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

static void
check_two_phase(void)
{
	if (claims != NIL)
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
	if (committed)
		source->methods->discard(source, reader->settled, true, reader->oldest_left);
	else
		ledger_wake_taker(source->ledger);
	reader->is_settling = false;
}

/* Acknowledges or frees the claims of a subtransaction and its children.  Cannot fail. */
static void
settle_claims(SubTransactionId subid, bool committed)
{
	bool any = false;
	Claim *claim;
	ListCell *cell;

	while ((claim = staged_pop(&claims, subid)) != NULL)
	{
		Reader *reader = claim->reader;
		Ledger *ledger = reader->source.ledger;

		if (claim->start < claim->end)
		{
			LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
			amount_add(&reader->settled,
					   ledger_settle(ledger, claim->start, claim->end, committed));
			LWLockRelease(ledger->lock);
			reader->is_settling = any = true;
		}
		reader->acknowledged = claim->acknowledged_before;
		pfree(claim);
	}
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
		ledger_release(((Reader *) lfirst(cell))->source.ledger);
	readers = NIL;
}

static bool
has_work(void)
{
	return readers != NIL;
}

const Participant claims_participant = {.pre_commit = record_claims,
										.check_two_phase = check_two_phase,
										.rollback_to = rollback_to,
										.at_end = at_end,
										.has_work = has_work};
