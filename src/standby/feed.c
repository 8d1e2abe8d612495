/*
 * feed.c
 *	  Gives a standby's listeners what is meant for them, or ends them.
 *
 * The follower publishes as any sender does, in a transaction of its own.  But the
 * real one has committed and cannot be refused, so what would fail a sender ends
 * the listeners here.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "base/channel_list.h"
#include "base/compat.h"
#include "base/message.h"
#include "send/publish.h"
#include "shmem_dir.h"
#include "standby/feed.h"
#include "store/evict.h"
#include "store/inbox.h"
#include "store/stream.h"

/* Lasts until publish_finish(). */
static Mailing mailing;

/* Ends the listeners that "list" does not cover, in one database or, if that is invalid, all. */
void
evict_uncovered(const char *list, Oid dbid, EvictReason reason)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "fastnotify eviction", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	List *entries = channel_list_entries(list);
	uint64 generation = inbox_next_generation();
	List *channels = registry_channels();
	ListCell *cell;

	foreach(cell, channels)
	{
		const ChannelInfo *channel = lfirst(cell);

		if ((OidIsValid(dbid) && channel->key.dbid != dbid) ||
			channel_list_covers_key(entries, &channel->key))
			continue;

		/* An inbox that was opened since may have another owner, who checks for itself. */
		for (int i = 0; i < channel->count; i++)
			if (inbox_status(channel->registrations[i].inbox).generation < generation)
				evict(channel->registrations[i].inbox, reason);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Ends the listeners of a stream. */
static void
evict_listeners(Stream *stream)
{
	uint64 generation = inbox_next_generation();
	List *inboxes = NIL;
	ListCell *cell;

	LWLockAcquire(stream_lock(stream), LW_SHARED);
	foreach_registration(registration, stream)
	{
		if (registration->end == NO_END)
			inboxes = lappend_int(inboxes, registration->intake->inbox);
	}
	LWLockRelease(stream_lock(stream));
	foreach(cell, inboxes)
		if (inbox_status(lfirst_int(cell)).generation < generation)
			evict(lfirst_int(cell), EVICT_NOT_STORED);
	list_free(inboxes);
}

static void
evict_recipients(void)
{
	Span channel = {"", 0};

	foreach_message(message, &mailing)
	{
		Stream *matches[MAX_MATCHES];
		ChannelKey key;

		if (spans_equal(channel, message_channel(message)))
			continue;
		channel = message_channel(message);
		channel_key_init(&key, mailing.dbid, channel, false);
		for (int i = registry_lookup(&key, matches) - 1; i >= 0; i--)
		{
			evict_listeners(matches[i]);
			registry_unpin(matches[i]);
		}
	}
}

/* Is the error that was caught from a user's cancel, or from a conflict with recovery? */
bool
error_is_cancellation(void)
{
	return geterrcode() == ERRCODE_QUERY_CANCELED ||
		   geterrcode() == ERRCODE_T_R_SERIALIZATION_FAILURE;
}

/* Publishes the mailing, or ends its recipients.  Returns false if it was cancelled instead. */
static bool
try_to_publish(void)
{
	volatile bool cancelled = false;

	PG_TRY();
	{
		StartTransactionCommand();
		publish_begin(&mailing);
	}
	PG_CATCH();
	{
		cancelled = error_is_cancellation();
		HOLD_INTERRUPTS();
		EmitErrorReport();
		AbortCurrentTransaction();
		MemoryContextSwitchTo(TopMemoryContext);
		FlushErrorState();
		if (!cancelled)
			evict_recipients();
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();
	return !cancelled;
}

/*
 * Tells whether anyone listens in a database.  Whoever starts later can already see
 * the commit.
 */
static bool
has_listeners(Oid dbid)
{
	for (int inbox = 0; inbox < inbox_count(); inbox++)
	{
		InboxStatus status = inbox_status(inbox);

		if (status.open && status.dbid == dbid)
			return true;
	}
	return false;
}

void
feed_begin(Pending *pending, XLogRecPtr commit)
{
	if (pending->is_complete && pending->size > 0 && pending->messages == NULL &&
		has_listeners(pending->first.dbid) && !pending_load(pending, commit))
		evict_uncovered("", pending->first.dbid, EVICT_NOT_STORED);
	if (!pending->is_complete || pending->messages == NULL)
		return;
	mailing = (Mailing){pending->first.dbid, pending->first.pid, (Message *) pending->messages,
						(Message *) (pending->messages + pending->size)};
	while (!try_to_publish())
		CHECK_FOR_INTERRUPTS();
}

void
feed_finish(const Pending *pending)
{
	ListCell *cell;

	if (IsTransactionState())
	{
		publish_finish(true, pending->first.xid);
		CommitTransactionCommand();
		MemoryContextSwitchTo(TopMemoryContext);
	}
	if (!pending->is_complete)
		evict_uncovered("", pending->first.dbid, EVICT_WAL_LOST);
	foreach(cell, pending->drops)
		evict_dependents(lfirst(cell));
}
