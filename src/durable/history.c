/*
 * history.c
 *	  Which positions of a durable subscription a reader can go on from.
 *
 * History is no copy.  It is the rows of the log from a subscription's "start" on, and being retained
 * is one more reason for which reclaim.c finds a row wanted.  Lanes play no part, since setting a
 * notification aside leaves its row in the log like any acknowledgement.
 *
 * A read returns all that follows its id, in order and up to some point, or fails.  These are the
 * ways in which it could skip, and why it does not.
 *
 * Senders commit out of order.  A read stops at the horizon, as a fetch does, and before the first
 * sender that its snapshot does not see.  history_position() stops at the same two places.  So all
 * before its id is seen by the caller's later queries, and by its later reads, empty or not.
 *
 * Rows move between the logs.  A scan has both locked, so a wanted row is in at least one of them.
 *
 * Rows expire, or "retain" is lowered or switched off, during a read.  A row stops being wanted only
 * when the start has passed it, and the start never goes back.  So a read checks the start after its
 * scan.  Without "retain", the start is the end of the last acknowledgement.  Switching it on again
 * begins from there, at the statement, since rows could go before the commit; see retention_pin().
 *
 * The server restarts or fails over.  Shared memory learns of a new start only when its row has
 * committed, and only then can a truncation leave rows behind.  The WAL has them in that order, so no
 * recovery finds a start that is too low.  A dump that is not whole loses all history; see load.c.
 *
 * The id is from another history, such as a tail that a failover has lost.  Positions leap at each
 * load, so an id from before this run must be the end of a notification that is still here, or the
 * start.  The start is where the last one that has expired ended, and history_position() returns
 * only such ends, so that no good id is refused.
 *
 * Notifications were never stored.  That is a gap, which gives FN001 to all readers until the token
 * is replaced, and then to all old ids.  For a channel that the owner has lost, see replay.c.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "durable/history.h"
#include "durable/scan.h"

/* Returns the lowest position from which all of a subscription's notifications are surely there. */
uint64
history_start(const DurableSubscription *subscription)
{
	const History *history = &subscription->history;

	return history_is_kept(history) ? history->start
									: Max(history->start, ledger_last_done(&subscription->ledger));
}

/* Returns a time after which nothing before that position was sent. */
TimestampTz
history_gone_until(const DurableSubscription *subscription)
{
	const History *history = &subscription->history;

	if (history_is_kept(history))
		return history->gone_until;

	/* A reader enters its acknowledgement in the ledger first, and then notes the time. */
	return subscription->ledger.finished.count > 0
			   ? GetCurrentTimestamp()
			   : Max(history->gone_until, history->acknowledged_at);
}

static uint64
current_start(const DurableSubscription *subscription)
{
	uint64 start;

	LWLockAcquire(subscription->ledger.lock, LW_SHARED);
	start = history_start(subscription);
	LWLockRelease(subscription->ledger.lock);
	return start;
}

/* Raises FN001 for one reader, which need not subscribe again.  The cause is a whole sentence. */
void
history_report_loss(const Source *source, const char *cause)
{
	ereport(ERROR, (errcode(ERRCODE_FASTNOTIFY_GAP),
					errmsg("notifications of subscription \"%s\" may have been missed",
						   NameStr(source->name)),
					errdetail("%s", cause),
					errhint("Call fastnotify_position(), then resynchronize from the tables.")));
}

/* Raises FN001 if anything after this position may be gone.  A reader calls it after its scan. */
void
history_check_start(const Source *source, uint64 after)
{
	if (after < current_start(durable_of(source)))
		history_report_loss(source, "Some that follow this id are no longer retained.");
}

/* Raises FN001 unless a position is from this history, and within what is kept of it. */
void
history_check_id(const Source *source, uint64 after)
{
	const DurableSubscription *subscription = durable_of(source);
	uint64 horizon = durable_await_horizon(subscription);
	bool is_known;

	LWLockAcquire(source->ledger->lock, LW_SHARED);
	is_known = after <= history_start(subscription) || after == source->ledger->acknowledged ||
			   (after >= subscription->loaded_at && after <= horizon);
	LWLockRelease(source->ledger->lock);

	/* The row may expire before we come to it, and then the start has reached its end. */
	if (!is_known && source_row_at(source, after - 1) == NULL &&
		after > current_start(subscription))
		source->methods->report_unknown(source, after);
	history_check_start(source, after);
}

