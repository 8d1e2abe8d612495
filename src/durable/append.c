/*
 * append.c
 *	  Writes a committing transaction's notifications to the log.
 *
 * The sender draws its positions under one lock, just before it commits, so they follow
 * those of any transaction whose effects it has seen.  Senders may then commit in any order:
 * a reader stops at the first Draft that is addressed to its subscription.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/settings.h"
#include "base/test_step.h"
#include "durable/append.h"
#include "durable/count.h"
#include "durable/events.h"
#include "durable/load.h"
#include "durable/log.h"
#include "durable/reserve.h"
#include "durable/retention.h"
#include "durable/routes.h"
#include "durable/summaries.h"
#include "durable/withheld.h"

/* A row's messages take this much at most, unless it has just one.  Such a row is not toasted. */
#define MAX_ROW_MESSAGES_SIZE 1880

#define WARNING_INTERVAL_MS 5000

/* Messages that follow each other in the log, and go to the same subscriptions. */
typedef struct Sequence
{
	const Matches *matches;
	int first; /* an index of "messages" */
	Amount amount;
} Sequence;

typedef struct Recipient
{
	uint64 id;
	DurableSubscription *subscription; /* with a reference; NULL if it has been dropped */
	Amount certain;
	Amount tentative;	  /* what it gets only if a change commits */
	uint64 oldest_change; /* of those, or zero */
	uint64 own_rows;	  /* those of the log that name only it */
	char status;
} Recipient;

#define SH_PREFIX recipients
#define SH_ELEMENT_TYPE Recipient
#define SH_KEY_TYPE uint64
#define SH_KEY id
#define SH_HASH_KEY(tb, key) ((uint32) ((key) >> 1))
#define SH_EQUAL(tb, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

#define foreach_recipient(recipient)                                                               \
	for (Recipient *recipient = sending.recipients->data;                                          \
		 recipient < sending.recipients->data + sending.recipients->size; recipient++)             \
		if (recipient->status == recipients_SH_IN_USE && recipient->subscription != NULL)

/* What the current transaction is sending. */
static struct
{
	List *messages;
	List *sequences;
	bool has_left_out; /* has the mailing any other messages? */
	recipients_hash *recipients;
	Draft *draft;
	uint64 shared_rows;
} sending;

static bool
same_matches(const Matches *a, const Matches *b)
{
	return a == b ||
		   (a->count == b->count && memcmp(a->items, b->items, a->count * sizeof(Match)) == 0);
}

/* Picks out the messages that some durable subscription wants.  Returns whether there are any. */
static bool
route_messages(const Mailing *mailing)
{
	const Message *previous = NULL;
	const Matches *matches = NULL;
	Sequence *sequence = NULL;

	sending.messages = sending.sequences = NIL;
	sending.has_left_out = false;
	sending.shared_rows = 0;
	if (!routes_refresh())
		return false;
	foreach_message(message, mailing)
	{
		if (previous == NULL || !spans_equal(message_channel(previous), message_channel(message)) ||
			!same_audience(previous, message))
		{
			matches = withhold_from_matches(routes_find(message_channel(message)),
											message_channel(message));
			if (message->kind != MESSAGE_PLAIN)
				matches = events_judge(matches, message);
		}
		previous = message;
		if (matches->count == 0)
		{
			sending.has_left_out = true;
			continue;
		}
		if (sequence == NULL || !same_matches(sequence->matches, matches))
		{
			sequence = palloc(sizeof(Sequence));
			*sequence = (Sequence){matches, list_length(sending.messages)};
			sending.sequences = lappend(sending.sequences, sequence);
		}
		amount_add(&sequence->amount,
				   (Amount){1, message->channel_length + message_payload(message).length});
		sending.messages = lappend(sending.messages, message);
	}
	return sequence != NULL;
}

/* Adds up what each subscription gets. */
static void
count_recipients(void)
{
	ListCell *cell;

	sending.recipients = recipients_create(CurrentMemoryContext, 2, NULL);
	foreach(cell, sending.sequences)
	{
		const Sequence *sequence = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < sequence->matches->count; i++)
		{
			const Match *match = &sequence->matches->items[i];
			bool found;
			Recipient *recipient = recipients_insert(sending.recipients, match->id, &found);

			if (!found)
				*recipient = (Recipient){match->id, .status = recipient->status};
			if (i > 0 && match[-1].id == match->id)
				continue;
			amount_add(match->change == 0 ? &recipient->certain : &recipient->tentative,
					   sequence->amount);
			if (match->change != 0 &&
				(recipient->oldest_change == 0 || match->change < recipient->oldest_change))
				recipient->oldest_change = match->change;
		}
	}
}

