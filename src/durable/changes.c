/*
 * changes.c
 *	  Creates, changes and drops durable subscriptions.
 *
 * A new channel hears from its statement on, before anyone knows whether it will commit.  So
 * each statement that adds channels draws a number for its change.  A sender that finds an
 * uncommitted channel addresses its row to the subscription on the condition that this change
 * commits, and readers stop before that row until the transaction has ended.  If it commits,
 * it has written a row with the number, which readers look for.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/builtins.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/shared.h"
#include "base/staged.h"
#include "base/test_step.h"
#include "durable/changes.h"
#include "durable/load.h"
#include "durable/log.h"
#include "durable/maintenance.h"
#include "durable/owners.h"
#include "durable/reading.h"
#include "durable/retention.h"
#include "durable/routes.h"
#include "store/inflight.h"

typedef enum DurableChangeKind
{
	CHANGE_CREATE,
	CHANGE_REDEFINE,
	CHANGE_ADD_CHANNELS,
	CHANGE_REMOVE_CHANNELS,
	CHANGE_DROP
} DurableChangeKind;

typedef struct DurableChange
{
	SubTransactionId subid;
	DurableChangeKind kind;
	DurableSubscription *subscription; /* with a reference; may be NULL */
	uint64 number;					   /* of one that adds channels */
	uint64 token;					   /* of one that redefines */
	Oid owner;						   /* likewise */
	uint64 gaps_sent;				   /* likewise, as its statement found it */
} DurableChange;

static List *changes;

static DurableChange *
begin_change(DurableChangeKind kind, const Definition *definition)
{
	DurableChange *change = staged_add(&changes, sizeof(DurableChange));

	change->kind = kind;
	if (definition != NULL)
		change->subscription = durable_subscription_retain(definition);
	return change;
}

/* Raises an error if the role may not have another subscription. */
static void
check_quota(const DurableDatabase *database, Oid owner)
{
	int own = 0;

	for (int i = 0; i < database->count; i++)
		own += database->subscriptions[i]->owner == owner;
	if (own >= fastnotify_settings.max_subscriptions_per_role ||
		role_has_its_share(own, durable_subscription_count(),
						   fastnotify_settings.max_subscriptions))
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("too many durable subscriptions"),
				 errhint("Drop some with fastnotify_unsubscribe(), or increase \"%s\".",
						 own >= fastnotify_settings.max_subscriptions_per_role
							 ? "fastnotify.max_subscriptions_per_role"
							 : "fastnotify.max_subscriptions")));
}

/* Returns the lowest bit that no subscription has.  Older rows with that bit are not ours. */
static int32
free_bit(const DurableDatabase *database)
{
	bool *used = palloc0(database->count + 1);
	int32 bit = 0;

	for (int i = 0; i < database->count; i++)
		if (database->subscriptions[i]->bit < database->count)
			used[database->subscriptions[i]->bit] = true;
	while (used[bit])
		bit++;
	return bit;
}

/* Creates a subscription without channels, for the current user. */
void
durable_create(const char *name, Definition *definition)
{
	DurableDatabase *database;
	DurableChange *change;

	durable_require_primary(name);
	table_close(stored_table_open(TABLE_SUBSCRIPTIONS, RowExclusiveLock), NoLock);
	database = durable_database();
	if (database->is_half_restored)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot create a durable subscription while others are being restored"),
				 errhint("Finish the restore, or drop and create the extension.")));
	durable_repair_headers(database);
	*definition = (Definition){durable_random(), durable_random(), .owner = GetUserId()};
	namestrcpy(&definition->name, name);
	change = begin_change(CHANGE_CREATE, NULL);

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	check_quota(database, definition->owner);
	definition->bit = free_bit(database);
	definition->start = database->next_position;
	change->subscription = durable_subscription_add(database, definition);
	ledger_retain(&change->subscription->ledger);
	LWLockRelease(durable_lock(MyDatabaseId));

	definition_insert(definition);
	owner_dependency_add(definition->owner);
}

/* Gives a subscription another token or owner.  It keeps its backlog. */
void
durable_redefine(Definition *definition, uint64 token, Oid owner)
{
	DurableChange *change = begin_change(CHANGE_REDEFINE, definition);

	change->token = token;
	change->owner = owner;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	change->gaps_sent = change->subscription->gaps_sent;
	LWLockRelease(durable_lock(MyDatabaseId));

	/* The age of the row that we replace may be the only record of a gap. */
	durable_repair_headers(durable_database());
	durable_record_gaps(durable_database(), definition->id);
	definition_delete(definition);
	owner_dependency_remove(definition->owner);
	definition->token = token;
	definition->owner = owner;
	definition_insert(definition);
	owner_dependency_add(owner);
}

/* Lists a subscription's channels and prefixes. */
List *
durable_channel_keys(const Definition *definition)
{
	List *keys = NIL;

	for (int is_prefix = 0; is_prefix <= 1; is_prefix++)
	{
		ListCell *cell;

		foreach(cell, channel_rows_list(definition->id, is_prefix))
			keys = lappend(keys,
						   channel_key_make(MyDatabaseId, cstring_span(lfirst(cell)), is_prefix));
	}
	return keys;
}

