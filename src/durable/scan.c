/*
 * scan.c
 *	  Goes through a durable subscription's notifications in the log, acknowledged or not.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "durable/reserve.h"
#include "durable/scan.h"

/* A source's scan, on its way through the rows. */
typedef struct Reading
{
	const DurableSubscription *subscription;
	const SourceScan *scan;
	FullTransactionId next_xid;
	uint64 end; /* where it is to stop, or has stopped */
} Reading;

/* Returns the position up to which there may be rows to read. */
uint64
durable_await_horizon(const DurableSubscription *subscription)
{
	LWLock *lock = subscription->ledger.lock;

	for (;;)
	{
		TimestampTz yield_until = 0;
		uint64 horizon = 0;
		int32 blocked_by;

		LWLockAcquire(lock, LW_SHARED);
		if (!subscription->ledger.closed)
		{
			horizon = durable_horizon(subscription, &blocked_by);
			yield_until = subscription->database->readers_yield_until;
		}
		LWLockRelease(lock);

		if (likely(yield_until == 0) || GetCurrentTimestamp() >= yield_until)
			return horizon;
		CHECK_FOR_INTERRUPTS();
		pg_usleep(500);
	}
}

/* Opens the logs for reading lanes, unless the extension is gone. */
bool
durable_open_logs(const DurableSubscription *subscription, Logs *logs)
{
	(void) durable_await_horizon(subscription);
	return logs_open_with_long_values(logs);
}

/*
 * Likewise for work that must not wait, such as a sender's.  It returns false if a log is locked or is
 * about to be truncated.  Until the caller closes them, none of its scans has to wait for a lock.
 */
bool
durable_try_to_open_logs(const DurableDatabase *database, Logs *logs)
{
	bool must_yield;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	must_yield = GetCurrentTimestamp() < database->readers_yield_until;
	LWLockRelease(durable_lock(MyDatabaseId));
	return !must_yield && logs_try_to_open(logs);
}

/* Visits a row's messages.  Returns false, with "end" set to where it stopped, if it did. */
static bool
visit_messages(const LogRow *row, const SourceScan *scan, uint64 *end)
{
	SourceItem item = {row->since, .sender_pid = row->sender_pid, .commit_time = row->sent_at,
					   .sender_xid = row->sender_xid};
	MessageReader reader = log_read_messages(row);
	bool goes_on = true;

	for (; goes_on && item.position < Min(row->upto, *end); item.position++)
	{
		log_next_message(&reader, &item.channel, &item.payload);
		goes_on = item.position < scan->from || scan->visit(&item, scan->arg);
	}
	if (reader.copy != NULL)
		pfree(reader.copy);
	if (!goes_on)
		*end = item.position;
	return goes_on;
}

/* Counts a row, unless the scan has reached its limit. */
static bool
count_row(RowsRead *rows, const LogRow *row)
{
	if (rows->limit != 0 && rows->count == rows->limit)
		return false;
	rows->count++;
	rows->upto = row->upto;
	return true;
}

static bool
visit_row(const Logs *logs, const LogRow *row, void *arg)
{
	Reading *reading = arg;
	const DurableSubscription *subscription = reading->subscription;
	const SourceScan *scan = reading->scan;

	if (scan->rows != NULL && !count_row(scan->rows, row))
	{
		reading->end = row->since;
		return false;
	}
	if (!log_row_is_for(logs, row, subscription->id, subscription->bit))
		return true;
	if (scan->snapshot != NULL && row->since >= subscription->loaded_at &&
		!snapshot_sees(scan->snapshot, row->sender_xid, reading->next_xid))
	{
		reading->end = Max(row->since, scan->from);
		return false;
	}
	return visit_messages(row, scan, &reading->end);
}

/* Scans as a source does.  One that has been dropped has nothing. */
uint64
durable_scan(const DurableSubscription *subscription, const SourceScan *scan)
{
	uint64 horizon = durable_await_horizon(subscription);
	uint64 keys[] = {subscription->id, SEVERAL_SUBSCRIPTIONS};
	Reading reading = {subscription, scan, .end = Min(scan->to, horizon)};

	if (reading.end <= scan->from)
		return scan->from;
	if (scan->snapshot != NULL)
		reading.next_xid = ReadNextFullTransactionId();

	/* From PostgreSQL 19 on, a scan can extend the visibility map. */
	PG_TRY();
	{
		log_visit_messages(keys, lengthof(keys), scan->from, reading.end, visit_row, &reading);
	}
	PG_CATCH();
	{
		reserve_spend_if_disk_is_full(NULL);
		PG_RE_THROW();
	}
	PG_END_TRY();
	return reading.end;
}
