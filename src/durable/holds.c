/*
 * holds.c
 *	  Which lanes and channels are held by open transactions.
 *
 * A transaction holds the key of each lane that it takes rows from, and in an ordered subscription
 * the key of each channel that it takes from the log.  None of this need survive a restart.
 *
 * A taker reads the ledger and the lanes without a lock, and only then asks for a key.  Meanwhile a
 * rollback may have freed an earlier row of that channel, or a commit may have changed its lane.
 * Both advance a clock, and stamp the key with it.  A taker notes the clock before it reads, and is
 * refused a key with a later stamp.  Keys share stamps, but a new attempt finds the stamp old.
 *
 * A rollback cannot write.  So its effect on a lane stays here, in an entry without a holder, until
 * a transaction that holds the key commits.
 *
 * One lock protects all of it.  The list of a subscription's rollbacks needs its ledger's lock too.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/shared.h"
#include "base/staged.h"
#include "durable/holds.h"

#define MAX_HOLDS (32768 + 64 * MaxBackends)
#define NUM_STAMPS 4096

/* What waits behind a key that has been held for so long is worth setting aside. */
#define LONG_HOLD_MS 200

typedef struct Hold
{
	uint64 tag;
	int32 holder;	  /* a process, or zero */
	bool is_for_lane; /* or for rows in the log */
	bool is_awaited;  /* has a taker passed over something because of it? */
	int8 passed_list; /* with "passed_value", a list's entry that was passed over; or -1 */
	int64 passed_value;
	uint64 passed_version; /* of the lane then */
	uint64 held_version;   /* of the lane when it was taken, or zero */
	TimestampTz since;
	Rollback rollback;
	dlist_node link; /* in the LaneSummary if "next" is set */
} Hold;

typedef struct HoldsShared
{
	uint64 clock;
	uint64 stamps[NUM_STAMPS];
} HoldsShared;

/* The keys of one subscription that a subtransaction has acquired. */
typedef struct Batch
{
	SubTransactionId subid;
	DurableSubscription *subscription; /* with a reference */
	int count;
	Hold *holds[120];
} Batch;

static LWLock *lock;
static HTAB *table;
static HoldsShared *shared;

static List *batches;
static int held;			/* how many keys they have */
static bool has_freed_rows; /* has a subtransaction, while we have kept their keys? */

static void
set_up_shmem(bool is_new)
{
	lock = shared_lock("FastnotifyHolds");
	table = shared_hash("fastnotify holds", MAX_HOLDS, sizeof(uint64), sizeof(Hold));
	shared = shared_struct("fastnotify hold stamps", sizeof(HoldsShared));
	if (is_new)
		memset(shared, 0, sizeof(HoldsShared));
}

const Module holds_module = {.set_up_shmem = set_up_shmem};

/* Turns a key into a tag, and back.  A copy of a database has the same keys as the original. */
static uint64
toggle_database(uint64 key)
{
	return key ^ (MyDatabaseId * UINT64CONST(0x9E3779B97F4A7C15));
}

/* A tag serves as its own hash value. */
static Hold *
search(uint64 tag, HASHACTION action)
{
	Assert(LWLockHeldByMe(lock));
	return hash_search_with_hash_value(table, &tag, (uint32) tag, action, NULL);
}

void
holds_lock(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
}

void
holds_unlock(void)
{
	LWLockRelease(lock);
}

uint64
holds_clock(void)
{
	uint64 clock;

	LWLockAcquire(lock, LW_SHARED);
	clock = shared->clock;
	LWLockRelease(lock);
	return clock;
}

/* Refuses a key to those who have begun to read before now.  Cannot fail. */
void
holds_outdate(uint64 key)
{
	Assert(LWLockHeldByMeInMode(lock, LW_EXCLUSIVE));
	shared->stamps[toggle_database(key) % NUM_STAMPS] = ++shared->clock;
}

/* Returns a batch that has room for another key. */
static Batch *
open_batch(DurableSubscription *subscription)
{
	SubTransactionId subid = GetCurrentSubTransactionId();
	Batch *batch = batches != NIL ? llast(batches) : NULL;
	MemoryContext caller;

	if (batch != NULL && batch->subid == subid && batch->subscription == subscription &&
		batch->count < lengthof(batch->holds))
		return batch;

	/* A commit can still acquire keys, so this is not staged_add(). */
	caller = MemoryContextSwitchTo(TopTransactionContext);
	batch = palloc(sizeof(Batch));
	batch->subid = subid;
	batch->subscription = subscription;
	batch->count = 0;
	batches = lappend(batches, batch);
	MemoryContextSwitchTo(caller);
	ledger_retain(&subscription->ledger);
	return batch;
}