/* Returns how many of the channels it had.  They hear until the commit, and their backlog stays. */
int
durable_remove_channels(const Definition *definition, const List *keys)
{
	int count = 0;
	ListCell *cell;

	/* The table of subscriptions is always locked first. */
	stored_table_lock(TABLE_SUBSCRIPTIONS, AccessShareLock);
	foreach(cell, keys)
	{
		CHECK_FOR_INTERRUPTS();
		if (channel_row_delete(definition->id, lfirst(cell)) && count++ == 0)
			begin_change(CHANGE_REMOVE_CHANNELS, NULL);
	}
	if (count > 0)
		routes_invalidate();
	return count;
}

void
durable_drop(const Definition *definition)
{
	durable_remove_channels(definition, durable_channel_keys(definition));
	begin_change(CHANGE_DROP, definition);
	definition_delete(definition);
	owner_dependency_remove(definition->owner);
}

/* Begins a change that adds channels, and returns its number. */
static uint64
begin_adding(const Definition *definition)
{
	DurableChange *change = begin_change(CHANGE_ADD_CHANNELS, definition);
	DurableSubscription *subscription = change->subscription;
	DurableDatabase *database = durable_database();

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	change->number = database->next_position++;
	database->churn += NOTIFICATION_OVERHEAD;
	if (subscription->first_change == 0)
		subscription->first_change = change->number;
	subscription->changer_pid = MyProcPid;
	LWLockRelease(durable_lock(MyDatabaseId));
	return change->number;
}

/* Adds channels, and waits for the senders that may have missed them.  Returns how many are new. */
int
durable_add_channels(const Definition *definition, const List *keys)
{
	List *interests = NIL;
	uint64 number = 0;
	ListCell *cell;

	foreach(cell, keys)
	{
		CHECK_FOR_INTERRUPTS();
		if (channel_row_exists(definition->id, lfirst(cell)))
			continue;
		if (number == 0)
			number = begin_adding(definition);
		channel_row_insert(definition->id, lfirst(cell), number);
		interests = interests_add(interests, lfirst(cell), true);
	}
	if (interests == NIL)
		return 0;
	routes_invalidate();
	test_step("listen-registered");
	inflight_await(interests);
	test_step("listen-waited");
	return list_length(interests);
}

bool
durable_changes_exist(void)
{
	return changes != NIL;
}

/* Writes the rows that say that this transaction's changes have committed. */
void
durable_changes_record(void)
{
	DurableDatabase *database;
	Relation table = NULL;
	ListCell *cell;

	if (changes == NIL || (database = durable_database()) == NULL)
		return;
	foreach(cell, changes)
	{
		const DurableChange *change = lfirst(cell);

		if (change->number == 0)
			continue;
		if (table == NULL)
			table = log_open_for_writing(database);
		log_insert(table, &(LogRow){ROW_CHANGE, change->subscription->id, 0, change->number});
	}
	if (table != NULL)
		table_close(table, NoLock);
}

/* Acts on the outcome of a change, and returns whether that ends the subscription. */
static bool
settle_change(const DurableChange *change, bool committed)
{
	DurableSubscription *subscription = change->subscription;

	if (committed)
		subscription->database->may_be_restoring = false;
	if (change->kind == CHANGE_CREATE)
	{
		subscription->committed = committed;
		return !committed;
	}
	if (change->kind == CHANGE_REDEFINE && committed)
	{
		subscription->token = change->token;
		subscription->owner = change->owner;

		/* A gap that has come since the statement is the new token's too; see events.c. */
		if (subscription->gaps_sent != change->gaps_sent)
		{
			subscription->gap_token = change->token;
			subscription->database->needs_repair = true;
			maintenance_consider();
		}
	}
	if (change->kind == CHANGE_ADD_CHANNELS && change->number == subscription->first_change)
	{
		if (committed)
			durable_add_pending(subscription, subscription->tentative);
		subscription->tentative = (Amount){0};
		subscription->first_change = subscription->held_from = 0;
	}

	/* The end of a change of channels can move the horizon. */
	retention_note_sent(subscription, (Amount){0});
	return change->kind == CHANGE_DROP && committed;
}

static void
finish_change(const DurableChange *change, bool committed)
{
	DurableSubscription *subscription = change->subscription;
	bool ends;

	if (subscription == NULL)
		return;
	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	if ((ends = !subscription->ledger.closed && settle_change(change, committed)))
		durable_subscription_remove(subscription);
	LWLockRelease(subscription->ledger.lock);

	ledger_wake(&subscription->ledger);
	if (ends)
		ledger_release(&subscription->ledger);
	ledger_release(&subscription->ledger);
}

/* Acts on the end of a subtransaction, or of the transaction.  Cannot fail. */
void
durable_changes_settle(SubTransactionId subid, bool committed)
{
	int before = list_length(changes);
	DurableChange *change;

	if (committed)
	{
		ListCell *cell;

		foreach(cell, changes)
			finish_change(lfirst(cell), true);
		changes = NIL;
	}
	while ((change = staged_pop(&changes, subid)) != NULL)
		finish_change(change, false);
	if (list_length(changes) < before)
	{
		routes_invalidate();
		maintenance_consider();
	}
}
