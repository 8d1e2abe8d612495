/*
 * new_tables.c
 *	  Durable subscriptions that are made in the transaction that creates their tables.
 *
 * A subscription hears from its statement on.  But until CREATE EXTENSION, or the update from 1.0,
 * has committed, other senders cannot see the tables, and so can store nothing.  Making them wait
 * would stop the application for the whole migration.  So they go on, and a subscription that may
 * have missed one of them begins with a gap.  A built-in pg_notify() does not tell us its channel,
 * so any notification in the database counts.
 *
 * A sender that finds no tables holds a lock while it commits.  Once its effects are visible, it
 * counts itself in the subscriptions that are in shared memory.  Their creator takes a conflicting
 * lock just before its own commit, and then reads the counts.  So a sender was visible before the
 * subscription's statement, or is counted, or waits for the creator's commit and finds the tables.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"

#include "durable/changes.h"
#include "durable/events.h"
#include "durable/load.h"
#include "durable/new_tables.h"
#include "durable/routes.h"
#include "send/outbox.h"

/* Is the current transaction committing notifications, with no tables for them? */
static bool sends_unstored;

/* Takes the lock described above, and processes invalidations.  No real object has its OID. */
static void
lock_creation(LOCKMODE mode)
{
	LockDatabaseObject(RelationRelationId, InvalidOid, 0, mode);
}

void
new_tables_before_sending(void)
{
	if (RecoveryInProgress() || likely(routes_have_table()))
		return;
	lock_creation(RowExclusiveLock);
	sends_unstored = !OidIsValid(stored_table_find(TABLE_CHANNELS));
	if (!sends_unstored)
		routes_invalidate();
}

static bool
has_created_tables(void)
{
	Relation table = stored_table_try_open(TABLE_SUBSCRIPTIONS, AccessShareLock);
	bool is_new = table != NULL && table->rd_createSubid != InvalidSubTransactionId;

	if (table != NULL)
		table_close(table, NoLock);
	return is_new;
}

/* All of the database's subscriptions are this transaction's. */
static void
begin_with_gaps(void)
{
	const DurableDatabase *database = durable_database();
	bool has_missed = false;

	lock_creation(ShareLock);
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	for (int i = 0; i < database->count; i++)
	{
		if (database->subscriptions[i]->gaps_sent == 0)
			continue;
		events_note_gap(database->subscriptions[i]);
		has_missed = true;
	}
	LWLockRelease(durable_lock(MyDatabaseId));

	if (has_missed)
		ereport(WARNING,
				(errmsg("durable subscriptions of this transaction begin with a gap"),
				 errdetail("Other transactions have sent notifications before they could see the "
						   "tables of extension \"%s\".",
						   "fastnotify"),
				 errhint("Subscribe again, and then catch up from your tables.")));
}

/*
 * The update from 1.1 locks the tables, and its transaction may go on to subscribe, which waits for
 * senders that have announced themselves.  So those must wait for the update before they announce.
 */
static void
wait_for_update(void)
{
	if (unlikely(extension_is_1_1()))
		(void) stored_table_lock(TABLE_SUBSCRIPTIONS, AccessShareLock);
}

static void
pre_commit(void)
{
	Mailing mailing;

	if (unlikely(durable_changes_exist()) && has_created_tables())
		begin_with_gaps();
	else if (!outbox_get(&mailing) || RecoveryInProgress())
		return;
	else if (routes_refresh())
		wait_for_update();
	else
		new_tables_before_sending();
}

static void
at_end(bool committed)
{
	const DurableDatabase *database;
	bool was_missed = sends_unstored && committed;

	sends_unstored = false;
	if (likely(!was_missed) || durable_subscription_count() == 0)
		return;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	database = durable_database_find(MyDatabaseId);
	for (int i = 0; database != NULL && i < database->count; i++)
		database->subscriptions[i]->gaps_sent++;
	LWLockRelease(durable_lock(MyDatabaseId));
}

const Participant new_tables_participant = {.pre_commit = pre_commit, .at_end = at_end};
