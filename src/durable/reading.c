/*
 * reading.c
 *	  Makes a durable subscription a source for readers.
 *
 * A reader holds locks on the tables only while it scans them, so that an open transaction
 * keeps no table from being truncated.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/counters.h"
#include "durable/events.h"
#include "durable/load.h"
#include "durable/log.h"
#include "durable/maintenance.h"
#include "durable/reading.h"
#include "durable/reserve.h"
#include "durable/retention.h"
#include "durable/withheld.h"

static void
report_closed(const Source *source)
{
	report_gap(NameStr(source->name), "The subscription was dropped.");
}

static void
report_unknown(const Source *source, uint64 position)
{
	report_gap(NameStr(source->name),
			   "The server does not have the notification of this id, as after a failover or a "
			   "restore that lost it.");
}

static uint64
scan_log(const Source *source, const SourceScan *scan)
{
	uint64 reached = durable_scan(durable_of(source), scan);

	if (source->ledger->closed)
		report_closed(source);
	if (durable_source_has_gap(source))
		durable_report_gap(NameStr(source->name));
	events_report_refusals(durable_of(source));
	return reached;
}

static List *
list_channels(const Source *source)
{
	return channel_rows_list(durable_of(source)->id, false);
}

static void
touch(const Source *source)
{
	pg_atomic_write_u64(&durable_of(source)->last_used, GetCurrentTimestamp());
}

/*
 * Returns the database's state for a reader that is about to write, or NULL if the extension is
 * gone.  That fails if a restore has made the reader's rows free for others.
 */
DurableDatabase *
durable_database_to_write(const DurableSubscription *subscription)
{
	DurableDatabase *database = durable_database();
	bool was_rebuilt;

	if (database == NULL || likely(!subscription->ledger.closed))
		return database;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	was_rebuilt = durable_subscription_find(database, subscription->id) != NULL;
	LWLockRelease(durable_lock(MyDatabaseId));
	if (was_rebuilt)
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not acknowledge notifications of subscription \"%s\" due to "
							   "a concurrent restore",
							   NameStr(subscription->name))));
	return database;
}

/* Writes an acknowledgement. */
static void
record(const Source *source, uint64 start, uint64 end)
{
	LogRow row = {ROW_ACKNOWLEDGEMENT, durable_of(source)->progress, start, end};
	DurableDatabase *database = durable_database_to_write(durable_of(source));

	if (database == NULL)
		return;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);

	/* If all before it is acknowledged, the row says so.  Otherwise it takes in the run just before it, if there is one.  Either way, loading need not read the rows that it repeats. */
	if (start <= source->ledger->acknowledged)
		row.since = 0;
	else if ((row.since = ledger_done_since(source->ledger, start)) < start)
		row.sender_xid = FullTransactionIdFromU64(start);
	LWLockRelease(durable_lock(MyDatabaseId));
	log_append_with_reserve(database, &row);
}

static void
discard(const Source *source, Amount amount, bool delivered, TimestampTz time)
{
	DurableSubscription *subscription = durable_of(source);
	Ledger *ledger = source->ledger;
	TimestampTz now = GetCurrentTimestamp();

	LWLockAcquire(ledger->lock, LW_EXCLUSIVE);
	if (!ledger->closed)
	{
		/* A rollback can leave the count of tentative notifications too high, until now. */
		bool is_empty = ledger->floor >= subscription->last_end && subscription->at_load == NULL;

		durable_subtract_pending(subscription, is_empty ? subscription->pending : ledger->finished);
		if (ledger->finished.count > 0)
			retention_note_acknowledged(subscription, ledger->finished, now);
		ledger->finished = (Amount){0};
		if (time != 0 && ledger->count == 0)
			subscription->oldest = Max(subscription->oldest, time);
		if (delivered)
		{
			subscription->database->may_be_restoring = false;
			if (subscription->database->lacks_reserve &&
				subscription->database->acknowledgements < PG_INT32_MAX)
				subscription->database->acknowledgements++;
			subscription->delivered += amount.count;
			subscription->last_delivery = now;
		}
	}
	LWLockRelease(ledger->lock);
	if (delivered)
		counter_add(COUNTER_DELIVERED, amount.count);
	maintenance_consider();
}

