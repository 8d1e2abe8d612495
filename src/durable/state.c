/*
 * state.c
 *	  What shared memory knows of durable subscriptions.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "base/compat.h"
#include "base/shared.h"
#include "durable/state.h"

/* What belongs to one ledger lock. */
typedef struct Partition
{
	dlist_head databases;
	dlist_head drafts; /* those of each database are in the order of their positions */
} Partition;

typedef struct DurableShared
{
	pg_atomic_uint32 subscriptions;
	pg_atomic_uint32 open_requests; /* how many databases have one */
	Partition partitions[NUM_LEDGER_LOCKS];
	Draft drafts[FLEXIBLE_ARRAY_MEMBER]; /* by backend number */
} DurableShared;

static DurableShared *shared;

static void
set_up_shmem(bool is_new)
{
	shared = shared_struct("fastnotify durable subscriptions",
						   offsetof(DurableShared, drafts) + MaxBackends * sizeof(Draft));
	if (!is_new)
		return;
	pg_atomic_init_u32(&shared->subscriptions, 0);
	pg_atomic_init_u32(&shared->open_requests, 0);
	for (int i = 0; i < NUM_LEDGER_LOCKS; i++)
	{
		dlist_init(&shared->partitions[i].databases);
		dlist_init(&shared->partitions[i].drafts);
	}
}

const Module durable_state_module = {.set_up_shmem = set_up_shmem};

LWLock *
durable_lock(Oid dbid)
{
	return ledger_lock(dbid);
}

static Partition *
partition_of(Oid dbid)
{
	Assert(LWLockHeldByMe(durable_lock(dbid)));
	return &shared->partitions[dbid % NUM_LEDGER_LOCKS];
}

/* Returns how many durable subscriptions all loaded databases have. */
int
durable_subscription_count(void)
{
	return pg_atomic_read_u32(&shared->subscriptions);
}

/* Tells, without a lock, whether any database has an open request; see maintenance.c. */
bool
durable_has_open_requests(void)
{
	return pg_atomic_read_u32(&shared->open_requests) > 0;
}

void
durable_set_open_request(DurableDatabase *database, bool is_open)
{
	if (database->has_open_request != is_open)
		pg_atomic_fetch_add_u32(&shared->open_requests, is_open ? 1 : -1);
	database->has_open_request = is_open;
}

/* Makes an empty state for this database, which nobody finds until it is published. */
DurableDatabase *
durable_database_create(Oid table)
{
	DurableDatabase *database = ledger_memory_alloc(sizeof(DurableDatabase));

	database->dbid = MyDatabaseId;
	database->table = table;
	return database;
}

void
durable_database_publish(DurableDatabase *database)
{
	Assert(durable_database_find(database->dbid) == NULL);
	dlist_push_head(&partition_of(database->dbid)->databases, &database->link);
}

DurableDatabase *
durable_database_find(Oid dbid)
{
	dlist_iter iter;

	dlist_foreach(iter, &partition_of(dbid)->databases)
	{
		DurableDatabase *database = dlist_container(DurableDatabase, link, iter.cur);

		if (database->dbid == dbid)
			return database;
	}
	return NULL;
}

/* Frees a state that is not published, and closes its subscriptions.  Cannot fail. */
void
durable_database_free(DurableDatabase *database)
{
	while (database->count > 0)
	{
		DurableSubscription *subscription = database->subscriptions[database->count - 1];

		LWLockAcquire(durable_lock(database->dbid), LW_EXCLUSIVE);
		durable_subscription_remove(subscription);
		LWLockRelease(durable_lock(database->dbid));
		ledger_wake(&subscription->ledger);
		ledger_release(&subscription->ledger);
	}
	durable_set_open_request(database, false);
	ledger_memory_free(database->subscriptions, database->capacity * sizeof(void *));
	ledger_memory_free(database, sizeof(DurableDatabase));
}

/* Frees a database's state, if it is loaded.  Cannot fail. */
void
durable_database_forget(Oid dbid)
{
	DurableDatabase *database;

	LWLockAcquire(durable_lock(dbid), LW_EXCLUSIVE);
	if ((database = durable_database_find(dbid)) != NULL)
		dlist_delete(&database->link);
	LWLockRelease(durable_lock(dbid));
	if (database != NULL)
		durable_database_free(database);
}

