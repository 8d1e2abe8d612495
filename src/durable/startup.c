/*
 * startup.c
 *	  Loads the databases that have durable subscriptions, after a start or a promotion.
 *
 * Otherwise the view, and so the alerts, would miss a backlog just when nobody is reading it.  A
 * worker can connect only once, so workers follow each other: each loads the database that the last
 * has found, and looks for the next.  If it gets no slot for its successor, the request stays open,
 * and processes that end a transaction try again.  That is also how the first is started, since
 * even an idle server has some such processes.
 *
 * A database that is locked is passed over, so that it does not hold up the rest.  A second round
 * comes back for those, and waits.
 *
 * We look into a database without connecting to it, by reading the pages of its pg_class as CREATE
 * DATABASE does.  A list of our own could not tell the same: it would be missing after pg_upgrade,
 * on a standby that has run without the library, and where version 1.1 has made the subscriptions.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/pg_database.h"
#include "storage/bufmgr.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "storage/smgr.h"
#include "utils/timestamp.h"

#include "base/bgworkers.h"
#include "base/compat.h"
#include "base/shared.h"
#include "durable/count.h"
#include "durable/database_lock.h"
#include "durable/load.h"
#include "durable/maintenance.h"
#include "durable/startup.h"
#include "durable/worker.h"

/* How long one process waits, in milliseconds, before it asks for a slot again. */
#define RETRY_INTERVAL_MS 1000

/* Tells smgropen() that a relation is not a temporary one. */
#define NO_BACKEND (-1)

/* There is one worker at a time, and only it uses the fields after the first. */
typedef struct Progress
{
	pg_atomic_uint32 needs_worker;
	Oid last_seen; /* databases are looked into in the order of their OIDs */
	Oid to_load;
	Oid first_skipped; /* where the second round is to begin */
	bool is_second_round;
} Progress;

static Progress *progress;

/* Has this worker yet to find its successor's database, or that there is none? */
static bool owes_successor;

/* Has this worker left its own database for later? */
static bool was_skipped;

static void
set_up_shmem(bool is_new)
{
	progress = shared_struct("fastnotify durable startup", sizeof(Progress));
	if (!is_new)
		return;
	pg_atomic_init_u32(&progress->needs_worker, !IsBinaryUpgrade);
	progress->last_seen = progress->to_load = progress->first_skipped = InvalidOid;
	progress->is_second_round = false;
}

const Module durable_startup_module = {.set_up_shmem = set_up_shmem};

static void
start_worker(void)
{
	if (!request_bgworker("fastnotify durable log loader", "fastnotify_durable_startup_main", 0,
						  BGWORKER_BACKEND_DATABASE_CONNECTION, BgWorkerStart_RecoveryFinished))
		pg_atomic_write_u32(&progress->needs_worker, true);
}

/* Takes up an open request for a worker.  Cannot fail. */
void
startup_request_worker(void)
{
	static TimestampTz last_try;

	if (likely(!pg_atomic_read_u32(&progress->needs_worker)) || RecoveryInProgress() ||
		!TimestampDifferenceExceeds(last_try, GetCurrentTimestamp(), RETRY_INTERVAL_MS))
		return;
	last_try = GetCurrentTimestamp();
	if (pg_atomic_exchange_u32(&progress->needs_worker, false))
		start_worker();
}

/* Finds the first database above an OID that sessions can use.  Returns false if there is none. */
static bool
database_after(Oid after, Oid *dbid, Oid *tablespace)
{
	Relation catalog = table_open(DatabaseRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, SnapshotSelf, 0, NULL);
	HeapTuple tuple;

	*dbid = InvalidOid;
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_database row = (Form_pg_database) GETSTRUCT(tuple);

		if (row->oid > after && (!OidIsValid(*dbid) || row->oid < *dbid) && row->datallowconn &&
			!database_is_invalid_form(row))
		{
			*dbid = row->oid;
			*tablespace = row->dattablespace;
		}
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return OidIsValid(*dbid);
}

/*
 * Tells whether a page of pg_class names a table of subscriptions that is not empty.  It takes dead
 * rows for live ones, which at worst costs a connection.
 */
static bool
page_has_subscriptions(Page page, Oid dbid, Oid tablespace)
{
	for (OffsetNumber i = FirstOffsetNumber; i <= PageGetMaxOffsetNumber(page); i++)
	{
		ItemId item = PageGetItemId(page, i);
		HeapTupleData tuple;
		Form_pg_class row;
		SMgrRelation file;

		if (!ItemIdIsNormal(item))
			continue;
		tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
		row = (Form_pg_class) GETSTRUCT(&tuple);
		if (stored_table_named(NameStr(row->relname)) != TABLE_SUBSCRIPTIONS ||
			!OidIsValid(row->relfilenode))
			continue;
		file = smgropen(
			(RelFileLocator){OidIsValid(row->reltablespace) ? row->reltablespace : tablespace, dbid,
							 row->relfilenode},
			NO_BACKEND);
		if (smgrexists(file, MAIN_FORKNUM) && smgrnblocks(file, MAIN_FORKNUM) > 0)
			return true;
	}
	return false;
}

