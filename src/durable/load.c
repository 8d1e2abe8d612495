/*
 * load.c
 *	  Builds a database's shared state from its tables.
 *
 * The first process that needs the state after a restart reads the logs once, while others
 * that need it wait.  It writes nothing, so it does not matter whether it commits.
 *
 * Positions then go on after a long, random leap.  A position from a history that was lost,
 * or that another copy of the database has had, thus belongs to no notification here.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "durable/census.h"
#include "durable/continuity.h"
#include "durable/load.h"
#include "tables/dumped.h"

/* Longer than any tail that can be lost, and short enough for millions of restarts. */
#define MIN_LEAP (UINT64CONST(1) << 40)

/* Returns a random number that is positive as a bigint. */
uint64
durable_random(void)
{
	uint64 number;

	if (!pg_strong_random(&number, sizeof(number)))
		ereport(ERROR, (errcode(ERRCODE_INTERNAL_ERROR),
						errmsg("could not generate a random subscription id")));
	return number >> 1 | 1;
}

/* Lists the rows of a kind in both logs, without their last three fields. */
static List *
list_rows(const Logs *logs, RowKind kind)
{
	List *rows = NIL;

	for (int i = 0; i < NUM_LOGS; i++)
	{
		TableScan scan = log_scan_begin(logs->tables[i], kind, NULL, 0);
		HeapTuple tuple;

		while ((tuple = table_scan_next(&scan)) != NULL)
		{
			CHECK_FOR_INTERRUPTS();
			rows = lappend(rows, palloc(sizeof(LogRow)));
			log_row_from_tuple(logs->tables[i], tuple, llast(rows));
		}
		table_scan_end(&scan);
	}
	return rows;
}

/*
 * Checks the headers, and returns whether both logs have one.  A dump lacks a log's header,
 * and all its other rows, if the log was truncated after the dump took its snapshot.
 */
static bool
load_headers(DurableDatabase *database, const Logs *logs)
{
	ListCell *cell;

	foreach(cell, list_rows(logs, ROW_HEADER))
	{
		const LogRow *row = lfirst(cell);

		if (row->since != LOG_FORMAT_VERSION)
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
							errmsg("durable subscriptions are stored in format %llu, but this "
								   "library reads format %d",
								   (unsigned long long) row->since, LOG_FORMAT_VERSION)));
		database->next_position = Max(database->next_position, row->upto);
	}
	return log_has_header(logs->tables[0]) && log_has_header(logs->tables[1]);
}

static void
load_definitions(DurableDatabase *database, bool is_whole)
{
	ListCell *cell;

	foreach(cell, definitions_list())
	{
		const Definition *definition = lfirst(cell);
		bool has_gap = !is_whole || continuity_broke_after(definition->xmin);
		DurableSubscription *subscription;

		LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
		subscription = durable_subscription_add(database, definition);
		subscription->committed = true;
		subscription->gap_token = has_gap ? definition->token : 0;
		LWLockRelease(durable_lock(MyDatabaseId));
		database->next_position = Max(database->next_position, definition->start);
	}
}

static int
compare_since(const ListCell *a, const ListCell *b)
{
	uint64 first = ((const LogRow *) lfirst(a))->since;
	uint64 second = ((const LogRow *) lfirst(b))->since;

	return (first > second) - (first < second);
}

static void
load_acknowledgements_and_gaps(DurableDatabase *database, const Logs *logs)
{
	List *rows = list_concat(list_rows(logs, ROW_ACKNOWLEDGEMENT), list_rows(logs, ROW_GAP));
	ListCell *cell;

	list_sort(rows, compare_since);
	foreach(cell, rows)
	{
		const LogRow *row = lfirst(cell);
		DurableSubscription *subscription;

		LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
		subscription = durable_subscription_find(database, row->subscription);
		if (subscription != NULL && row->kind == ROW_GAP && row->upto == subscription->token)
			subscription->gap_token = row->upto;
		if (subscription != NULL && row->kind == ROW_ACKNOWLEDGEMENT)
		{
			ledger_restore(&subscription->ledger, row->since, row->upto);
			database->next_position = Max(database->next_position, row->upto);
		}
		LWLockRelease(durable_lock(MyDatabaseId));
	}
}

/* Adds a row's messages to the backlogs of those who want them. */
static void
count_row(const Census *census, const Logs *logs, const LogRow *row)
{
	List *members = census_recipients(census, logs, row);
	MessageReader reader;

	if (members == NIL)
		return;
	reader = log_read_messages(row);
	for (uint64 position = row->since; position < row->upto; position++)
	{
		Span channel;
		Span payload;
		ListCell *cell;

		log_next_message(&reader, &channel, &payload);
		foreach(cell, members)
		{
			Member *member = lfirst(cell);

			if (!member_wants(member, position, position + 1))
				continue;
			if (member->pending.count == 0 || row->sent_at < member->oldest)
				member->oldest = row->sent_at;
			amount_add(&member->pending, (Amount){1, channel.length + payload.length});
			member->last_end = Max(member->last_end, position + 1);
		}
	}
}

