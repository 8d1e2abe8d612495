/*
 * replicate.c
 *	  The primary's side of replication: writes notifications and the list to WAL.
 *
 * The primary declares its list of channels in the WAL.  A declaration promises
 * that every transaction that commits between it and the next has written its
 * notifications on those channels.  Backends see a reload at different times, so
 * they go by a list in shared memory, which the worker changes in two steps: they
 * first write for both lists, and the new one is declared when no sender is left
 * that knew only the old one.
 *
 * A list that is not empty is also declared
 *
 * - ahead of the first commit after a start or a promotion, so that a standby can
 *	 tell a primary that replicates nothing by a commit that comes first,
 * - after the start of each checkpoint, since that is where a standby begins to
 *	 read, and
 * - every few seconds while WAL is being written, for a follower that has lost its place.
 *
 * A declaration names the senders whose records may lie before it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "lib/stringinfo.h"
#include "storage/lwlock.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/channel_list.h"
#include "base/compat.h"
#include "base/counters.h"
#include "base/dropped_objects.h"
#include "base/message.h"
#include "base/settings.h"
#include "base/shared.h"
#include "base/test_step.h"
#include "send/admission.h"
#include "send/outbox.h"
#include "standby/replicate.h"
#include "standby/wal_record.h"
#include "store/inflight.h"

/* A record of messages ends with the one that takes it to this size. */
#define CHUNK_SIZE (256 * 1024)

/* In milliseconds; well below the time for which a listen on a standby waits. */
#define REPEAT_INTERVAL 5000

/*
 * Only the worker changes the lists.  It, and whoever declares, holds list_lock
 * exclusively; the atomics may be read without it.
 */
typedef struct ReplicateShared
{
	pg_atomic_uint64 version;	   /* of the two lists; zero while both are empty */
	pg_atomic_uint64 declared_for; /* the checkpoint's redo pointer, at the last declaration */
	pg_atomic_uint64 declared_to;  /* the end of that declaration */
	uint64 last_version;
	char list[CHANNEL_LIST_SIZE];
	char next_list[CHANNEL_LIST_SIZE]; /* empty, except during a change */

	/*
	 * By backend number, written by that backend: database and xid, or zero.  It is
	 * set under list_lock, so a sender that a declaration omits writes only after it.
	 */
	pg_atomic_uint64 senders[FLEXIBLE_ARRAY_MEMBER];
} ReplicateShared;

/* Whether the lists cover the channel of the previous message. */
typedef struct Coverage
{
	Span channel;
	bool covered;
} Coverage;

static ReplicateShared *shared;
static LWLock *list_lock;

/* The entries of both lists, in TopMemoryContext. */
static List *entries;
static uint64 entries_version;

static uint32 records_written; /* by the current transaction */
static bool is_sender;
static bool announced_drop;

static Size
shared_size(void)
{
	return offsetof(ReplicateShared, senders) + MaxBackends * sizeof(pg_atomic_uint64);
}

/*
 * Returns the list that the settings ask for.  There can be no standby below wal_level
 * = replica.
 */
const char *
replicate_wanted_list(void)
{
	return XLogStandbyInfoActive() ? fastnotify_settings.replicate_channels : "";
}

/* Publishes a new version of the lists, with a full barrier. */
static void
lists_have_changed(void)
{
	bool empty = shared->list[0] == '\0' && shared->next_list[0] == '\0';

	pg_atomic_write_u64(&shared->version, empty ? 0 : ++shared->last_version);
	pg_memory_barrier();
}

static void
set_up_shmem(bool is_new)
{
	list_lock = shared_lock("FastnotifyReplicate");
	shared = shared_struct("fastnotify replication", shared_size());
	if (!is_new)
		return;
	memset(shared, 0, shared_size());
	pg_atomic_init_u64(&shared->version, 0);
	pg_atomic_init_u64(&shared->declared_for, InvalidXLogRecPtr);
	pg_atomic_init_u64(&shared->declared_to, InvalidXLogRecPtr);
	for (int i = 0; i < MaxBackends; i++)
		pg_atomic_init_u64(&shared->senders[i], 0);
	strlcpy(shared->list, replicate_wanted_list(), CHANNEL_LIST_SIZE);
	lists_have_changed();
}

bool
replicate_is_on(void)
{
	return pg_atomic_read_u64(&shared->version) != 0;
}

const char *
replicate_list(void)
{
	return shared->list;
}

/*
 * Writes a list to the WAL and returns its end, up to which the caller flushes after
 * releasing list_lock.
 */