/* Visits the subscriptions of all loaded databases, with the lock held. */
void
durable_visit_all(void (*visit)(const DurableSubscription *, void *), void *arg)
{
	for (int partition = 0; partition < NUM_LEDGER_LOCKS; partition++)
	{
		dlist_iter iter;

		LWLockAcquire(ledger_lock(partition), LW_SHARED);
		dlist_foreach(iter, &shared->partitions[partition].databases)
		{
			const DurableDatabase *database = dlist_container(DurableDatabase, link, iter.cur);

			for (int i = 0; i < database->count; i++)
				visit(database->subscriptions[i], arg);
		}
		LWLockRelease(ledger_lock(partition));
	}
}

/* Returns a loaded database that passes a test, or an invalid OID.  The test has the lock. */
Oid
durable_database_search(bool (*test)(const DurableDatabase *))
{
	Oid found = InvalidOid;

	for (int partition = 0; partition < NUM_LEDGER_LOCKS && !OidIsValid(found); partition++)
	{
		dlist_iter iter;

		LWLockAcquire(ledger_lock(partition), LW_SHARED);
		dlist_foreach(iter, &shared->partitions[partition].databases)
		{
			const DurableDatabase *database = dlist_container(DurableDatabase, link, iter.cur);

			if (test(database))
				found = database->dbid;
		}
		LWLockRelease(ledger_lock(partition));
	}
	return found;
}