static void
count_backlogs(DurableDatabase *database, const Logs *logs)
{
	Census *census = census_take(database);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify log row", ALLOCSET_DEFAULT_SIZES);

	for (int i = 0; i < NUM_LOGS; i++)
	{
		SysScanDesc scan =
			systable_beginscan(logs->tables[i], InvalidOid, false, SnapshotSelf, 0, NULL);
		HeapTuple tuple;

		while ((tuple = systable_getnext(scan)) != NULL)
		{
			MemoryContext caller = MemoryContextSwitchTo(context);
			LogRow row;

			CHECK_FOR_INTERRUPTS();
			log_row_from_tuple(logs->tables[i], tuple, &row);
			if (row.kind == ROW_MESSAGES)
				count_row(census, logs, &row);
			if (row.kind != ROW_GAP)
				database->next_position = Max(database->next_position, row.upto);
			MemoryContextSwitchTo(caller);
			MemoryContextReset(context);
		}
		systable_endscan(scan);
	}

	for (int i = 0; i < census->count; i++)
	{
		durable_add_pending(database->subscriptions[i], census->members[i].pending);
		database->subscriptions[i]->last_end = census->members[i].last_end;
		database->subscriptions[i]->oldest = census->members[i].oldest;
	}
}

static bool
has_channels(void)
{
	Relation table = stored_table_open(TABLE_CHANNELS, AccessShareLock);
	bool found =
		channel_rows_sample(table, false, 1) != NIL || channel_rows_sample(table, true, 1) != NIL;

	table_close(table, AccessShareLock);
	return found;
}

static void
fill(DurableDatabase *database)
{
	uint64 sizes[NUM_LOGS];
	Logs logs;

	/* The caller's lock keeps the extension in place.  Long values need a snapshot. */
	(void) logs_open(&logs);
	PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
	load_definitions(database, load_headers(database, &logs));
	load_acknowledgements_and_gaps(database, &logs);
	count_backlogs(database, &logs);
	PopActiveSnapshot();

	for (int i = 0; i < NUM_LOGS; i++)
		sizes[i] = log_size(logs.tables[i]);
	logs_close(&logs);
	database->current_log = sizes[1] < sizes[0];
	database->size = database->churn = sizes[0] + sizes[1];
	database->needs_repair = database->count > 0;
	database->is_half_restored = database->count == 0 && has_channels();
	database->next_position += MIN_LEAP + durable_random() % (2 * MIN_LEAP);
	for (int i = 0; i < database->count; i++)
		database->subscriptions[i]->loaded_at = database->next_position;
}

static void
free_unfinished(int code, Datum database)
{
	LWLockReleaseAll();
	durable_database_free((DurableDatabase *) DatumGetPointer(database));
}

static DurableDatabase *
load(Oid table)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify load", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	DurableDatabase *database = durable_database_create(table);

	PG_ENSURE_ERROR_CLEANUP(free_unfinished, PointerGetDatum(database));
	fill(database);
	PG_END_ENSURE_ERROR_CLEANUP(free_unfinished, PointerGetDatum(database));

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	durable_database_publish(database);
	LWLockRelease(durable_lock(MyDatabaseId));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return database;
}

static DurableDatabase *
find_loaded(Oid table)
{
	DurableDatabase *database;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	if ((database = durable_database_find(MyDatabaseId)) != NULL && database->table != table)
		database = NULL;
	LWLockRelease(durable_lock(MyDatabaseId));
	return database;
}

/*
 * Returns this database's state, or NULL if it lacks the tables.  The state lasts until the
 * end of the subtransaction, or until durable_database_unlock().
 */
DurableDatabase *
durable_database(void)
{
	Oid relid = stored_table_lock(TABLE_SUBSCRIPTIONS, AccessShareLock);
	DurableDatabase *database;

	Assert(!RecoveryInProgress());
	if (!OidIsValid(relid))
		return NULL;
	if ((database = find_loaded(relid)) != NULL)
		return database;

	/* A lock on the table as an object conflicts with nothing but itself. */
	LockDatabaseObject(RelationRelationId, relid, 0, ExclusiveLock);
	if ((database = find_loaded(relid)) == NULL)
	{
		durable_database_forget(MyDatabaseId);
		database = load(relid);
	}
	UnlockDatabaseObject(RelationRelationId, relid, 0, ExclusiveLock);
	return database;
}

/* Undoes one call of durable_database() that returned a state. */
void
durable_database_unlock(void)
{
	UnlockRelationOid(stored_table_oid(TABLE_SUBSCRIPTIONS), AccessShareLock);
}

/*
 * Gives each log a header if it has none.  A missing header may be the only record of a gap,
 * so the gaps are written with it; with "records_gaps" they are written in any case.
 */
void
durable_repair_log(const DurableDatabase *database, bool records_gaps)
{
	for (int i = 0; i < NUM_LOGS; i++)
	{
		Relation table = stored_table_open(TABLE_LOG_0 + i, AccessShareLock);

		if (!log_has_header(table))
		{
			/* Transactions that find none take turns, so that there is never a second. */
			LockRelationOid(RelationGetRelid(table), ShareUpdateExclusiveLock);
			if (!log_has_header(table))
			{
				log_insert_header(table, 0);
				include_subscriptions_in_dumps();
				records_gaps = true;
			}
		}
		table_close(table, AccessShareLock);
	}
	if (records_gaps)
	{
		Relation table = log_open_for_writing(database->current_log);

		census_write(census_take(database), table);
		table_close(table, NoLock);
	}
}
