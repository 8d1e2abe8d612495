/*
 * lane_lists.c
 *	  Goes through the lists that lead to a subscription's lanes.
 *
 * Entries are never deleted, so the front of a list fills up with outdated ones.  A hint in shared
 * memory says where to begin.  Whoever goes through the list raises it over outdated entries, and
 * over those of lanes that are held, so that a slow taker does not make all others start at its
 * entry.  Whoever commits an entry, or lets go of a lane that was passed over, lowers it again.
 *
 * A sweep must not raise the hint over an entry that was committed after it had read that part of
 * the list.  So the last few lowerings are remembered, and it raises the hint no higher than those
 * that came meanwhile.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "base/test_step.h"
#include "durable/lanes.h"
#include "durable/load.h"
#include "durable/reading.h"

/* A sweep reads about so many entries at a time, and lets go of the logs in between. */
#define ENTRIES_PER_ROUND 32

typedef struct Sweeping
{
	DurableSubscription *subscription;
	LaneList list;
	int64 until;
	LaneVisitor visit;
	void *arg;
	int64 next; /* the value of the first entry that has not been looked at */
	int64 kept; /* that of the first which must be found again */
} Sweeping;

RowKind
lane_list_kind(LaneList list)
{
	static const RowKind kinds[NUM_LISTS] = {[LIST_HEADS] = ROW_LIST_HEADS,
											 [LIST_READY] = ROW_LIST_READY,
											 [LIST_FAILED] = ROW_LIST_FAILED};

	return kinds[list];
}

/* The caller has the ledger's lock in exclusive mode.  Cannot fail. */
void
lanes_lower_hint(LaneSummary *summary, LaneList list, int64 value)
{
	ListHint *hint = &summary->hints[list];

	hint->from = Min(hint->from, value);
	hint->recent[hint->lowerings++ % lengthof(hint->recent)] = value;
}

/* Returns the list's hint, or NULL if there are no lanes.  The caller has the ledger's lock. */
static ListHint *
hint_of(const Sweeping *sweep)
{
	LaneSummary *summary = sweep->subscription->lanes;

	return summary != NULL ? &summary->hints[sweep->list] : NULL;
}

/* Raises the hint after a round that began at "start", when it had been lowered so often. */
static void
raise_hint(const Sweeping *sweep, int64 start, uint32 lowerings)
{
	int64 value = Min(sweep->kept, sweep->next);
	ListHint *hint;

	if (value <= start)
		return;
	test_step("lanes-swept");
	LWLockAcquire(sweep->subscription->ledger.lock, LW_EXCLUSIVE);
	if ((hint = hint_of(sweep)) != NULL && hint->from >= start &&
		hint->lowerings - lowerings <= lengthof(hint->recent))
	{
		for (; lowerings != hint->lowerings; lowerings++)
			value = Min(value, hint->recent[lowerings % lengthof(hint->recent)]);
		hint->from = Max(hint->from, value);
	}
	LWLockRelease(sweep->subscription->ledger.lock);
}

static Sweep
visit_entry(const Sweeping *sweep, const Logs *logs, const LogRow *entry)
{
	Lane lane = lane_read(logs, entry->since);

	return lane_is_listed_at(&lane, sweep->list, entry->upto)
			   ? sweep->visit(logs, &lane, sweep->arg)
			   : SWEEP_PASS;
}

/* Looks at some entries, and at all that have the same value.  Returns whether to go on. */
static bool
sweep_round(Sweeping *sweep, const Logs *logs)
{
	Sweep verdict = SWEEP_PASS;
	int64 last = PG_INT64_MIN;
	const LogRow *entry;
	LogMerge merge;

	log_merge_begin(&merge, logs, lane_list_kind(sweep->list), sweep->subscription->progress,
					sweep->next - 1);
	for (int count = 0; verdict != SWEEP_STOP; count++)
	{
		entry = log_merge_next(&merge);
		sweep->next = entry != NULL ? (int64) entry->upto : PG_INT64_MAX;
		if (entry == NULL || sweep->next > sweep->until ||
			(count >= ENTRIES_PER_ROUND && sweep->next != last))
			break;
		last = sweep->next;
		if ((verdict = visit_entry(sweep, logs, entry)) != SWEEP_PASS)
			sweep->kept = Min(sweep->kept, last);
	}
	log_merge_end(&merge);
	return verdict != SWEEP_STOP;
}

/*
 * Visits, in order, the lanes that are in a list with a value from "from" up to "until".  Returns the
 * value of the next entry, which may be outdated.  The visitor is called in a short-lived memory context.
 */
int64
lanes_sweep_between(DurableSubscription *subscription, LaneList list, int64 from, int64 until,
					LaneVisitor visit, void *arg)
{
	Sweeping sweep = {subscription, list, until, visit, arg, from, PG_INT64_MAX};
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify sweep", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (bool goes_on = true; goes_on;)
	{
		const ListHint *hint;
		uint32 lowerings;
		int64 start;
		Logs logs;

		LWLockAcquire(subscription->ledger.lock, LW_SHARED);
		hint = hint_of(&sweep);
		start = sweep.next = hint != NULL ? Max(sweep.next, hint->from) : PG_INT64_MAX;
		lowerings = hint != NULL ? hint->lowerings : 0;
		LWLockRelease(subscription->ledger.lock);
		if (start > until || start == PG_INT64_MAX || !durable_open_logs(subscription, &logs))
			break;
		goes_on = sweep_round(&sweep, &logs);
		logs_close(&logs);
		raise_hint(&sweep, start, lowerings);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return sweep.next;
}

static Sweep
note_head(const Logs *logs, const Lane *lane, void *time)
{
	const SourceItem *head = lane_copy_head(logs, lane);

	if (head == NULL)
		return SWEEP_KEEP;
	*(TimestampTz *) time = head->commit_time;
	return SWEEP_STOP;
}

static void
release_ledger(int code, Datum ledger)
{
	ledger_release((Ledger *) DatumGetPointer(ledger));
}

/* Returns the commit time of the first row in a subscription's lanes, or DT_NOEND. */
TimestampTz
lanes_find_oldest(uint64 id)
{
	const DurableDatabase *database = durable_database();
	DurableSubscription *subscription;
	TimestampTz time = DT_NOEND;

	if (database == NULL)
		return time;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	if ((subscription = durable_subscription_find(database, id)) != NULL)
		ledger_retain(&subscription->ledger);
	LWLockRelease(durable_lock(MyDatabaseId));
	durable_database_unlock();
	if (subscription == NULL)
		return time;

	PG_ENSURE_ERROR_CLEANUP(release_ledger, PointerGetDatum(subscription));
	(void) lanes_sweep(subscription, LIST_HEADS, PG_INT64_MAX, note_head, &time);
	PG_END_ENSURE_ERROR_CLEANUP(release_ledger, PointerGetDatum(subscription));

	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	if (subscription->lanes != NULL && time != DT_NOEND)
		subscription->lanes->totals.oldest = time;
	LWLockRelease(subscription->ledger.lock);
	ledger_release(&subscription->ledger);
	return time;
}
