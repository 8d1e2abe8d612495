/*
 * evict.c
 *	  Ends listeners that can no longer get all that is meant for them.
 *
 * Whoever evicts a listener frees its backlog, so nothing depends on the victim
 * running.  The victim may be anywhere, and only SIGTERM reaches a backend
 * everywhere; it then finds the reason here, and puts that into the message.
 */
#include "postgres.h"

#include <signal.h>

#include "base/compat.h"
#include "base/counters.h"
#include "base/shared.h"
#include "store/evict.h"
#include "store/inbox.h"

typedef struct Explanation
{
	int sqlstate;
	const char *message;
	const char *hint;
} Explanation;

static const Explanation explanations[] = {
	[EVICT_QUEUE_FULL] = {ERRCODE_PROGRAM_LIMIT_EXCEEDED,
						  "terminating connection because the fastnotify queue is full and this "
						  "listener is furthest behind",
						  "Notifications were discarded. See \"fastnotify.on_queue_full\" and "
						  "\"fastnotify.max_queue_size\"."},
	[EVICT_OBJECT_DROPPED] = {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
							  "terminating connection because extension \"fastnotify\" was "
							  "dropped",
							  "Reconnect and use LISTEN, or create the extension again."},
	[EVICT_NOT_REPLICATED] =
		{ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
		 "terminating connection because the primary no longer replicates a channel that it listens on",
		 "Check that the primary loads fastnotify, and its \"fastnotify.replicate_channels\"."},
	[EVICT_NOT_STORED] =
		{ERRCODE_PROGRAM_LIMIT_EXCEEDED,
		 "terminating connection because its notifications could not be stored in the fastnotify queue",
		 "Notifications were discarded. The standby's log has the reason."},
	[EVICT_WAL_LOST] =
		{ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
		 "terminating connection because WAL with its notifications could not be read",
		 "Reconnect and resynchronize. If the WAL was removed too soon, increase \"wal_keep_size\" on the standby."},
};

/* For each backend number: the victim's pid in the upper half, and the reason. */
static pg_atomic_uint64 *notices;

static bool is_evicted; /* is this backend ending for that reason? */

static void
set_up_shmem(bool is_new)
{
	notices = shared_struct("fastnotify evictions", MaxBackends * sizeof(pg_atomic_uint64));
	for (int i = 0; i < MaxBackends && is_new; i++)
		pg_atomic_init_u64(&notices[i], 0);
}

/* Returns why this backend is being terminated, or NULL if it was not evicted. */
static const Explanation *
take_explanation(void)
{
	uint64 notice;

	if (MyBackendType != B_BACKEND || MyProc == NULL || my_backend_number() < 0)
		return NULL;
	notice = pg_atomic_exchange_u64(&notices[my_backend_number()], 0);
	if (notice >> 32 != (uint64) MyProcPid)
		return NULL;
	is_evicted = true;
	return &explanations[(uint32) notice];
}

bool
evict_is_ending_me(void)
{
	return is_evicted;
}

static void
explain_termination(ErrorData *edata)
{
	const Explanation *explanation;

	if (edata->elevel == FATAL && edata->sqlerrcode == ERRCODE_ADMIN_SHUTDOWN &&
		(explanation = take_explanation()) != NULL)
	{
		edata->sqlerrcode = explanation->sqlstate;
		edata->message = pstrdup(explanation->message);
		edata->hint = pstrdup(explanation->hint);
	}
}

/*
 * Returns the body of an ErrorResponse, with the reason in it if it reports an eviction.  The
 * function above has not seen the error if log_min_messages keeps it out of the log.
 */
Span
evict_explain_to_client(Span body)
{
	const char *end = body.data + body.length;
	const Explanation *explanation = NULL;
	StringInfoData rewritten;

	for (const char *field = body.data; field < end && *field != '\0'; field += strlen(field) + 1)
		if (*field == PG_DIAG_SQLSTATE &&
			strcmp(field + 1, unpack_sql_state(ERRCODE_ADMIN_SHUTDOWN)) == 0)
			explanation = take_explanation();
	if (explanation == NULL)
		return body;

	initStringInfo(&rewritten);
	for (const char *field = body.data; *field != '\0'; field += strlen(field) + 1)
		if (*field != PG_DIAG_SQLSTATE && *field != PG_DIAG_MESSAGE_PRIMARY)
			appendBinaryStringInfo(&rewritten, field, strlen(field) + 1);
	appendStringInfo(&rewritten, "%c%s%c%c%s%c%c%s%c", PG_DIAG_SQLSTATE,
					 unpack_sql_state(explanation->sqlstate), '\0', PG_DIAG_MESSAGE_PRIMARY,
					 explanation->message, '\0', PG_DIAG_MESSAGE_HINT, explanation->hint, '\0');
	return (Span){rewritten.data, rewritten.len + 1};
}

/* Terminates a listening backend, and leaves it the reason. */
void
evict_backend(int backend, int32 pid, EvictReason reason)
{
	pg_atomic_exchange_u64(&notices[backend], (uint64) pid << 32 | reason);
	if (kill(pid, SIGTERM) == 0 && reason == EVICT_QUEUE_FULL)
		counter_add(COUNTER_DISCONNECTS, 1);
}

/* Closes an inbox, if it is open, and tells its readers.  Cannot fail. */
void
evict(int inbox, EvictReason reason)
{
	InboxStatus status = inbox_status(inbox);

	if (status.open)
		consumer_of(inbox)->evict((InboxRef){inbox, status.generation}, reason);
}

/* Discards what an inbox holds for listens that have yet to commit.  Returns false if nothing. */
bool
evict_uncommitted(int inbox)
{
	const Consumer *consumer = consumer_of(inbox);

	return consumer->discard_uncommitted != NULL && consumer->discard_uncommitted(inbox);
}

/* Does that for the inbox that holds most. */
bool
evict_uncommitted_of_largest(void)
{
	int largest = 0;

	for (int inbox = 1; inbox < inbox_count(); inbox++)
		if (inbox_size(inbox) > inbox_size(largest))
			largest = inbox;
	return evict_uncommitted(largest);
}

/* Evicts the inboxes that cannot outlive an object that was dropped.  Cannot fail. */
void
evict_dependents(const DroppedObject *object)
{
	for (int inbox = 0; inbox < inbox_count(); inbox++)
	{
		const Consumer *consumer = consumer_of(inbox);
		InboxStatus status = inbox_status(inbox);

		if (status.open && consumer->depends_on != NULL &&
			consumer->depends_on(inbox, status.dbid, status.role, object))
			evict(inbox, EVICT_OBJECT_DROPPED);
	}
}

/* Acts on the transaction's drops, while the dropped objects are still locked. */
static void
evict_after_drops(bool committed)
{
	if (committed)
		dropped_objects_visit(evict_dependents);
}

const Participant evict_participant = {.at_end = evict_after_drops};

const Module evict_module = {.set_up_shmem = set_up_shmem, .before_logging = explain_termination};