static bool
may_have_subscriptions(Oid dbid, Oid tablespace)
{
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	RelFileLocator file;
	BlockNumber blocks;
	bool found = false;

	file = (RelFileLocator){tablespace, dbid,
							RelationMapOidToFilenumberForDatabase(GetDatabasePath(dbid, tablespace),
																  RelationRelationId)};
	blocks = smgrnblocks(smgropen(file, NO_BACKEND), MAIN_FORKNUM);
	for (BlockNumber block = 0; block < blocks && !found; block++)
	{
		Buffer buffer;

		CHECK_FOR_INTERRUPTS();
		buffer = ReadBufferWithoutRelcache(file, MAIN_FORKNUM, block, RBM_NORMAL, strategy, true);
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		found = page_has_subscriptions(BufferGetPage(buffer), dbid, tablespace);
		UnlockReleaseBuffer(buffer);
	}
	return found;
}

/* Leaves a database to the second round. */
static void
skip(Oid dbid)
{
	if (!OidIsValid(progress->first_skipped))
		progress->first_skipped = dbid;
}

/* Locks a database and its pg_class.  Returns false if that means waiting in the first round. */
static bool
lock_database(Oid dbid)
{
	LOCKTAG catalog;

	if (progress->is_second_round)
		LockSharedObject(DatabaseRelationId, dbid, 0, RowExclusiveLock);
	else if (!database_try_to_lock(dbid))
		return false;
	SET_LOCKTAG_RELATION(catalog, dbid, RelationRelationId);
	return LockAcquire(&catalog, AccessShareLock, false, !progress->is_second_round) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

static bool
is_counted(Oid dbid)
{
	const DurableDatabase *database;
	bool result;

	LWLockAcquire(durable_lock(dbid), LW_SHARED);
	result = (database = durable_database_find(dbid)) != NULL && !database->is_counting;
	LWLockRelease(durable_lock(dbid));
	return result;
}

/* Looks into the next database, and returns false if there is none. */
static bool
look_into_next(void)
{
	Oid tablespace;
	Oid still_there;
	Oid dbid;

	if (!database_after(progress->last_seen, &dbid, &tablespace))
		return false;
	progress->last_seen = dbid;
	if (progress->is_second_round && is_counted(dbid))
		return true;

	/* The lock keeps it from being dropped or moved, which it may have been until then. */
	if (!lock_database(dbid))
		skip(dbid);
	else if (database_after(dbid - 1, &still_there, &tablespace) && still_there == dbid &&
			 may_have_subscriptions(dbid, tablespace))
		progress->to_load = dbid;
	return true;
}

static bool
try_to_lock_tables(void)
{
	const StoredTable tables[] = {TABLE_SUBSCRIPTIONS, TABLE_CHANNELS, TABLE_LOG_0,
								  TABLE_LOG_0 + 1};

	for (int i = 0; i < lengthof(tables); i++)
	{
		Oid relid = stored_table_oid(tables[i]);

		if (OidIsValid(relid) && !ConditionalLockRelationOid(relid, AccessShareLock))
			return false;
	}
	return true;
}

static bool
load_and_count(void)
{
	DurableDatabase *database;

	if (database_is_wanted() || (!progress->is_second_round && !try_to_lock_tables()))
	{
		skip(MyDatabaseId);
		was_skipped = true;
		return false;
	}
	return (database = durable_database()) != NULL && count_step(database);
}

static bool
in_transaction(bool (*function)(void))
{
	bool result;

	CHECK_FOR_INTERRUPTS();
	StartTransactionCommand();
	result = function();
	CommitTransactionCommand();
	return result;
}

/* Looks for the next database to load, and returns whether another worker is needed. */
static bool
prepare_successor(void)
{
	/* We must not wait while we are connected to a database, which could then not be dropped. */
	if (progress->is_second_round && OidIsValid(MyDatabaseId))
		return true;
	while (!OidIsValid(progress->to_load) && in_transaction(look_into_next))
		;
	if (OidIsValid(progress->to_load))
		return true;
	if (!OidIsValid(progress->first_skipped))
		return false;
	progress->last_seen = progress->first_skipped - 1;
	progress->first_skipped = InvalidOid;
	progress->is_second_round = true;
	return true;
}

/* An error in one database must not keep the rest from being loaded. */
static void
leave(int code, Datum arg)
{
	if (owes_successor)
		pg_atomic_write_u32(&progress->needs_worker, true);
}

void
fastnotify_durable_startup_main(Datum arg)
{
	Oid dbid = progress->to_load;
	bool needs_successor;

	progress->to_load = InvalidOid;
	owes_successor = true;
	on_shmem_exit(leave, 0);
	durable_worker_connect(dbid);
	while (OidIsValid(dbid) && in_transaction(load_and_count))
		;
	needs_successor = prepare_successor();
	owes_successor = false;
	if (needs_successor)
		start_worker();

	/* This can wait for long, so it comes last. */
	if (OidIsValid(dbid) && !was_skipped)
		durable_worker_run();
	proc_exit(0);
}
