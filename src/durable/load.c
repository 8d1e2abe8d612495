/*
 * load.c
 *	  Builds a database's shared state from its tables.
 *
 * The first process that needs the state after a restart builds it, while others that need it
 * wait.  So it reads only a few rows for each subscription, however large the logs are, and leaves
 * the messages to count.c.  It writes nothing, so it does not matter whether it commits.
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

#include "base/compat.h"
#include "durable/continuity.h"
#include "durable/lanes.h"
#include "durable/load.h"
#include "durable/log.h"
#include "durable/options.h"
#include "durable/retention.h"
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

/*
 * Checks the headers, and returns whether both logs have one.  A dump lacks a log's header,
 * and all its other rows, if the log was truncated after the dump took its snapshot.
 */
static bool
load_headers(DurableDatabase *database, const Logs *logs)
{
	for (int i = 0; i < NUM_LOGS; i++)
	{
		TableScan scan = log_scan_begin(logs->tables[i], ROW_HEADER, NULL, 0);
		HeapTuple tuple;

		while ((tuple = table_scan_next(&scan)) != NULL)
		{
			LogRow row;

			log_row_from_tuple(logs->tables[i], tuple, &row);
			if (row.since != LOG_FORMAT_VERSION)
				ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
								errmsg("durable subscriptions are stored in format %llu, but this "
									   "library reads format %d",
									   (unsigned long long) row.since, LOG_FORMAT_VERSION)));
			database->next_position = Max(database->next_position, row.upto);
		}
		table_scan_end(&scan);
	}
	return log_has_header(logs->tables[0]) && log_has_header(logs->tables[1]);
}

/* What a subscription has acknowledged: all before the floor, and some runs. */
typedef struct Acknowledged
{
	uint64 floor;
	int count;
	int capacity;
	DoneRun *runs;
} Acknowledged;

static int
compare_start(const void *a, const void *b)
{
	uint64 first = ((const DoneRun *) a)->start;
	uint64 second = ((const DoneRun *) b)->start;

	return (first > second) - (first < second);
}

/* Sorts the runs, and joins those that touch each other or the floor. */
static void
join_runs(Acknowledged *all)
{
	int kept = 0;

	qsort(all->runs, all->count, sizeof(DoneRun), compare_start);
	for (int i = 0; i < all->count; i++)
	{
		uint64 *frontier = kept > 0 ? &all->runs[kept - 1].end : &all->floor;

		if (all->runs[i].start <= *frontier)
			*frontier = Max(*frontier, all->runs[i].end);
		else
			all->runs[kept++] = all->runs[i];
	}
	all->count = kept;
}

/* Adds a run.  Most touch the one before, and then take no memory. */
static void
add_run(Acknowledged *all, DoneRun run)
{
	DoneRun *last = all->count > 0 ? &all->runs[all->count - 1] : NULL;

	if (last != NULL && run.start <= last->end && run.end >= last->start)
	{
		*last = (DoneRun){Min(run.start, last->start), Max(run.end, last->end)};
		return;
	}
	if (all->count == all->capacity)
		all->runs = repalloc(all->runs, (all->capacity *= 2) * sizeof(DoneRun));
	all->runs[all->count++] = run;
}

/*
 * Reads a subscription's acknowledgements in one log backwards, from those that end at "last".
 * Returns where to go on, or zero at the end, or after a row that covers all before it.
 *
 * A row that took in an earlier run has that run's end in "sender_xid".  It repeats all rows that
 * end within the run, so we leap over those.
 */
static uint64
read_backwards(Relation table, uint64 id, uint64 last, Acknowledged *all)
{
	TableScan scan = log_scan_between(table, ROW_ACKNOWLEDGEMENT, id, all->floor, last);
	DoneRun repeated = {0};
	uint64 next = 0;
	HeapTuple tuple;

	while ((tuple = systable_getnext_ordered(scan.scan, BackwardScanDirection)) != NULL)
	{
		LogRow row;

		CHECK_FOR_INTERRUPTS();
		log_row_from_tuple(table, tuple, &row);
		add_run(all, (DoneRun){row.since, row.upto});
		if (row.since <= all->floor)
			break;
		if (row.upto > repeated.start && row.upto <= repeated.end)
		{
			next = repeated.start;
			break;
		}
		if (repeated.end == 0 || row.upto <= repeated.start)
			repeated = (DoneRun){row.since, U64FromFullTransactionId(row.sender_xid)};
	}
	table_scan_end(&scan);
	return next;
}

static Acknowledged
read_acknowledgements(const Logs *logs, uint64 progress, uint64 floor)
{
	Acknowledged all = {floor, 0, 1, palloc(sizeof(DoneRun))};

	for (int i = 0; i < NUM_LOGS; i++)
	{
		for (uint64 last = PG_INT64_MAX; last != 0;)
			last = read_backwards(logs->tables[i], progress, last, &all);
		join_runs(&all);
	}
	return all;
}

/* Returns the row of a subscription's last seek, or one that stands for its creation. */
static LogRow
read_last_seek(const Logs *logs, const Definition *definition)
{
	LogRow row;

	if (!log_find_last(logs, ROW_SEEK, definition->id, PG_INT64_MAX, &row))
		row.since = definition->start;
	return row;
}