/* Returns the index of the first subscription whose id is not below this one. */
static int
index_of(const DurableDatabase *database, uint64 id)
{
	int low = 0;
	int high = database->count;

	Assert(LWLockHeldByMe(durable_lock(database->dbid)));
	while (low < high)
	{
		int middle = (low + high) / 2;

		if (database->subscriptions[middle]->id < id)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

DurableSubscription *
durable_subscription_find(const DurableDatabase *database, uint64 id)
{
	int index = index_of(database, id);

	return index < database->count && database->subscriptions[index]->id == id
			   ? database->subscriptions[index]
			   : NULL;
}

/* Finds a subscription by its "progress", which is its id plus the number of its seeks. */
DurableSubscription *
durable_subscription_by_progress(const DurableDatabase *database, uint64 progress)
{
	int index = index_of(database, progress + 1) - 1;

	return index >= 0 && database->subscriptions[index]->progress == progress
			   ? database->subscriptions[index]
			   : NULL;
}

static void
reserve_subscription(DurableDatabase *database)
{
	int capacity = Max(2 * database->capacity, 4);
	DurableSubscription **subscriptions;

	if (database->count < database->capacity)
		return;
	subscriptions = ledger_memory_alloc(capacity * sizeof(void *));
	if (database->count > 0)
		memcpy(subscriptions, database->subscriptions, database->count * sizeof(void *));
	ledger_memory_free(database->subscriptions, database->capacity * sizeof(void *));
	database->subscriptions = subscriptions;
	database->capacity = capacity;
}

/* Returns a subscription's owner, or InvalidOid if it has been dropped. */
Oid
durable_owner_of(const DurableDatabase *database, uint64 id)
{
	const DurableSubscription *subscription;
	Oid owner;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	subscription = durable_subscription_find(database, id);
	owner = subscription != NULL ? subscription->owner : InvalidOid;
	LWLockRelease(durable_lock(MyDatabaseId));
	return owner;
}

/* Adds an empty subscription.  Its one reference is the database's. */
DurableSubscription *
durable_subscription_add(DurableDatabase *database, const Definition *definition)
{
	int index = index_of(database, definition->id);
	DurableSubscription *subscription;

	reserve_subscription(database);
	subscription = (DurableSubscription *) ledger_create(
		sizeof(DurableSubscription), durable_lock(database->dbid), definition->start);
	subscription->database = database;
	subscription->id = subscription->progress = definition->id;
	subscription->bit = definition->bit;
	subscription->owner = definition->owner;
	subscription->name = definition->name;
	subscription->token = definition->token;
	subscription->loaded_at = database->loaded_at;
	subscription->history.start = definition->start;
	subscription->history.gone_until = subscription->history.acknowledged_at = DT_NOBEGIN;
	durable_set_options(subscription, DEFAULT_OPTIONS);
	pg_atomic_init_u64(&subscription->last_used, 0);

	memmove(&database->subscriptions[index + 1], &database->subscriptions[index],
			(database->count++ - index) * sizeof(void *));
	database->subscriptions[index] = subscription;
	pg_atomic_add_fetch_u32(&shared->subscriptions, 1);
	return subscription;
}

/* Gives a subscription its summary of lanes.  Unless they are new, nothing is known of them yet. */
void
durable_subscription_add_lanes(DurableSubscription *subscription, bool are_new)
{
	LaneSummary *summary = ledger_memory_alloc(sizeof(LaneSummary));

	summary->is_counted = are_new;
	for (LaneList list = 0; list < NUM_LISTS; list++)
		summary->hints[list].from = are_new ? PG_INT64_MAX : PG_INT64_MIN + 1;
	dlist_init(&summary->rollbacks);
	subscription->lanes = summary;
}

Options
durable_committed_options(const DurableSubscription *subscription)
{
	return (Options){subscription->is_ordered, subscription->ledger.retries,
					 subscription->history.retain, subscription->history.is_only};
}

void
durable_set_options(DurableSubscription *subscription, Options options)
{
	subscription->is_ordered = options.is_ordered;
	subscription->ledger.retries = options.retries;
	if (!options.is_ordered)
		subscription->set_aside_upto = 0;
	subscription->history.retain = options.retain;
	subscription->history.is_only = options.is_history_only;
}

/* Closes a subscription.  The caller wakes its readers, and drops the database's reference. */
void
durable_subscription_remove(DurableSubscription *subscription)
{
	DurableDatabase *database = subscription->database;
	int index = index_of(database, subscription->id);

	/* Restored rows may repeat an id. */
	while (database->subscriptions[index] != subscription)
		index++;
	durable_subtract_pending(subscription, subscription->pending);
	memmove(&database->subscriptions[index], &database->subscriptions[index + 1],
			(--database->count - index) * sizeof(void *));
	if (subscription->at_load != NULL)
		ledger_copy_free(subscription->at_load);
	subscription->at_load = NULL;
	durable_subtract_retained(subscription, subscription->history.retained);
	durable_clear_lanes(subscription);
	ledger_memory_free(subscription->lanes, sizeof(LaneSummary));
	subscription->lanes = NULL;
	subscription->ledger.closed = true;
	subscription->database = NULL;
	pg_atomic_sub_fetch_u32(&shared->subscriptions, 1);
}

/*
 * Returns the position before which a subscription will get nothing more.  Sets "blocked_by"
 * to the process that keeps it from being further on, or zero.
 */
uint64
durable_horizon(const DurableSubscription *subscription, int32 *blocked_by)
{
	const DurableDatabase *database = subscription->database;
	int bit = subscription->bit % DRAFT_BITS;
	uint64 horizon = subscription->last_end;
	dlist_iter iter;

	*blocked_by = 0;
	dlist_foreach(iter, &partition_of(database->dbid)->drafts)
	{
		const Draft *draft = dlist_container(Draft, link, iter.cur);

		if (draft->dbid == database->dbid && (draft->recipients[bit / 64] >> (bit % 64) & 1) &&
			draft->position < horizon)
		{
			horizon = draft->position;
			*blocked_by = draft->pid;
			break;
		}
	}
	if (subscription->held_from != 0 && subscription->held_from < horizon)
	{
		horizon = subscription->held_from;
		*blocked_by = subscription->changer_pid;
	}
	return horizon;
}

/* Draws positions for this transaction's notifications.  It has no recipients yet. */
Draft *
draft_begin(DurableDatabase *database, uint64 count)
{
	Draft *draft = &shared->drafts[my_backend_number()];

	*draft = (Draft){.dbid = database->dbid, .pid = MyProcPid, .position = database->next_position};
	database->next_position += count;
	dlist_push_tail(&partition_of(database->dbid)->drafts, &draft->link);
	return draft;
}

/* Leaves a mark for the draft that has just been begun; see history_position(). */
void
draft_mark(DurableDatabase *database, const Draft *draft, FullTransactionId xid)
{
	uint32 number = ++database->senders | 1U << (NUM_SENDER_MARKS - 1);
	const Draft *first = draft;
	dlist_iter iter;

	dlist_foreach(iter, &partition_of(database->dbid)->drafts)
		if ((first = dlist_container(Draft, link, iter.cur))->dbid == database->dbid)
			break;
	database->marks[pg_rightmost_one_pos32(number)] =
		(SenderMark){xid, first == draft ? database->next_position : first->position};
}

void
draft_end(Draft *draft)
{
	Assert(LWLockHeldByMeInMode(durable_lock(draft->dbid), LW_EXCLUSIVE));
	dlist_delete(&draft->link);
}