/* Returns the end of the last row for a subscription that has this key and ends between two positions. */
static uint64
find_last_end(const DurableSubscription *subscription, const Logs *logs, uint64 key, uint64 last,
			  uint64 bound)
{
	for (int i = 0; i < NUM_LOGS; i++)
	{
		TableScan scan = log_scan_between(logs->tables[i], ROW_MESSAGES, key, last, bound);
		HeapTuple tuple;

		while ((tuple = systable_getnext_ordered(scan.scan, BackwardScanDirection)) != NULL)
		{
			LogRow row;

			CHECK_FOR_INTERRUPTS();
			log_row_from_tuple(logs->tables[i], tuple, &row);
			if (log_row_is_for(logs, &row, subscription->id, subscription->bit))
			{
				last = row.upto;
				break;
			}
		}
		table_scan_end(&scan);
	}
	return last;
}

/*
 * Returns the position of the last notification's id before a bound, or else the start.  The bound is
 * not beyond the horizon.  Many rows for others may lie in between, so the answer is remembered.
 */
uint64
history_last_id(DurableSubscription *subscription, uint64 bound)
{
	History *history = &subscription->history;
	uint64 searched;
	uint64 found;
	uint64 last;
	Logs logs;

	LWLockAcquire(subscription->ledger.lock, LW_SHARED);
	last = searched = history_start(subscription);
	if (bound >= history->known_upto)
	{
		last = Max(last, history->known_last);
		searched = Max(searched, history->known_upto);
	}
	LWLockRelease(subscription->ledger.lock);
	if (bound <= searched || !durable_open_logs(subscription, &logs))
		return last;
	found = find_last_end(subscription, &logs, subscription->id, searched, bound);
	found = find_last_end(subscription, &logs, SEVERAL_SUBSCRIPTIONS, found, bound);
	logs_close(&logs);

	/* The last row may have gone meanwhile. */
	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	last = Max(found > searched ? found : last, Min(history_start(subscription), bound));
	if (bound > history->known_upto)
	{
		history->known_last = last;
		history->known_upto = bound;
	}
	LWLockRelease(subscription->ledger.lock);
	return last;
}

/*
 * Returns a position before which a snapshot sees all senders.
 *
 * A sender leaves a mark as it draws its positions, which says that all before the oldest draft of that
 * moment had ended.  Whoever sees the sender sees those.  Every second sender uses the first slot,
 * every fourth the second, and so on.  So a snapshot that is n senders old finds a mark that is at
 * most about 4n senders old.
 */
static uint64
surely_visible_upto(const DurableSubscription *subscription, Snapshot snapshot)
{
	SenderMark marks[NUM_SENDER_MARKS] = {0};
	uint64 position = subscription->loaded_at;
	FullTransactionId next_xid;

	LWLockAcquire(subscription->ledger.lock, LW_SHARED);
	if (!subscription->ledger.closed)
		memcpy(marks, subscription->database->marks, sizeof(marks));
	LWLockRelease(subscription->ledger.lock);
	next_xid = ReadNextFullTransactionId();
	for (int i = 0; i < NUM_SENDER_MARKS; i++)
		if (marks[i].position > position && snapshot_sees(snapshot, marks[i].xid, next_xid))
			position = marks[i].position;
	return position;
}

static bool
pass_over(const SourceItem *item, void *arg)
{
	return true;
}

/* Returns a position after which lies all that the active snapshot does not see, and little else. */
uint64
history_position(const Source *source)
{
	DurableSubscription *subscription = durable_of(source);
	const History *history = &subscription->history;
	uint64 horizon = durable_await_horizon(subscription);
	uint64 visible = surely_visible_upto(subscription, GetActiveSnapshot());
	SourceScan scan = {Max(visible, current_start(subscription)), horizon, 1, GetActiveSnapshot(),
					   pass_over};
	uint64 position =
		history_last_id(subscription, Min(source->methods->scan(source, &scan), horizon));
	TimestampTz snapshot_time = IsolationUsesXactSnapshot() ? GetCurrentTransactionStartTimestamp()
															: GetCurrentStatementStartTimestamp();
	bool may_have_lost;

	/*
	 * What was gone before the snapshot was taken is visible to it.  Of what has gone since, we
	 * cannot tell.  Then we return an id from before it, which a read will refuse.
	 */
	LWLockAcquire(source->ledger->lock, LW_SHARED);
	may_have_lost = visible < history_start(subscription) &&
					(history_is_kept(history) ? history->started_at
											  : history_gone_until(subscription)) >= snapshot_time;
	LWLockRelease(source->ledger->lock);
	return may_have_lost ? Min(visible, position) : position;
}
