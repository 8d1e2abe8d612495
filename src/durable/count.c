/*
 * count.c
 *	  Counts the backlogs that a database had when it was loaded.
 *
 * That means reading every unacknowledged or retained message, so it is done after the load, in steps, while
 * senders and readers are at work.  It writes nothing to the tables, and takes no lock of its own.
 * Any process can do a step; if two do the same one, the later result is thrown away.
 *
 * A reader takes what it acknowledges off "pending", whether or not that has been counted yet.
 * So the count goes by a copy of each ledger as it was loaded, which includes those messages, and
 * what a reader takes off too early is remembered as "overdrawn".  For the same reason no space is
 * reclaimed until the end.  Meanwhile "pending" is never too high.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/test_step.h"
#include "durable/budget.h"
#include "durable/census.h"
#include "durable/count.h"
#include "durable/lane_count.h"

/* A message counts against the limit with at most so many times the bytes that it takes. */
#define MAX_BACKLOG_PER_BYTE 6

/* Counting logs of this size holds a sender up for no longer than a moment. */
#define SMALL_LOGS ((uint64) 8 * 1024 * 1024)

/* With larger ones, senders may add this fraction of the limit before they need the count. */
#define UNCHECKED_DIVISOR 64

typedef struct Tally
{
	Census *census;
	CountCursor cursor;
	Budget budget;
	bool may_go_on;
	MemoryContext row_context;
	List *lanes; /* LaneTallies */
} Tally;

static void
add_messages(const List *members, const LogRow *row)
{
	MessageReader reader = log_read_messages(row);

	for (uint64 position = row->since; position < row->upto; position++)
	{
		Span channel;
		Span payload;
		ListCell *cell;

		log_next_message(&reader, &channel, &payload);
		foreach(cell, members)
		{
			Member *member = lfirst(cell);

			member->last_end = Max(member->last_end, position + 1);
			if (!member_has_pending(member, position, position + 1))
			{
				if (position >= member->history_start)
					amount_add(&member->retained, (Amount){1, channel.length + payload.length});
				continue;
			}
			if (member->pending.count == 0)
			{
				member->first = position;
				member->oldest = row->sent_at;
			}
			amount_add(&member->pending, (Amount){1, channel.length + payload.length});
			member->first = Min(member->first, position);
			member->oldest = Min(member->oldest, row->sent_at);
		}
	}
}

static bool
count_row(const Logs *logs, const LogRow *row, void *arg)
{
	Tally *tally = arg;
	MemoryContext caller = MemoryContextSwitchTo(tally->row_context);
	List *members = census_recipients(tally->census, logs, row);

	if (members != NIL)
		add_messages(members, row);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(tally->row_context);
	tally->cursor.position = row->upto;
	return tally->may_go_on = budget_spend(&tally->budget, log_row_size(row));
}

/* Counts the shared rows, and then each member's own.  Returns whether it has reached the end. */
static bool
count_rows(Tally *tally, uint64 end)
{
	const Census *census = tally->census;
	uint64 lowest_floor = end;

	for (int i = 0; i < census->count; i++)
		lowest_floor = Min(lowest_floor, member_wants_from(&census->members[i]));
	for (int i = -1; i < census->count; i++)
	{
		uint64 key = i < 0 ? SEVERAL_SUBSCRIPTIONS : census->members[i].id;
		uint64 floor = i < 0 ? lowest_floor : member_wants_from(&census->members[i]);

		if (key < tally->cursor.subscription)
			continue;
		if (key > tally->cursor.subscription)
			tally->cursor = (CountCursor){key};
		if (!tally->may_go_on)
			return false;
		log_visit_messages(&key, 1, Max(floor, tally->cursor.position), end, count_row, tally);
		if (!tally->may_go_on)
			return false;
		tally->may_go_on = budget_spend(&tally->budget, 0);
	}
	return true;
}

static void
enter_member(DurableSubscription *subscription, const Member *member)
{
	Amount amount = member->pending;

	subscription->counted_end = Max(subscription->counted_end, member->last_end);
	durable_add_retained(subscription, member->retained);
	if (amount.count == 0)
		return;
	if (subscription->counted_from == 0 || member->first < subscription->counted_from)
		subscription->counted_from = member->first;
	if (subscription->pending.count == 0 || member->oldest < subscription->oldest)
		subscription->oldest = member->oldest;
	amount_subtract(&amount, subscription->overdrawn);
	amount_subtract(&subscription->overdrawn, member->pending);
	durable_add_pending(subscription, amount);
}