/* Finds the recipients' subscriptions.  Returns false if a change has ended since routing. */
static bool
find_subscriptions(const DurableDatabase *database)
{
	recipients_iterator iterator;
	Recipient *recipient;

	recipients_start_iterate(sending.recipients, &iterator);
	while ((recipient = recipients_iterate(sending.recipients, &iterator)) != NULL)
	{
		DurableSubscription *subscription = durable_subscription_find(database, recipient->id);

		if (subscription != NULL && recipient->oldest_change != 0 &&
			(subscription->first_change == 0 ||
			 subscription->first_change > recipient->oldest_change))
			return false;
		recipient->subscription = subscription;
	}
	return true;
}

/*
 * Raises an error if a recipient has no room.  Returns a copy of the name of one that is due
 * a warning, or an empty one.
 */
static NameData
check_backlogs(TimestampTz now)
{
	uint64 limit = SETTING_BYTES(max_durable_backlog);
	NameData half_full = {{0}};

	foreach_recipient(recipient)
	{
		DurableSubscription *subscription = recipient->subscription;
		uint64 size = backlog_size(subscription->pending) + backlog_size(subscription->tentative) +
					  backlog_size(lanes_amount(subscription->lanes)) +
					  backlog_size(recipient->certain) + backlog_size(recipient->tentative);

		if (subscription->history.is_only)
			continue;
		if (size > limit)
		{
			counter_add(COUNTER_REFUSALS, 1);
			ereport(ERROR,
					(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					 errmsg("backlog of durable subscription \"%s\" is full",
							NameStr(subscription->name)),
					 errhint("Read it, drop it with fastnotify_unsubscribe(), or increase \"%s\".",
							 "fastnotify.max_durable_backlog")));
		}
		if (size > limit / 2 && NameStr(half_full)[0] == '\0' &&
			TimestampDifferenceExceeds(subscription->last_warning, now, WARNING_INTERVAL_MS))
		{
			subscription->last_warning = now;
			half_full = subscription->name;
		}
	}
	return half_full;
}

/* Returns about how much the log grows.  No backlog grows by more. */
static uint64
size_in_log(void)
{
	uint64 size = 0;
	ListCell *cell;

	foreach(cell, sending.sequences)
		size += backlog_size(((Sequence *) lfirst(cell))->amount) + NOTIFICATION_OVERHEAD;
	return size;
}

/* Draws the positions, and enters them into the recipients' backlogs.  Cannot fail. */
static void
draw_positions(DurableDatabase *database, TimestampTz now, FullTransactionId xid)
{
	Draft *draft = sending.draft = draft_begin(database, list_length(sending.messages));
	uint64 size = size_in_log();

	draft_mark(database, draft, xid);
	foreach_recipient(recipient)
	{
		DurableSubscription *subscription = recipient->subscription;
		Ledger *ledger = &subscription->ledger;

		ledger_retain(ledger);
		draft_add_recipient(draft, subscription->bit);

		/* Its reader need not look through what others have been sent since its last. */
		if (ledger->floor >= subscription->last_end)
			ledger_skip(ledger, ledger->floor, draft->position, (Amount){0});
		subscription->last_end = database->next_position;
		if (subscription->pending.count == 0)
			subscription->oldest = now;
		durable_add_pending(subscription, recipient->certain);
		amount_add(&subscription->tentative, recipient->tentative);
		if (recipient->oldest_change != 0 && subscription->held_from == 0)
			subscription->held_from = draft->position;
	}
	database->size += size;
	database->churn += size;
}