static const SourceMethods durable_methods = {.scan = scan_log,
											  .channels = list_channels,
											  .report_closed = report_closed,
											  .report_unknown = report_unknown,
											  .may_leave_out = withheld_was_reported,
											  .report_left_out = withheld_report,
											  .touch = touch,
											  .record = record,
											  .discard = discard};

void
durable_require_primary(const char *name)
{
	if (RecoveryInProgress())
		ereport(ERROR, (errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
						errmsg("cannot use durable subscription \"%s\" during recovery", name),
						errhint("Connect to the primary.")));
}

/* Returns a subscription's shared state, with a reference.  Raises FN001 if it is gone. */
DurableSubscription *
durable_subscription_retain(const Definition *definition)
{
	DurableSubscription *subscription = NULL;
	DurableDatabase *database;

	durable_require_primary(NameStr(definition->name));
	if ((database = durable_database()) != NULL)
	{
		LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
		if ((subscription = durable_subscription_find(database, definition->id)) != NULL)
			ledger_retain(&subscription->ledger);
		LWLockRelease(durable_lock(MyDatabaseId));
		durable_database_unlock();
	}
	if (subscription == NULL)
		report_gap(NameStr(definition->name), "The subscription was dropped.");
	return subscription;
}

static bool
note_first(const SourceItem *item, void *first)
{
	*(SourceItem *) first = *item;
	return false;
}

/*
 * Sets the time of a subscription's first unacknowledged notification, if it has one.  Many rows
 * for others may come before that, so the next call starts where this one has found it.
 */
void
durable_find_oldest(uint64 id, TimestampTz *time)
{
	const DurableDatabase *database = durable_database();
	DurableSubscription *subscription;
	DurableSubscription copy;
	SourceItem first = {0};

	if (database == NULL)
		return;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	if ((subscription = durable_subscription_find(database, id)) != NULL)
		copy = *subscription;
	LWLockRelease(durable_lock(MyDatabaseId));

	/* Unlike a reference, a copy needs no cleanup after an error. */
	if (subscription != NULL)
		durable_scan(&copy, &(SourceScan){Max(copy.ledger.floor, copy.unread_from), LAST_POSITION,
										  1, NULL, note_first, &first});
	if (first.position != 0)
	{
		*time = first.commit_time;
		LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
		if ((subscription = durable_subscription_find(database, id)) != NULL)
			subscription->unread_from = first.position;
		LWLockRelease(durable_lock(MyDatabaseId));
	}
	durable_database_unlock();
}

/* Raises the error for a subscription whose token has a gap. */
void
durable_report_gap(const char *name)
{
	report_gap(name, "The server has run without the fastnotify library, the subscription was "
					 "restored from a dump that is not whole, its owner lost the right to some "
					 "that were waiting, or a change of a watched table could not be announced.");
}

/* Fills in a source, whose reference is the caller's. */
void
durable_source(const Definition *definition, Source *source)
{
	*source = (Source){&durable_methods,  &durable_subscription_retain(definition)->ledger,
					   definition->token, definition->owner,
					   definition->name,  true};
	maintenance_consider();
}

/* Likewise, for a caller that has the ledger's lock. */
void
durable_source_of(DurableSubscription *subscription, Source *source)
{
	ledger_retain(&subscription->ledger);
	*source = (Source){&durable_methods,	&subscription->ledger, subscription->token,
					   subscription->owner, subscription->name,	   true};
}

/* Tells whether readers with this source's token may have missed something. */
bool
durable_source_has_gap(const Source *source)
{
	/* A reader that misses a change of this for lack of the lock finds the cause for itself. */
	return durable_of(source)->gap_token == source->token;
}