static void
finish(DurableDatabase *database)
{
	database->is_counting = false;
	for (int i = 0; i < database->count; i++)
	{
		DurableSubscription *subscription = database->subscriptions[i];

		if (subscription->lanes != NULL)
			subscription->lanes->is_counted = true;
		if (subscription->at_load == NULL)
			continue;
		ledger_copy_free(subscription->at_load);
		subscription->at_load = NULL;
		subscription->unread_from =
			Max(subscription->unread_from,
				subscription->counted_from != 0 ? subscription->counted_from : database->loaded_at);

		/* Loading could only tell where the rows end that it may share. */
		if (subscription->last_end <= database->loaded_at)
			subscription->last_end = subscription->counted_end;
		if (subscription->ledger.floor >= subscription->last_end)
			durable_subtract_pending(subscription, subscription->pending);
	}
}

/* Adds what a step has found to the backlogs, unless another process has done that step. */
static void
enter_tally(DurableDatabase *database, CountCursor start, const Tally *tally, bool is_last)
{
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if (database->is_counting && start.subscription == database->counted.subscription &&
		start.position == database->counted.position &&
		start.is_in_lanes == database->counted.is_in_lanes)
	{
		ListCell *cell;

		foreach(cell, tally->lanes)
		{
			const LaneTally *lanes = lfirst(cell);
			DurableSubscription *subscription =
				durable_subscription_by_progress(database, lanes->id);

			if (subscription != NULL && subscription->lanes != NULL)
				durable_add_to_lanes(subscription, &lanes->totals);
		}
		for (int i = 0; i < tally->census->count; i++)
		{
			const Member *member = &tally->census->members[i];
			DurableSubscription *subscription;

			if (member->last_end != 0 &&
				(subscription = durable_subscription_find(database, member->id)) != NULL)
				enter_member(subscription, member);
		}
		database->counted = tally->cursor;
		if (is_last)
			finish(database);
	}
	LWLockRelease(durable_lock(MyDatabaseId));
}

/* Counts some more, and returns false if there was nothing left to count. */
bool
count_step(DurableDatabase *database)
{
	MemoryContext context;
	MemoryContext caller;
	CountCursor start;
	bool is_counting;
	bool is_last;
	Tally tally;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	is_counting = database->is_counting;
	start = database->counted;
	LWLockRelease(durable_lock(MyDatabaseId));
	if (!is_counting)
		return false;

	test_step("durable-counting");
	context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify count", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	tally = (Tally){census_take_as_loaded(database), start, budget_for_step(), true,
					AllocSetContextCreate(context, "fastnotify log row", ALLOCSET_DEFAULT_SIZES)};

	/* Long values need a snapshot. */
	PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
	if (!start.is_in_lanes && count_rows(&tally, database->loaded_at))
		tally.cursor = (CountCursor){.is_in_lanes = true};
	is_last = tally.cursor.is_in_lanes &&
			  lanes_count(database->loaded_at, &tally.cursor, &tally.budget, &tally.lanes);
	PopActiveSnapshot();
	enter_tally(database, start, &tally, is_last);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return true;
}

/*
 * Finishes the count if a sender needs it to keep to the limit, before it adds so much to the
 * backlogs.  It does not if the logs are too small to hold a full backlog.  With large logs, we
 * would rather pass the limit by a little than stop all senders for as long as the count takes.
 */
void
count_before_sending(DurableDatabase *database, uint64 size)
{
	uint64 limit = SETTING_BYTES(max_durable_backlog);
	uint64 sent;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	sent = database->size - database->size_at_load + size;
	LWLockRelease(durable_lock(MyDatabaseId));
	if (database->size_at_load * MAX_BACKLOG_PER_BYTE + sent <= limit ||
		(database->size_at_load > SMALL_LOGS && sent <= limit / UNCHECKED_DIVISOR))
		return;
	while (count_step(database))
		CHECK_FOR_INTERRUPTS();
}