/* Adds a subscription.  For all we know, it is a recipient of the last row that is shared. */
static void
load_subscription(DurableDatabase *database, const Logs *logs, const Definition *definition,
				  bool is_whole, uint64 shared_end)
{
	bool has_gap = !is_whole || continuity_broke_after(definition->xmin) ||
				   log_has_gap(logs, definition->id, definition->token);
	LogRow seek = read_last_seek(logs, definition);
	uint64 progress = definition->id + seek.upto;
	uint64 own_end = log_end(logs, ROW_MESSAGES, definition->id);
	uint64 reached = log_end(logs, ROW_CHANGE, definition->id);
	Options options = options_read(logs, definition->id);
	uint64 last_end = Max(own_end, shared_end);
	Acknowledged all = read_acknowledgements(
		logs, progress, options.is_history_only ? Max(seek.since, last_end) : seek.since);
	History history = retention_read(logs, definition, options.retain > 0,
									 all.floor > definition->start || all.count > 0);
	bool may_have_lanes = has_gap || lanes_exist(logs, progress);
	DurableSubscription *subscription;

	/* A dump that is not whole may lack any part of the history. */
	if (!is_whole)
	{
		history.start = Max(history.start, last_end);
		history.gone_until = GetCurrentTimestamp();
	}
	reached = Max(reached, history.start);

	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	subscription = durable_subscription_add(database, definition);
	subscription->progress = progress;
	subscription->history = history;
	durable_set_options(subscription, options);
	retention_follow_options(subscription);
	if (may_have_lanes)
		durable_subscription_add_lanes(subscription, false);
	subscription->committed = true;
	subscription->gap_token = has_gap ? definition->token : 0;
	subscription->last_end = last_end;
	subscription->at_load = ledger_copy_create(all.floor, all.runs, all.count);
	ledger_restore(&subscription->ledger, subscription->at_load);
	LWLockRelease(durable_lock(MyDatabaseId));
	reached = Max(reached, all.count > 0 ? all.runs[all.count - 1].end : all.floor);
	pfree(all.runs);
	reached = Max(reached, own_end);
	database->next_position = Max(database->next_position, reached);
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

/*
 * A restore fills the four tables in any order, each in a transaction of its own, and we cannot
 * tell that more is to come.  If we gave a log its header in between, the rest would be refused,
 * and if we reclaimed rows whose subscriptions are not there yet, they would be lost.  So while one
 * of the tables looks unfilled, and no header was written here, we write nothing unasked.  That
 * ends when somebody changes a subscription or acknowledges a notification.
 */
static void
look_for_restore(DurableDatabase *database, const Logs *logs, bool is_whole)
{
	bool with_channels = has_channels();

	database->is_half_restored = database->count == 0 && with_channels;
	database->may_be_restoring =
		database->is_half_restored ||
		((database->count == 0 || !with_channels || !is_whole) && !logs_are_native(logs));
}

static void
fill(DurableDatabase *database)
{
	List *definitions = definitions_list();
	uint64 sizes[NUM_LOGS];
	uint64 shared_end;
	bool is_whole;
	ListCell *cell;
	Logs logs;

	/* The caller's lock keeps the extension in place. */
	(void) logs_open(&logs);
	database->next_position = shared_end = log_end(&logs, ROW_MESSAGES, SEVERAL_SUBSCRIPTIONS);
	is_whole = load_headers(database, &logs);
	foreach(cell, definitions)
	{
		CHECK_FOR_INTERRUPTS();
		load_subscription(database, &logs, lfirst(cell), is_whole, shared_end);
	}
	look_for_restore(database, &logs, is_whole);
	for (int i = 0; i < NUM_LOGS; i++)
		sizes[i] = log_size(logs.tables[i]);
	logs_close(&logs);

	database->current_log = sizes[1] < sizes[0];
	database->size = database->size_at_load = database->churn = sizes[0] + sizes[1];
	database->needs_repair = database->is_counting = database->count > 0;
	database->next_position += MIN_LEAP + durable_random() % (2 * MIN_LEAP);
	database->loaded_at = database->next_position;
	for (int i = 0; i < database->count; i++)
		database->subscriptions[i]->loaded_at = database->loaded_at;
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

/* Writes the gaps that have no row yet: that of one subscription, or with zero all. */
void
durable_record_gaps(const DurableDatabase *database, uint64 id)
{
	List *rows = NIL;
	ListCell *cell;

	LWLockAcquire(durable_lock(MyDatabaseId), LW_SHARED);
	for (int i = 0; i < database->count; i++)
	{
		const DurableSubscription *subscription = database->subscriptions[i];

		if ((id != 0 && subscription->id != id) || subscription->gap_token != subscription->token)
			continue;
		rows = lappend(rows, palloc(sizeof(LogRow)));
		*(LogRow *) llast(rows) = (LogRow){ROW_GAP, subscription->id, 0, subscription->token};
	}
	LWLockRelease(durable_lock(MyDatabaseId));

	foreach(cell, rows)
	{
		const LogRow *row = lfirst(cell);
		bool is_recorded;
		Logs logs;

		(void) logs_open(&logs);
		is_recorded = log_has_gap(&logs, row->subscription, row->upto);
		logs_close(&logs);
		if (!is_recorded)
			log_append(database, row);
	}
}

/*
 * Gives each log a header if it has none.  A missing header may be the only record of a gap,
 * and of history that was lost, so those are written with it.
 */
void
durable_repair_headers(const DurableDatabase *database)
{
	bool was_missing = false;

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
				was_missing = true;
			}
		}
		table_close(table, AccessShareLock);
	}
	if (!was_missing)
		return;
	durable_record_gaps(database, 0);
	retention_record_starts(database);
}
