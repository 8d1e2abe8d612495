/*
 * subscription_view.c
 *	  The rows of pg_stat_fastnotify_subscriptions.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_authid.h"
#include "storage/lmgr.h"
#include "utils/timestamp.h"

#include "base/channel_list.h"
#include "base/compat.h"
#include "base/settings.h"
#include "durable/changes.h"
#include "durable/count.h"
#include "durable/holds.h"
#include "durable/load.h"
#include "durable/maintenance.h"
#include "durable/reading.h"
#include "privilege/privilege.h"
#include "sql/execute_privilege.h"
#include "sql/view_rows.h"
#include "store/inbox.h"
#include "subscription/subscription.h"
#include "subscription/takers.h"

SQL_FUNCTION(fastnotify_stat_subscriptions);

typedef struct Row
{
	Oid dbid;
	Oid owner;
	NameData name;
	bool is_durable;
	uint64 id; /* of a durable one */
	bool has_keys;
	List *keys;
	Amount pending;
	uint64 size; /* what counts against the limit */
	uint64 taken;
	TimestampTz oldest;
	int32 blocked_by;
	uint64 delivered;
	TimestampTz last_delivery;
	TimestampTz last_used;
	List *takers;
	TimestampTz oldest_taken;
	int64 waiting;
	int64 dead;
	Options options;
	Amount retained;
	bool has_rows_in_log;
	bool has_rows_in_lanes;
	bool has_gap;
	bool may_drop; /* does the caller own the database of this durable one? */
} Row;

static void
column_keys(View *view, const Row *row, bool is_prefix)
{
	List *names = NIL;
	ListCell *cell;

	if (!row->has_keys)
	{
		column_if(view, false, 0);
		return;
	}
	foreach(cell, row->keys)
	{
		const ChannelKey *key = lfirst(cell);

		if (key->is_prefix == is_prefix)
			names = lappend(names, unconstify(char *, readable_name(key->name)));
	}
	column_text_array(view, names_sort_unique(names));
}

/* Tells whether the owner may not listen on a channel that the subscription names. */
static bool
lacks_privilege(const Row *row)
{
	ListCell *cell;

	foreach(cell, row->keys)
	{
		const ChannelKey *key = lfirst(cell);

		if (!key->is_prefix && !privilege_has(row->owner, channel_key_name(key), PRIVILEGE_LISTEN))
			return true;
	}
	return false;
}

/* Fills in what the ledger knows, and returns its summary.  The caller has its lock. */
static LedgerSummary
copy_from_ledger(Row *row, const Ledger *ledger)
{
	LedgerSummary summary = ledger_summary(ledger);

	row->takers = takers_list(ledger, &row->oldest_taken, &row->taken);
	row->taken += summary.taken;
	row->waiting = summary.waiting;
	row->dead = summary.dead;
	return summary;
}

/* Adds a row.  Until the extension is updated, the columns that it lacks are dropped. */
static void
put_row(View *view, const Row *row)
{
	uint64 limit = row->is_durable ? SETTING_BYTES(max_durable_backlog)
								   : SETTING_BYTES(max_subscription_backlog);
	Interval retain = {.day = row->options.retain / USECS_PER_DAY,
					   .time = row->options.retain % USECS_PER_DAY};
	bool knows_rules = row->has_keys && row->dbid == MyDatabaseId;

	columns_database(view, row->dbid);
	columns_role(view, row->owner);
	if (view_may_see(view, row->owner) || row->may_drop)
	{
		column_text(view, readable_name(NameStr(row->name)));
		column_keys(view, row, false);
		column(view, Int64GetDatum(row->pending.count));
		column(view, Int64GetDatum(row->pending.bytes));
		column_interval(view, row->pending.count > 0 && row->oldest != DT_NOEND,
						Max(GetCurrentTimestamp() - row->oldest, 0));
		column_if(view, row->blocked_by != 0, Int32GetDatum(row->blocked_by));
		column(view, Int64GetDatum(row->delivered));
		column_time(view, row->last_delivery);
		column_time(view, row->last_used);
		column_keys(view, row, true);
		column(view, BoolGetDatum(row->is_durable));
		column(view, Int64GetDatum(row->taken));
		column(view, Int64GetDatum(limit));
		column(view, Float8GetDatum((double) row->size / limit));
		column(view, BoolGetDatum(row->has_gap));
		column_int_array(view, row->takers);
		column_interval(view, row->takers != NIL,
						Max(GetCurrentTimestamp() - row->oldest_taken, 0));
		column(view, Int64GetDatum(Max(row->waiting, 0)));
		column(view, Int64GetDatum(Max(row->dead, 0)));
		column_if(view, knows_rules, BoolGetDatum(knows_rules && lacks_privilege(row)));
		column_if(view, row->is_durable, BoolGetDatum(row->options.is_ordered));
		column_interval(view, row->is_durable, row->options.retries.delay);
		column_if(view, row->is_durable, Int32GetDatum(row->options.retries.max_attempts));
		column_if(view, row->is_durable, IntervalPGetDatum(&retain));
		column_if(view, row->is_durable, BoolGetDatum(row->options.is_history_only));
		column(view, Int64GetDatum(row->retained.count));
		column(view, Int64GetDatum(row->retained.bytes));
	}
	view_end_row(view);
}

