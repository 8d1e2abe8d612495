/*
 * retention.c
 *	  Keeps count of what a subscription retains, and lets the oldest of it go.
 *
 * Senders and readers only count, and say when a step is due.  A step of maintenance.c files what has
 * been acknowledged since the last one in segments, and raises the start of the history over those that
 * are old enough, or that are too many.  That writes one row.  The space is left to reclaim.c.
 *
 * A step has the lock on the subscription's name, like a seek and a change of options.  So nothing
 * expires that an open seek has gone back to.  It only tries that lock, and comes back later.
 */
#include "postgres.h"

#include "base/settings.h"
#include "base/test_step.h"
#include "durable/alarm.h"
#include "durable/budget.h"
#include "durable/history.h"
#include "durable/retention.h"
#include "durable/segments.h"
#include "durable/summaries.h"

/* History is filed and dropped in about so many parts of "retain", and of the limit on its size. */
#define PARTS 16

/* Each step may start a worker, so they keep this far apart: those for the time, and for the size. */
#define MIN_PAUSE USECS_PER_SEC
#define MIN_PAUSE_IF_FULL (USECS_PER_SEC / 10)

/* What a step has found, and what shared memory is to learn if it commits. */
typedef struct Step
{
	uint64 id; /* zero if this transaction has done none */
	History history;
	TimestampTz now;
	uint64 floor;
	uint64 last_done;
	uint64 excess; /* how much must go for the sake of the limit */
	Amount dropped;
	TimestampTz due; /* of the next step, or zero if no history is left */
} Step;

static Step uncommitted;

static int64
pause_for(const History *history)
{
	return Max(history->retain / PARTS, MIN_PAUSE);
}

static void
schedule(DurableSubscription *subscription, TimestampTz due)
{
	DurableDatabase *database = subscription->database;

	if (subscription->history.due == 0 || due < subscription->history.due)
		subscription->history.due = due;
	if (database->history_due == 0 || due < database->history_due)
	{
		database->history_due = due;
		alarm_set(due);
	}
}

bool
retention_is_due(const DurableDatabase *database)
{
	return database->history_due != 0 && database->history_due <= GetCurrentTimestamp();
}

/* Returns how much history must go, if it has passed the limit together with the backlog. */
static uint64
excess_of(const DurableSubscription *subscription)
{
	uint64 limit = SETTING_BYTES(max_durable_backlog);
	uint64 retained = backlog_size(subscription->history.retained);
	uint64 size = retained + backlog_size(subscription->pending) +
				  backlog_size(lanes_amount(subscription->lanes));

	return size > limit ? Min(size - limit + limit / PARTS, retained) : 0;
}

static void
check_size(DurableSubscription *subscription)
{
	if (excess_of(subscription) > 0)
		schedule(subscription, subscription->history.stepped_at + MIN_PAUSE_IF_FULL);
}

void
retention_note_acknowledged(DurableSubscription *subscription, Amount amount, TimestampTz now)
{
	History *history = &subscription->history;

	history->acknowledged_at = Max(history->acknowledged_at, now);
	if (likely(!history_is_kept(history)))
		return;
	durable_add_retained(subscription, amount);

	/* The caller has counted it as space that can be reclaimed, which it is only when it expires. */
	subscription->database->churn -= Min(subscription->database->churn, backlog_size(amount));
	if (!history->has_unfiled)
		schedule(subscription, now + pause_for(history));
	history->has_unfiled = true;
	check_size(subscription);
}

/*
 * Follows the end of a sender that has committed so much, or anything else that may have moved the
 * horizon.  With "history_only", all before the horizon is acknowledged here, under the lock under
 * which it has moved.  So no taker ever gets a row.
 */
void
retention_note_sent(DurableSubscription *subscription, Amount amount)
{
	Ledger *ledger = &subscription->ledger;
	uint64 horizon;
	int32 blocked_by;

	check_size(subscription);
	if (!subscription->history.is_only || subscription->sole_user != 0)
		return;
	horizon = durable_horizon(subscription, &blocked_by);
	if (horizon > ledger->floor && !ledger_reset(ledger, horizon))
		return;
	if (blocked_by == 0)
		amount = subscription->pending;
	durable_subtract_pending(subscription, amount);
	retention_note_acknowledged(subscription, amount, GetCurrentTimestamp());
}

