/*
 * lane_writes.c
 *	  Changes lanes, just before a commit.
 *
 * Two kinds of transaction write to a lane.  One holds its key, and says what has become of the
 * rows that it took.  The other sets rows aside behind those, whoever holds the key.  If the first
 * found the lane empty while the second was adding to it, those rows would never be taken.  So a
 * lock of the database is held in shared mode by the first kind, and exclusively by the second, from
 * the start of their commits.
 *
 * Shared memory learns of the changes when they have committed, before that lock is released.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_extension.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/staged.h"
#include "durable/holds.h"
#include "durable/lane_writes.h"
#include "durable/reading.h"
#include "durable/reserve.h"

/* Tells the lock of the lanes from that of dumps, which has zero here. */
#define LANES_LOCK 1

struct LaneWriter
{
	SubTransactionId subid;
	DurableSubscription *subscription; /* with a reference */
	Relation table;
	Logs logs;
	MemoryContext scratch; /* for what need not outlast one call of ours */

	/* What shared memory is to learn. */
	LaneTotals totals;
	int64 lowest[NUM_LISTS];
	uint64 written;
	uint64 finished;
	StringInfoData keys;
};

static List *writers;

static LOCKTAG
lock_tag(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, ExtensionRelationId, InvalidOid, LANES_LOCK);
	return tag;
}

bool
lanes_lock(LOCKMODE mode, bool waits)
{
	LOCKTAG tag = lock_tag();

	return LockAcquire(&tag, mode, false, !waits) != LOCKACQUIRE_NOT_AVAIL;
}

void
lanes_unlock(LOCKMODE mode)
{
	LOCKTAG tag = lock_tag();

	LockRelease(&tag, mode, false);
}

/* Waits for the transaction that is setting rows aside, if one is. */
void
lanes_await_setting_aside(void)
{
	(void) lanes_lock(ShareLock, true);
	lanes_unlock(ShareLock);
}

static LaneWriter *
make_writer(DurableSubscription *subscription)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	LaneWriter *writer = palloc0(sizeof(LaneWriter));

	writer->subid = GetCurrentSubTransactionId();
	writer->subscription = subscription;
	writer->scratch =
		AllocSetContextCreate(TopTransactionContext, "fastnotify lane", ALLOCSET_DEFAULT_SIZES);
	for (LaneList list = 0; list < NUM_LISTS; list++)
		writer->lowest[list] = PG_INT64_MAX;
	initStringInfo(&writer->keys);
	writers = lappend(writers, writer);
	ledger_retain(&subscription->ledger);
	MemoryContextSwitchTo(caller);

	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	if (!subscription->ledger.closed && subscription->lanes == NULL)
		durable_subscription_add_lanes(subscription, true);
	LWLockRelease(subscription->ledger.lock);
	return writer;
}

void
lanes_write(DurableSubscription *subscription, void (*write)(LaneWriter *writer, void *arg),
			void *arg)
{
	DurableDatabase *database = durable_database_to_write(subscription);
	LaneWriter *writer;

	if (database == NULL || subscription->ledger.closed)
		return;
	writer = make_writer(subscription);
	writer->table = log_open_for_writing(database);
	(void) logs_open_with_long_values(&writer->logs);

	/* Long values need a snapshot. */
	PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
	PG_TRY();
	{
		write(writer, arg);
	}
	PG_CATCH();
	{
		reserve_spend_if_disk_is_full(database);
		PG_RE_THROW();
	}
	PG_END_TRY();
	PopActiveSnapshot();
	logs_close(&writer->logs);
	table_close(writer->table, NoLock);
	MemoryContextDelete(writer->scratch);
}

Lane
lane_writer_read(LaneWriter *writer, uint64 key)
{
	return lane_read(&writer->logs, key);
}

static void
note_key(LaneWriter *writer, uint64 key)
{
	StringInfo keys = &writer->keys;

	if (keys->len == 0 || memcmp(keys->data + keys->len - sizeof(key), &key, sizeof(key)) != 0)
		appendBinaryStringInfo(keys, (const char *) &key, sizeof(key));
}

/*
 * Copies a notification into a lane; see lane_insert_row().  If it comes before the head, the caller
 * must change that.
 */
void
lane_add_row(LaneWriter *writer, uint64 key, const SourceItem *item, int32 failures, uint64 start)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->scratch);

	writer->written +=
		lane_insert_row(writer->table, writer->subscription, key, item, failures, start);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(writer->scratch);
	lane_count_time(&writer->totals, item->commit_time);
	lane_count_row(&writer->totals, key, item->channel.length + item->payload.length, 1);
	note_key(writer, key);
}

/* Counts a row as finished.  The caller moves the head past it. */
void
lane_finish_row(LaneWriter *writer, uint64 key, uint64 bytes)
{
	lane_count_row(&writer->totals, key, bytes, -1);
	writer->finished += LANE_ROW_OVERHEAD + bytes;
}

