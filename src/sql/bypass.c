/*
 * bypass.c
 *	  Counts, for each database, what is sent past the fast path.
 *
 * The built-in pg_notify() does so unseen: we learn that an expression is about to call it,
 * but not how often, nor with what.  Its notifications reach LISTEN clients only, and
 * no privilege on their channel can be checked.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "commands/dbcommands.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/installed.h"
#include "base/shared.h"
#include "durable/new_tables.h"
#include "durable/routes.h"
#include "privilege/privilege.h"
#include "sql/bypass.h"
#include "sql/view_rows.h"
#include "standby/replicate.h"
#include "store/inbox.h"
#include "tables/lookup.h"

/* Beyond this many databases, the one that has been quiet for longest is forgotten. */
#define MAX_DATABASES 4096

/* Protected by "lock".  An unused one is all zeroes. */
typedef struct DatabaseCounts
{
	Oid dbid;
	TimestampTz last;
	uint64 counts[NUM_BYPASSES];
} DatabaseCounts;

#define TABLE_SIZE (MAX_DATABASES * sizeof(DatabaseCounts))

static DatabaseCounts *databases;
static LWLock *lock;

/* The current transaction's. */
static struct
{
	bool has_counts;
	bool has_builtin;
	uint64 counts[NUM_BYPASSES];
	SubTransactionId called_in;	 /* the first that called the built-in, and has not rolled back */
	SubTransactionId unreported; /* likewise, and got no warning */
	bool has_warned;
} current;

SQL_FUNCTION(fastnotify_stat_bypasses);

void
bypass_count(Bypass reason)
{
	enlist(CONCERN_SENDING | CONCERN_BYPASS);
	current.has_counts = true;
	current.counts[reason]++;
}

/* Does anybody here listen in a way that needs the extension, and so the stand-in? */
static bool
fast_listeners_exist(void)
{
	DroppedObject extension = {ProcedureRelationId, MyDatabaseId};

	for (int inbox = 0; inbox < inbox_count(); inbox++)
	{
		const Consumer *consumer = consumer_of(inbox);
		InboxStatus status = inbox_status(inbox);

		if (status.open && consumer->depends_on != NULL &&
			consumer->depends_on(inbox, status.dbid, status.role, &extension))
			return true;
	}
	return false;
}

/*
 * A durable subscription would have a gap that nothing records.  The routes do not know yet if this
 * transaction has dropped the extension.
 */
static void
refuse_beside_durable(void)
{
	if (routes_refresh() && OidIsValid(stored_table_find(TABLE_CHANNELS)))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot call pg_notify() outside a plan in a database that has "
							   "durable subscriptions"),
						errdetail("They would miss its notification."),
						errhint("Call fastnotify_notify() instead.")));
}

/* Warns and counts, if anybody could miss what only core has.  Tells whether it did. */
static bool
report_if_missed(void)
{
	if (!extension_is_installed() || !(replicate_is_on() || fast_listeners_exist()))
		return false;
	counter_add(COUNTER_UNDELIVERABLE, 1);
	if (!current.has_warned)
		ereport(WARNING,
				(errmsg("this call of pg_notify() reaches only clients that ran LISTEN on this "
						"server"),
				 errdetail("It is evaluated outside a plan, or was made before the extension was "
						   "created. Other listeners, subscriptions and standbys miss it."),
				 errhint("Call fastnotify_notify() instead.")));
	current.has_warned = true;
	return true;
}

/* Deals with an expression that is about to call the built-in pg_notify() itself. */
void
bypass_note_builtin(void)
{
	/* There the built-in raises an error, if it is reached. */
	if (RecoveryInProgress() || IsParallelWorker())
		return;

	AcceptInvalidationMessages();
	if (privilege_rules_exist() && !superuser())
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied to call pg_notify() outside a plan"),
						errdetail("This database has protected channels, and the channel of this "
								  "call cannot be checked."),
						errhint("Call fastnotify_notify() instead.")));

	refuse_beside_durable();

	if (current.called_in == InvalidSubTransactionId)
		current.called_in = GetCurrentSubTransactionId();
	current.has_builtin = true;
	bypass_count(extension_is_installed() ? BYPASS_OUTSIDE_PLAN : BYPASS_WITHOUT_EXTENSION);

	/* Finding that nobody would miss it takes long, and is done again at the commit. */
	if (current.unreported == InvalidSubTransactionId && !report_if_missed())
		current.unreported = GetCurrentSubTransactionId();
}