/* Acts on options that have been loaded or committed. */
void
retention_follow_options(DurableSubscription *subscription)
{
	History *history = &subscription->history;

	if (!history_is_kept(history))
		durable_subtract_retained(subscription, history->retained);
	else
		schedule(subscription, GetCurrentTimestamp());
}

static void
write_start(const DurableDatabase *database, uint64 id, const History *history)
{
	log_append(database, &(LogRow){ROW_HISTORY_START, id, 0, history->start, history->gone_until});
}

/* Keeps what is acknowledged from now on, for a transaction that sets "retain" and may yet roll back. */
void
retention_pin(const DurableDatabase *database, DurableSubscription *subscription)
{
	History *history = &subscription->history;
	History copy;
	bool begins;

	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	if ((begins = !history_is_kept(history)))
	{
		history->start = history_start(subscription);
		history->started_at = history->gone_until = history_gone_until(subscription);
		history->filed_upto = 0;
		summaries_begin(history, subscription->pending.count > 0 || subscription->at_load != NULL);
	}
	history->pins++;
	copy = *history;
	LWLockRelease(subscription->ledger.lock);
	if (begins)
		write_start(database, subscription->id, &copy);
}

void
retention_unpin(DurableSubscription *subscription)
{
	subscription->history.pins = Max(subscription->history.pins - 1, 0);
	retention_follow_options(subscription);
}

/* Returns what the log says of a subscription's history, without the options. */
History
retention_read(const Logs *logs, const Definition *definition, bool retains, bool has_acknowledged)
{
	History history = {.start = definition->start, .gone_until = DT_NOBEGIN};
	LogRow row;

	if (retains && log_find_last(logs, ROW_HISTORY_START, definition->id, PG_INT64_MAX, &row))
	{
		history.start = row.upto;
		history.gone_until = row.sent_at;
		history.filed_upto = log_end(logs, ROW_SEGMENT, definition->id);
		summaries_begin(&history, true);
	}
	history.acknowledged_at = has_acknowledged ? GetCurrentTimestamp() : DT_NOBEGIN;
	return history;
}

/* Writes where each history starts, after the restore of a dump that was not whole. */
void
retention_record_starts(const DurableDatabase *database)
{
	for (int i = 0;; i++)
	{
		History history = {0};
		uint64 id = 0;

		LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
		if (i < database->count)
		{
			id = database->subscriptions[i]->id;
			history = database->subscriptions[i]->history;
		}
		LWLockRelease(durable_lock(MyDatabaseId));
		if (id == 0)
			return;
		if (history.retain > 0)
			write_start(database, id, &history);
	}
}

/* Returns how far history may go.  A row that a taker holds for long must not keep it above the limit. */
static uint64
reach_of(const Step *step)
{
	return step->excess > 0 ? Max(step->last_done, step->floor) : step->floor;
}

/* Files what has been acknowledged.  Returns false if the budget has run out. */
static bool
file_segments(const DurableSubscription *subscription, Step *step)
{
	uint64 max_size = Min(SETTING_BYTES(max_durable_backlog) / PARTS, STEP_BYTES);
	History *history = &step->history;
	Budget budget = budget_for_step();

	history->filed_upto = Max(history->filed_upto, history->start);
	while (history->filed_upto < reach_of(step))
	{
		Segment segment = {.acknowledged_at = history->acknowledged_at};
		uint64 from = history->filed_upto;

		if (!budget_spend(&budget, 0))
			return false;
		history->filed_upto = segment_file(subscription, from, reach_of(step), max_size, &segment);
		if (history->filed_upto == from)
			break;
	}
	return true;
}

static bool
drop_if_due(const Segment *segment, void *arg)
{
	Step *step = arg;
	History *history = &step->history;
	TimestampTz expiry = segment->acknowledged_at + history->retain;

	/* After a seek, a segment may be unacknowledged again. */
	if (segment->upto > reach_of(step) || (step->excess == 0 && expiry > step->now))
	{
		step->due = expiry > step->now ? Max(expiry, step->now + MIN_PAUSE)
									   : step->now + pause_for(history);
		return false;
	}
	history->start = segment->upto;
	history->gone_until = Max(history->gone_until, segment->newest);
	amount_add(&step->dropped, segment->amount);
	step->excess -= Min(step->excess, backlog_size(segment->amount));
	return true;
}