static void
put_inbox_row(View *view, int inbox)
{
	Row row = {.has_keys = true};
	SubscriptionRef ref;
	InboxLedger *ledger;
	LedgerSummary summary;
	InboxStatus status;

	if (!subscription_info(inbox, &ref, &row.last_used) ||
		(ledger = subscription_retain_ledger(ref.inbox)) == NULL)
		return;
	LWLockAcquire(ledger->ledger.lock, LW_SHARED);
	summary = copy_from_ledger(&row, &ledger->ledger);
	LWLockRelease(ledger->ledger.lock);
	ledger_release(&ledger->ledger);

	row.keys = channel_set_keys(subscription_channels(inbox), false);
	row.size = inbox_size(inbox);
	status = inbox_details(inbox);
	if (!status.open || status.generation != ref.inbox.generation)
		return;
	row.dbid = ref.dbid;
	row.owner = ref.owner;
	row.name = ref.name;
	row.pending = (Amount){status.pending, status.pending_bytes};
	amount_subtract(&row.pending, summary.done);
	row.oldest = status.oldest;
	row.blocked_by = status.blocked_by;
	row.delivered = status.delivered + summary.done.count;
	row.last_delivery = status.last_delivery;
	put_row(view, &row);
}

static void
copy_durable_row(const DurableSubscription *subscription, void *rows)
{
	Row *row;

	if (!subscription->committed)
		return;
	row = palloc(sizeof(Row));
	*row = (Row){subscription->database->dbid,
				 subscription->owner,
				 subscription->name,
				 .is_durable = true,
				 .id = subscription->id,
				 .pending = subscription->pending,
				 .options = durable_committed_options(subscription),
				 .retained = subscription->history.retained,
				 .has_rows_in_log = subscription->pending.count > 0,
				 .has_rows_in_lanes = lanes_amount(subscription->lanes).count > 0,
				 .oldest = subscription->pending.count > 0 ? subscription->oldest : DT_NOEND,
				 .delivered = subscription->delivered,
				 .last_delivery = subscription->last_delivery,
				 .last_used = pg_atomic_read_u64(
					 &unconstify(DurableSubscription *, subscription)->last_used),
				 .has_gap = subscription->gap_token == subscription->token};
	(void) copy_from_ledger(row, &subscription->ledger);
	amount_add(&row->pending, lanes_amount(subscription->lanes));
	row->size = backlog_size(row->pending);
	if (row->has_rows_in_lanes)
	{
		row->oldest = Min(row->oldest, subscription->lanes->totals.oldest);
		row->waiting += subscription->lanes->totals.waiting;
		row->dead += subscription->lanes->totals.dead;
		holds_count_rollbacks(subscription->lanes, &row->waiting, &row->dead);
	}
	durable_horizon(subscription, &row->blocked_by);
	*(List **) rows = lappend(*(List **) rows, row);
}

/* Adds what only the tables of this database can tell. */
static void
complete_durable_row(Row *row)
{
	Definition definition;

	if (row->dbid != MyDatabaseId || !definition_find(NameStr(row->name), &definition) ||
		definition.id != row->id)
		return;
	row->may_drop = has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER);
	row->has_keys = true;
	row->keys = durable_channel_keys(&definition);
	if (row->has_rows_in_log)
		durable_find_oldest(row->id, &row->oldest);
	if (row->has_rows_in_lanes)
	{
		TimestampTz in_lanes = lanes_find_oldest(row->id);

		row->oldest = row->has_rows_in_log ? Min(row->oldest, in_lanes) : in_lanes;
	}
}

/*
 * Locks this database's table of subscriptions, and returns its OID, once their backlogs have been
 * counted.  A restore locks that table for long.  We neither wait for it, nor make it wait for more
 * than one step, and return an invalid OID instead.
 */
static Oid
lock_when_counted(void)
{
	Oid relid;

	while (!RecoveryInProgress() && OidIsValid(relid = stored_table_oid(TABLE_SUBSCRIPTIONS)) &&
		   ConditionalLockRelationOid(relid, AccessShareLock))
	{
		DurableDatabase *database;
		bool has_counted;

		if (stored_table_is_empty(TABLE_SUBSCRIPTIONS) || (database = durable_database()) == NULL)
			return relid;
		maintenance_consider();
		has_counted = count_step(database);
		durable_database_unlock();
		if (!has_counted)
			return relid;
		UnlockRelationOid(relid, AccessShareLock);
		CHECK_FOR_INTERRUPTS();
	}
	return InvalidOid;
}

static void
put_durable_rows(View *view)
{
	MemoryContext row_context = MemoryContextSwitchTo(view->caller);
	Oid locked = lock_when_counted();
	List *rows = NIL;
	ListCell *cell;

	durable_visit_all(copy_durable_row, &rows);
	MemoryContextSwitchTo(row_context);
	foreach(cell, rows)
	{
		if (OidIsValid(locked))
			complete_durable_row(lfirst(cell));
		put_row(view, lfirst(cell));
	}
	if (OidIsValid(locked))
		UnlockRelationOid(locked, AccessShareLock);
}

Datum
fastnotify_stat_subscriptions(PG_FUNCTION_ARGS)
{
	View view;

	/* This also serves as the functions that have more columns. */
	require_execute(fcinfo, "fastnotify_stat_subscriptions", NULL, 0);
	view_begin(&view, fcinfo);
	subscriptions_expire_abandoned();
	for (int slot = 0; slot < fastnotify_settings.max_subscriptions; slot++)
		put_inbox_row(&view, consumer_inbox(&subscription_consumer, slot));
	put_durable_rows(&view);
	return view_end(&view);
}