/* May the current transaction have given core something that we have not seen? */
bool
bypass_has_builtin(void)
{
	return current.has_builtin;
}

/*
 * The extension, a listener or a durable subscription may have come since the call.  The lock makes
 * a later subscription wait until our effects are visible, as it would for any other sender.
 */
static void
pre_commit(void)
{
	if (current.called_in == InvalidSubTransactionId)
		return;
	new_tables_before_sending();
	AcceptInvalidationMessages();
	refuse_beside_durable();
	if (OidIsValid(stored_table_lock(TABLE_CHANNELS, ShareLock)))
		refuse_beside_durable();
	if (current.unreported != InvalidSubTransactionId)
		(void) report_if_missed();
}

static void
rollback_to(SubTransactionId subid)
{
	if (current.called_in >= subid)
		current.called_in = InvalidSubTransactionId;
	if (current.unreported >= subid)
		current.unreported = InvalidSubTransactionId;
}

/* Returns this database's entry, which it makes if necessary. */
static DatabaseCounts *
my_entry(void)
{
	static int hint;
	int oldest = 0;

	Assert(LWLockHeldByMeInMode(lock, LW_EXCLUSIVE));
	if (databases[hint].dbid == MyDatabaseId)
		return &databases[hint];
	for (int i = 0; i < MAX_DATABASES; i++)
	{
		if (databases[i].dbid == MyDatabaseId)
			return &databases[hint = i];
		if (databases[i].last < databases[oldest].last)
			oldest = i;
	}
	databases[oldest] = (DatabaseCounts){MyDatabaseId};
	return &databases[hint = oldest];
}

static void
after_locks(bool committed)
{
	if (committed && current.has_counts)
	{
		DatabaseCounts *entry;

		LWLockAcquire(lock, LW_EXCLUSIVE);
		entry = my_entry();
		entry->last = Max(entry->last, GetCurrentStatementStartTimestamp());
		for (int i = 0; i < NUM_BYPASSES; i++)
			entry->counts[i] += current.counts[i];
		LWLockRelease(lock);
	}
	memset(&current, 0, sizeof(current));
}

void
bypass_reset(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	memset(databases, 0, TABLE_SIZE);
	LWLockRelease(lock);
}

Datum
fastnotify_stat_bypasses(PG_FUNCTION_ARGS)
{
	DatabaseCounts *copy = palloc(TABLE_SIZE);
	View view;

	view_begin(&view, fcinfo);
	LWLockAcquire(lock, LW_SHARED);
	memcpy(copy, databases, TABLE_SIZE);
	LWLockRelease(lock);

	for (const DatabaseCounts *entry = copy; entry < copy + MAX_DATABASES; entry++)
	{
		if (!OidIsValid(entry->dbid) || get_database_name(entry->dbid) == NULL)
			continue;
		columns_database(&view, entry->dbid);
		for (int i = 0; i < NUM_BYPASSES; i++)
			column(&view, Int64GetDatum(entry->counts[i]));
		column_time(&view, entry->last);
		view_end_row(&view);
	}
	return view_end(&view);
}

static void
set_up_shmem(bool is_new)
{
	lock = shared_lock("FastnotifyBypasses");
	databases = shared_struct("fastnotify bypasses", TABLE_SIZE);
	if (is_new)
		memset(databases, 0, TABLE_SIZE);
}

const Module bypass_module = {.set_up_shmem = set_up_shmem};

static bool
has_work(void)
{
	return current.has_counts;
}

const Participant bypass_participant = {.pre_commit = pre_commit,
										.rollback_to = rollback_to,
										.after_locks = after_locks,
										.has_work = has_work};