/* Acquires a key that nobody holds.  Its entry is passed if it has one. */
static HoldResult
acquire(DurableSubscription *subscription, uint64 tag, Hold *hold, bool for_lane, TimestampTz now)
{
	Batch *batch = open_batch(subscription);

	if (hold == NULL)
	{
		if (role_has_its_share(held, hash_get_num_entries(table), MAX_HOLDS) ||
			(hold = search(tag, HASH_ENTER_NULL)) == NULL)
			return HOLD_TABLE_FULL;
		*hold = (Hold){tag};
	}
	hold->holder = MyProcPid;
	hold->is_for_lane = for_lane;
	hold->is_awaited = false;
	hold->passed_list = -1;
	hold->held_version = 0;
	hold->since = now;
	batch->holds[batch->count++] = hold;
	held++;
	return HOLD_OK;
}

static bool
is_doubtful(uint64 tag, uint64 clock)
{
	return shared->stamps[tag % NUM_STAMPS] > clock;
}

/* Tells whether this transaction may take a channel's next row from the log, and may hold its key. */
HoldResult
hold_for_log(DurableSubscription *subscription, uint64 key, uint64 clock, TimestampTz now,
			 bool acquires)
{
	uint64 tag = toggle_database(key);
	Hold *hold = search(tag, HASH_FIND);

	if (hold != NULL && (hold->holder != MyProcPid || hold->is_for_lane))
	{
		hold->is_awaited = true;
		return now - hold->since >= LONG_HOLD_MS * 1000 ? HOLD_BUSY_LONG : HOLD_BUSY;
	}
	if (is_doubtful(tag, clock))
		return HOLD_DOUBTFUL;
	return hold != NULL || !acquires ? HOLD_OK : acquire(subscription, tag, NULL, false, now);
}

/*
 * Tells whether a lane is held, and sets its unrecorded rollback.  If it is held, the caller may
 * pass over its entry in a list, since the hint will be lowered when the key is released.
 */
bool
hold_peek_at_lane(const Lane *lane, LaneList list, Rollback *rollback)
{
	bool is_held;
	Hold *hold;

	holds_lock();
	hold = search(toggle_database(lane->key), HASH_FIND);
	*rollback = hold != NULL ? hold->rollback : (Rollback){0};
	is_held = hold != NULL && hold->holder != 0;
	if (is_held && list != LIST_HEADS)
	{
		/* The caller may have read an older state than somebody else has. */
		if (hold->passed_list < 0 || lane->version > hold->passed_version)
		{
			hold->passed_list = list;
			hold->passed_value = lane->due;
			hold->passed_version = lane->version;
		}
		hold->is_awaited |= hold->holder != MyProcPid || !hold->is_for_lane;
	}
	holds_unlock();
	return is_held;
}

/* Holds a lane whose state has been read since "clock". */
HoldResult
hold_for_lane(DurableSubscription *subscription, const Lane *lane, uint64 clock)
{
	TimestampTz now = GetCurrentTimestamp();
	uint64 tag = toggle_database(lane->key);
	HoldResult result;
	Hold *hold;

	holds_lock();
	hold = search(tag, HASH_FIND);
	if (hold != NULL && hold->holder != 0)
		result = HOLD_BUSY;
	else if (is_doubtful(tag, clock))
		result = HOLD_DOUBTFUL;
	else if ((result = acquire(subscription, tag, hold, true, now)) == HOLD_OK)
		search(tag, HASH_FIND)->held_version = lane->version;
	holds_unlock();
	return result;
}

/* Counts the rollback that is under way, for a lane that this transaction holds.  Cannot fail. */
void
hold_note_rollback(uint64 key, const Rollback *rollback)
{
	uint64 suspect_upto;
	Hold *hold;

	holds_lock();
	hold = search(toggle_database(key), HASH_FIND);
	Assert(hold->holder == MyProcPid);
	suspect_upto = Max(hold->rollback.suspect_upto, rollback->suspect_upto);
	hold->rollback = *rollback;
	hold->rollback.suspect_upto = suspect_upto;
	holds_unlock();
}