static XLogRecPtr
declare(const char *list)
{
	XLogRecPtr redo = GetRedoRecPtr();
	RecordHeader header = {RECORD_LIST};
	StringInfoData body;
	XLogRecPtr end;

	Assert(LWLockHeldByMeInMode(list_lock, LW_EXCLUSIVE));
	initStringInfo(&body);
	for (int i = 0; i < MaxBackends; i++)
	{
		uint64 word = pg_atomic_read_u64(&shared->senders[i]);
		SenderId sender = {(TransactionId) word, (Oid) (word >> 32)};

		if (word == 0)
			continue;
		appendBinaryStringInfo(&body, (const char *) &sender, sizeof(sender));
		header.number++;
	}
	appendBinaryStringInfo(&body, list, strlen(list) + 1);
	test_step("list-collected");

	end = record_write(&header, (Span){body.data, body.len});
	pg_atomic_write_u64(&shared->declared_to, end);
	pg_atomic_exchange_u64(&shared->declared_for, redo);
	pfree(body.data);
	return end;
}

static bool
declaration_is_due(void)
{
	return pg_atomic_read_u64(&shared->declared_for) != GetRedoRecPtr();
}

/*
 * Tells whether a declaration may be due, without the spinlock that the redo pointer is under.
 * This process has a copy of that pointer, as recent as its last WAL record.  For a checkpoint
 * that has started since, the next writer or the worker declares.
 */
static bool
declaration_seems_due(void)
{
	XLogRecPtr declared_for = pg_atomic_read_u64(&shared->declared_for);
	XLogRecPtr redo;
	bool writes_pages;

	GetFullPageWriteInfo(&redo, &writes_pages);
	return declared_for == InvalidXLogRecPtr || declared_for < redo;
}

static void
declare_if_due(bool anyway)
{
	XLogRecPtr end = InvalidXLogRecPtr;

	if (!anyway && !declaration_is_due())
		return;
	LWLockAcquire(list_lock, LW_EXCLUSIVE);
	if (anyway || declaration_is_due())
		end = declare(shared->list);
	LWLockRelease(list_lock);
	if (end != InvalidXLogRecPtr)
		XLogFlush(end);
}

/* Declares the list again if that is due.  An idle primary writes nothing. */
void
replicate_repeat_list(void)
{
	static TimestampTz last_look;
	TimestampTz now = GetCurrentTimestamp();
	bool looks = TimestampDifferenceExceeds(last_look, now, REPEAT_INTERVAL);

	if (looks)
		last_look = now;
	declare_if_due(looks && GetXLogInsertRecPtr() > pg_atomic_read_u64(&shared->declared_to));
}

/* Puts the setting into effect, and returns whether that was a change. */
bool
replicate_follow_setting(void)
{
	const char *wanted = replicate_wanted_list();
	XLogRecPtr end = InvalidXLogRecPtr;

	if (strcmp(wanted, shared->list) == 0 && shared->next_list[0] == '\0')
		return false;

	LWLockAcquire(list_lock, LW_EXCLUSIVE);
	strlcpy(shared->next_list, wanted, CHANNEL_LIST_SIZE);
	lists_have_changed();
	LWLockRelease(list_lock);

	/* A sender announces itself to inflight.c before it reads the version. */
	StartTransactionCommand();
	if (wanted[0] != '\0')
		inflight_await_all();
	AbortCurrentTransaction();

	LWLockAcquire(list_lock, LW_EXCLUSIVE);
	if (!RecoveryInProgress())
		end = declare(wanted);
	strlcpy(shared->list, wanted, CHANNEL_LIST_SIZE);
	shared->next_list[0] = '\0';
	lists_have_changed();
	LWLockRelease(list_lock);
	if (end != InvalidXLogRecPtr)
		XLogFlush(end);
	return true;
}

static void
update_entries(void)
{
	MemoryContext caller;
	char *list;
	char *next_list;
	uint64 version;

	if (entries_version == pg_atomic_read_u64(&shared->version))
		return;
	LWLockAcquire(list_lock, LW_SHARED);
	version = pg_atomic_read_u64(&shared->version);
	list = pstrdup(shared->list);
	next_list = pstrdup(shared->next_list);
	LWLockRelease(list_lock);

	list_free_deep(entries);
	entries = NIL;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	channel_list_parse(list, &entries);
	channel_list_parse(next_list, &entries);
	MemoryContextSwitchTo(caller);
	entries_version = version;
}