/*
 * Copies a subscription that is due a step, and puts that off in case we fail.  If there is none,
 * it sets when the database is next due, and returns false.
 */
static bool
choose(DurableDatabase *database, TimestampTz now, Definition *chosen)
{
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	chosen->id = database->history_due = 0;
	for (int i = 0; i < database->count; i++)
	{
		DurableSubscription *subscription = database->subscriptions[i];
		History *history = &subscription->history;

		if (!history_is_kept(history))
			history->due = history->has_unfiled = 0;
		if (history->due != 0 && history->due <= now && chosen->id == 0)
		{
			*chosen = (Definition){subscription->id, .name = subscription->name};
			history->due = now + MIN_PAUSE;
			history->stepped_at = now;
		}
		if (history->due != 0)
			schedule(subscription, history->due);
	}
	LWLockRelease(durable_lock(MyDatabaseId));
	return chosen->id != 0;
}

/* Begins a step for a subscription whose name we have locked.  Returns NULL if it needs none. */
static DurableSubscription *
begin_step(const DurableDatabase *database, uint64 id, Step *step)
{
	DurableSubscription *subscription;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	subscription = durable_subscription_find(database, id);

	/* The lock on the name does not keep out our own transaction's seek or longer "retain". */
	if (subscription != NULL && (subscription->history.retain == 0 ||
								 subscription->history.pins > 0 || subscription->sole_user != 0))
		subscription = NULL;
	if (subscription != NULL)
	{
		subscription->history.has_unfiled = false;
		*step = (Step){id,
					   subscription->history,
					   GetCurrentTimestamp(),
					   subscription->ledger.floor,
					   ledger_last_done(&subscription->ledger),
					   excess_of(subscription)};

		/* A reader enters its acknowledgement in the ledger first, and then notes the time. */
		if (subscription->ledger.finished.count > 0)
			step->history.acknowledged_at = step->now;
	}
	LWLockRelease(durable_lock(MyDatabaseId));
	return subscription;
}

/* Does a step for a subscription that is due one, and returns whether there was one. */
bool
retention_step(DurableDatabase *database)
{
	DurableSubscription *subscription;
	Definition chosen;
	bool is_complete;
	Step step;

	if (likely(!retention_is_due(database)) || !choose(database, GetCurrentTimestamp(), &chosen))
		return false;
	if (!try_to_lock_subscription_name(NameStr(chosen.name)) ||
		(subscription = begin_step(database, chosen.id, &step)) == NULL)
		return true;

	is_complete = file_segments(subscription, &step);
	segments_visit(subscription, step.history.start, drop_if_due, &step);
	if (step.dropped.count > 0)
		write_start(database, step.id, &step.history);
	if (!is_complete)
		step.due = step.now;
	uncommitted = step;
	test_step("history-expired");
	return true;
}

static void
publish(DurableSubscription *subscription, const Step *step)
{
	History *history = &subscription->history;

	if (step->dropped.count > 0)
		history->started_at = GetCurrentTimestamp();
	history->start = step->history.start;
	history->gone_until = step->history.gone_until;
	history->filed_upto = step->history.filed_upto;
	history->due = 0;

	/* The next step works out anew when the database is due. */
	subscription->database->history_due = step->now;
	durable_subtract_retained(subscription, step->dropped);
	if (step->due != 0)
		schedule(subscription, step->due);
	if (history->has_unfiled || step->last_done > step->floor)
		schedule(subscription, step->now + pause_for(history));

	/* The count is too high if rows were acknowledged that the start had already passed. */
	if (history->due == 0 && subscription->pending.count == 0)
		durable_subtract_retained(subscription, history->retained);
	check_size(subscription);
}

/* Lets readers and reclaim.c know of this transaction's step, while it has its locks.  Cannot fail. */
void
retention_at_end(bool committed)
{
	DurableSubscription *subscription;
	DurableDatabase *database;

	if (likely(uncommitted.id == 0))
		return;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if (committed && (database = durable_database_find(MyDatabaseId)) != NULL &&
		(subscription = durable_subscription_find(database, uncommitted.id)) != NULL)
		publish(subscription, &uncommitted);
	LWLockRelease(durable_lock(MyDatabaseId));
	uncommitted.id = 0;
}