/* Holds a lane that has an unrecorded rollback, if there is one.  The caller is to record that. */
bool
hold_next_rollback(DurableSubscription *subscription, uint64 *key, Rollback *rollback)
{
	TimestampTz now = GetCurrentTimestamp();
	Hold *found = NULL;

	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	holds_lock();
	if (subscription->lanes != NULL)
	{
		dlist_head *rollbacks = &subscription->lanes->rollbacks;
		dlist_iter iter;

		dlist_foreach(iter, rollbacks)
		{
			Hold *hold = dlist_container(Hold, link, iter.cur);

			if (hold->holder == 0)
			{
				found = hold;
				break;
			}
		}
		if (found != NULL)
		{
			(void) acquire(subscription, found->tag, found, true, now);
			dlist_move_tail(rollbacks, &found->link);
			*key = toggle_database(found->tag);
			*rollback = found->rollback;
		}
	}
	holds_unlock();
	LWLockRelease(subscription->ledger.lock);
	return found != NULL;
}

void
holds_report_full(void)
{
	ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("too many channels and failed notifications are held"),
					errhint("Commit more often, or take fewer at a time.")));
}

static void
forget_rollback(Hold *hold)
{
	if (hold->link.next != NULL)
		dlist_delete(&hold->link);
	hold->link.next = NULL;
	hold->rollback = (Rollback){0};
}

/*
 * Lets go of a key.  A transaction that commits has written a new state for each lane that it holds,
 * so the entry of the state that it took is outdated.  That of the new one may have been passed over
 * too, between the commit and now.
 */
static void
release(DurableSubscription *subscription, Hold *hold, bool committed)
{
	LaneSummary *summary = subscription->lanes;

	if (summary != NULL && hold->passed_list >= 0 &&
		!(committed && hold->passed_version == hold->held_version))
		lanes_lower_hint(summary, hold->passed_list, hold->passed_value);
	if (!committed || has_freed_rows)
		holds_outdate(toggle_database(hold->tag));
	if (committed || summary == NULL || hold->rollback.failures == 0)
	{
		forget_rollback(hold);
		search(hold->tag, HASH_REMOVE);
		return;
	}
	hold->holder = 0;
	if (hold->link.next == NULL)
		dlist_push_tail(&summary->rollbacks, &hold->link);
}

/*
 * Notes that a rollback to a savepoint has freed rows.  We may have had their keys since before it,
 * and a taker that saw them as taken must not get those keys even if we commit.  Cannot fail.
 */
void
holds_note_freed_rows(void)
{
	has_freed_rows = true;
}

/*
 * Releases the keys of a subtransaction and its children.  Their rows in the log must have been
 * settled before, or a taker could get a key while an earlier row still looks taken.  Cannot fail.
 */
void
holds_settle(SubTransactionId subid, bool committed)
{
	Batch *batch;

	while ((batch = staged_pop(&batches, subid)) != NULL)
	{
		Ledger *ledger = &batch->subscription->ledger;
		bool is_awaited = false;

		LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
		holds_lock();
		for (int i = 0; i < batch->count; i++)
		{
			is_awaited |= batch->holds[i]->is_awaited || !committed;
			release(batch->subscription, batch->holds[i], committed);
		}
		holds_unlock();
		LWLockRelease(ledger->lock);
		held -= batch->count;
		if (is_awaited)
			ledger_wake_taker(ledger);
		ledger_release(ledger);
		pfree(batch);
	}
	has_freed_rows &= batches != NIL;
}

/* Corrects the counts of a subscription's stored states. */
void
holds_count_rollbacks(const LaneSummary *summary, int64 *waiting, int64 *dead)
{
	dlist_iter iter;

	LWLockAcquire(lock, LW_SHARED);
	dlist_foreach(iter, &unconstify(LaneSummary *, summary)->rollbacks)
	{
		const Rollback *rollback = &dlist_container(Hold, link, iter.cur)->rollback;

		*waiting -= rollback->had_failed;
		*(rollback->due == NEVER_DUE ? dead : waiting) += 1;
	}
	LWLockRelease(lock);
}

/* For a subscription that ends.  Cannot fail. */
void
holds_forget_rollbacks(LaneSummary *summary)
{
	holds_lock();
	while (!dlist_is_empty(&summary->rollbacks))
	{
		Hold *hold = dlist_head_element(Hold, link, &summary->rollbacks);

		forget_rollback(hold);
		if (hold->holder == 0)
			search(hold->tag, HASH_REMOVE);
	}
	holds_unlock();
}