static void
write_part(RecordKind kind, Span body)
{
	RecordHeader header = {kind, records_written, GetTopFullTransactionId(), MyDatabaseId,
						   MyProcPid};

	if (!is_sender)
	{
		LWLockAcquire(list_lock, LW_SHARED);
		pg_atomic_write_u64(&shared->senders[my_backend_number()],
							(uint64) MyDatabaseId << 32 | XidFromFullTransactionId(header.xid));
		LWLockRelease(list_lock);
		is_sender = true;
	}
	record_write(&header, body);
	records_written++;
	test_step("replicate-written");
}

static void
write_chunk(StringInfo chunk, RecordKind *kind)
{
	if (chunk->len > 0)
		write_part(*kind, (Span){chunk->data, chunk->len});
	resetStringInfo(chunk);
	*kind = RECORD_MESSAGES;
}

static bool
is_covered(const Message *message, Coverage *last)
{
	CHECK_FOR_INTERRUPTS();
	if (!spans_equal(last->channel, message_channel(message)))
	{
		last->channel = message_channel(message);
		last->covered = channel_list_covers(entries, last->channel, false);
	}
	return last->covered;
}

/*
 * Refuses a transaction that no queue could take, even if nobody listens here: a
 * standby cannot refuse it.
 */
static void
check_size(const Mailing *mailing)
{
	Coverage last = {{"", 0}};
	uint64 size = 0;

	foreach_message(message, mailing)
	{
		if (is_covered(message, &last))
			size += message_size(message);
	}
	if (transaction_could_fit(size))
		return;
	counter_add(COUNTER_REFUSALS, 1);
	ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("too many notifications on replicated channels"),
					errdetail("This transaction's notifications need %llu kB.",
							  (unsigned long long) size / 1024),
					errhint("Send fewer in one transaction, or increase \"%s\".",
							"fastnotify.max_queue_size")));
}

static void
write_messages(const Mailing *mailing)
{
	Coverage last = {{"", 0}};
	RecordKind kind = RECORD_MESSAGES;
	StringInfoData chunk;

	update_entries();
	if (!transaction_could_fit((char *) mailing->end - (char *) mailing->first))
		check_size(mailing);
	initStringInfo(&chunk);
	foreach_message(message, mailing)
	{
		Message *copy;

		if (!is_covered(message, &last))
			continue;

		/* A standby has no other way to get what went through core. */
		appendBinaryStringInfo(&chunk, (const char *) message, message_size(message));
		copy = (Message *) (chunk.data + chunk.len - message_size(message));
		copy->is_copy = false;
		copy->route = 0;
		if (message->kind != MESSAGE_PLAIN || message->channel_length > MAX_SHORT_NAME)
			kind = RECORD_EXTENDED;
		if (chunk.len >= CHUNK_SIZE)
			write_chunk(&chunk, &kind);
	}
	write_chunk(&chunk, &kind);
}

static void
write_drop(const DroppedObject *dropped)
{
	write_part(RECORD_DROP, (Span){(const char *) dropped, sizeof(DroppedObject)});
}

/*
 * Announces a transaction that drops something, so that a change of the list waits for
 * it as for a sender.
 */
static void
announce_drop(const DroppedObject *dropped)
{
	if (!announced_drop)
		inflight_announce(MyDatabaseId, NULL, 0);
	announced_drop = true;
}

/* Writes the records of a committing transaction, which publish.c has announced if it sends. */
static void
write_transaction(void)
{
	static bool has_looked;
	Mailing mailing;
	bool sends = outbox_get(&mailing);

	if (!sends)
		dropped_objects_visit(announce_drop);
	if (likely(!replicate_is_on()) || RecoveryInProgress())
		return;

	/*
	 * Every process looks once, so a base backup's own connection for WAL gets the list into
	 * that backup.
	 */
	if (!has_looked ||
		(TransactionIdIsValid(GetTopTransactionIdIfAny()) && declaration_seems_due()))
		declare_if_due(false);
	has_looked = true;

	if (sends)
		write_messages(&mailing);
	dropped_objects_visit(write_drop);
}

static void
end_transaction(bool committed)
{
	if (unlikely(announced_drop))
		inflight_withdraw();
	announced_drop = false;
	if (likely(!is_sender))
		return;
	pg_atomic_write_u64(&shared->senders[my_backend_number()], 0);
	is_sender = false;
	records_written = 0;
}

const Participant replicate_participant = {.pre_commit = write_transaction,
										   .at_end = end_transaction};

const Module replicate_module = {.set_up_shmem = set_up_shmem};