/* Fills in the columns that say whom a row is for. */
static void
address_row(LogRow *row, const Matches *matches)
{
	StringInfoData bits;
	Datum *conditions;
	int nconditions = 0;

	if (matches->count == 1 && matches->items[0].change == 0)
	{
		row->subscription = matches->items[0].id;
		return;
	}
	initStringInfo(&bits);
	conditions = palloc(2 * matches->count * sizeof(Datum));
	for (const Match *match = matches->items; match < matches->items + matches->count; match++)
	{
		const DurableSubscription *subscription =
			recipients_lookup(sending.recipients, match->id)->subscription;

		if (subscription != NULL && match->change != 0)
		{
			conditions[nconditions++] = Int64GetDatum(match->id);
			conditions[nconditions++] = Int64GetDatum(match->change);
		}
		else if (subscription != NULL)
		{
			while (bits.len <= subscription->bit / 8)
				appendStringInfoChar(&bits, 0);
			bits.data[subscription->bit / 8] |= 1 << (subscription->bit % 8);
		}
	}
	row->subscription = SEVERAL_SUBSCRIPTIONS;
	row->recipients = PointerGetDatum(cstring_to_text_with_len(bits.data, bits.len));
	if (nconditions > 0)
		row->conditions = PointerGetDatum(construct_array(
			conditions, nconditions, INT8OID, sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}

static void
write_sequence(Relation table, const Sequence *sequence, LogRow row)
{
	const Message *messages[MAX_ROW_MESSAGES_SIZE / (2 * VARHDRSZ)];
	int end = sequence->first + sequence->amount.count;
	uint64 *rows = &sending.shared_rows;

	address_row(&row, sequence->matches);
	if (row.subscription != SEVERAL_SUBSCRIPTIONS)
		rows = &recipients_lookup(sending.recipients, row.subscription)->own_rows;
	for (int next = sequence->first; next < end; ++*rows)
	{
		Size size = 0;
		int count = 0;

		CHECK_FOR_INTERRUPTS();
		row.since = sending.draft->position + next;
		for (; next < end; next++)
		{
			const Message *message = list_nth(sending.messages, next);

			if (count > 0 && size + log_message_size(message) > MAX_ROW_MESSAGES_SIZE)
				break;
			size += log_message_size(message);
			messages[count++] = message;
		}
		row.upto = row.since + count;
		row.messages = log_make_messages(messages, count, size);
		log_insert(table, &row);
		pfree(DatumGetPointer(row.messages));
	}
}

static void
write_sequences(const DurableDatabase *database, const LogRow *common)
{
	Relation table = log_open_for_writing(database);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify log row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	ListCell *cell;

	foreach(cell, sending.sequences)
	{
		write_sequence(table, lfirst(cell), *common);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	table_close(table, NoLock);
}

/*
 * Writes what durable subscriptions want of a mailing, and returns whether they want any.  The
 * sender has announced itself.
 */
bool
append_mailing(const Mailing *mailing)
{
	LWLock *lock = durable_lock(MyDatabaseId);
	DurableDatabase *database;
	FullTransactionId xid;
	NameData half_full;
	TimestampTz now;

	for (;;)
	{
		if (!route_messages(mailing) || (database = durable_database()) == NULL ||
			database->is_half_restored)
			return false;
		if (unlikely(database->is_counting))
			count_before_sending(database, size_in_log());
		if (unlikely(database->lacks_space))
			reserve_require(database);
		count_recipients();
		test_step("durable-routed");
		xid = GetTopFullTransactionId();
		now = GetCurrentTimestamp();
		LWLockAcquire(lock, LW_EXCLUSIVE);
		if (find_subscriptions(database))
			break;
		LWLockRelease(lock);
		CHECK_FOR_INTERRUPTS();
	}
	half_full = check_backlogs(now);
	draw_positions(database, now, xid);
	LWLockRelease(lock);

	if (NameStr(half_full)[0] != '\0')
		durable_warn_half_full(NameStr(half_full));
	write_sequences(database, &(LogRow){ROW_MESSAGES, .sent_at = now, .sender_xid = xid,
										.sender_pid = mailing->pid});
	foreach_recipient(recipient)
	{
		if (unlikely(recipient->subscription->history.retain > 0))
			summaries_keep_up(database, recipient->subscription);
	}
	test_step("durable-written");
	return true;
}

/* Tells whether a channel of the mailing that has just been written has a durable subscription. */
bool
append_has_wanted(Span channel)
{
	return !sending.has_left_out || routes_find(channel)->count > 0;
}

/* Lets readers go on past this transaction's positions.  Cannot fail. */
void
append_finish(bool committed)
{
	DurableDatabase *database;

	if (sending.draft == NULL)
		return;
	if (committed)
		test_step("durable-committed");

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	draft_end(sending.draft);
	if (sending.shared_rows > 0 && (database = durable_database_find(MyDatabaseId)) != NULL)
		database->shared_rows += sending.shared_rows;
	foreach_recipient(recipient)
	{
		DurableSubscription *subscription = recipient->subscription;

		if (subscription->ledger.closed)
			continue;
		if (!committed)
			durable_subtract_pending(subscription, recipient->certain);
		if (likely(subscription->history.retain == 0))
			continue;
		if (committed)
			summaries_note_sent(subscription, recipient->certain, recipient->own_rows);
		retention_note_sent(subscription, committed ? recipient->certain : (Amount){0});
	}
	LWLockRelease(durable_lock(MyDatabaseId));

	foreach_recipient(recipient)
	{
		ledger_wake(&recipient->subscription->ledger);
		ledger_release(&recipient->subscription->ledger);
	}
	sending.draft = NULL;
}