static bool
make_head(const SourceItem *item, int32 failures, void *arg)
{
	Lane *lane = arg;

	lane->is_empty = false;
	lane->head = item->position;
	lane->failures = Max(failures, item->position < lane->suspect_upto);
	return false;
}

/* Returns the state in which a lane's head is its first row from a position on, due at once. */
Lane
lane_from_position(LaneWriter *writer, const Lane *old, uint64 position)
{
	Lane lane = {old->key, .is_empty = true, .head = position, .suspect_upto = old->suspect_upto};

	lane_visit_rows(&writer->logs, lane.key, position, make_head, &lane);
	return lane;
}

/*
 * Writes a lane's next state.  Its time is never in the past, so that the new entry comes after
 * those that have been swept.  It always differs from the old one, whose entry may have been.
 */
void
lane_replace(LaneWriter *writer, const Lane *old, Lane lane)
{
	TimestampTz now = GetCurrentTimestamp();
	MemoryContext caller = MemoryContextSwitchTo(writer->scratch);

	lane.due = Max(lane.due, now);
	lane.due += lane.due == old->due && lane.due != NEVER_DUE;
	writer->written += lane_insert_state(writer->table, writer->subscription, old, &lane);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(writer->scratch);
	lane_count_state(&writer->totals, old, -1);
	lane_count_state(&writer->totals, &lane, 1);
	for (LaneList list = 0; list < NUM_LISTS; list++)
	{
		int64 value;

		if (lane_list_value(&lane, list, &value))
			writer->lowest[list] = Min(writer->lowest[list], value);
	}
	note_key(writer, lane.key);
}

static void
enter_in_lists(LaneWriter *writer, const Lane *lane)
{
	for (LaneList list = 0; list < NUM_LISTS; list++)
	{
		LogRow entry = {lane_list_kind(list), lane->subscription, lane->key};
		int64 value;

		if (!lane_list_value(lane, list, &value))
			continue;
		entry.upto = value;
		if (log_has_copy(writer->logs.tables[0], &entry) ||
			log_has_copy(writer->logs.tables[1], &entry))
			continue;
		log_insert(writer->table, &entry);
		writer->lowest[list] = Min(writer->lowest[list], value);
	}
}

static void
enter_all_in_lists(LaneWriter *writer, void *arg)
{
	MemoryContext caller = CurrentMemoryContext;

	for (int i = 0; i < NUM_LOGS; i++)
	{
		TableScan scan = log_scan_begin(writer->logs.tables[i], ROW_LANE_STATE, NULL, 0);
		HeapTuple tuple;

		while ((tuple = table_scan_next(&scan)) != NULL)
		{
			LogRow row;
			Lane lane;

			CHECK_FOR_INTERRUPTS();
			MemoryContextSwitchTo(writer->scratch);
			log_row_from_tuple(writer->logs.tables[i], tuple, &row);
			if (lane_row_subscription(&row) == writer->subscription->progress &&
				(lane = lane_writer_read(writer, row.subscription)).version == row.upto)
				enter_in_lists(writer, &lane);
			MemoryContextSwitchTo(caller);
			MemoryContextReset(writer->scratch);
		}
		table_scan_end(&scan);
	}
}

/*
 * Puts each of a subscription's lanes into its lists, as a gap ends.  A dump that is not whole may
 * have a lane's state and lack its entries, and that lane would block its channel unseen.
 */
void
lanes_repair(DurableSubscription *subscription)
{
	if (subscription->lanes != NULL && !extension_is_1_1())
		lanes_write(subscription, enter_all_in_lists, NULL);
}

/* The totals come first: a taker notes the clock of the holds, and then reads them. */
static void
publish(const LaneWriter *writer)
{
	DurableSubscription *subscription = writer->subscription;

	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	if (!subscription->ledger.closed)
	{
		durable_add_to_lanes(subscription, &writer->totals);
		for (LaneList list = 0; list < NUM_LISTS; list++)
			if (writer->lowest[list] != PG_INT64_MAX)
				lanes_lower_hint(subscription->lanes, list, writer->lowest[list]);
		subscription->database->size += writer->written;
		subscription->database->churn += writer->written + writer->finished;
	}
	LWLockRelease(subscription->ledger.lock);

	holds_lock();
	for (int i = 0; i < writer->keys.len / sizeof(uint64); i++)
		holds_outdate(((const uint64 *) writer->keys.data)[i]);
	holds_unlock();
}

/*
 * Tells shared memory what has been committed.  This must precede the settling of the positions
 * that were set aside, or a taker could find such a row neither in the log nor in a lane.
 * Cannot fail.
 */
void
lane_writes_settle(SubTransactionId subid, bool committed)
{
	LaneWriter *writer;

	while ((writer = staged_pop(&writers, subid)) != NULL)
	{
		if (committed)
			publish(writer);
		if (committed && (writer->lowest[LIST_READY] != PG_INT64_MAX ||
						  writer->lowest[LIST_FAILED] != PG_INT64_MAX))
			ledger_wake_taker(&writer->subscription->ledger);
		ledger_release(&writer->subscription->ledger);
	}
}
