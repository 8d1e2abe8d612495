/*
 * pending.c
 *	  The transactions whose records the follower has met, and not yet their end.
 *
 * Records are written just before the commit, so these are only the transactions
 * that were committing at one moment, and a list will do.  Their messages are kept in
 * memory while they are few.  Otherwise they are left in the WAL, and are read
 * again if they are wanted at the commit.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/compat.h"
#include "base/dropped_objects.h"
#include "base/message.h"
#include "base/settings.h"
#include "standby/pending.h"
#include "standby/wal_source.h"

/* Bounds the messages in memory of all open transactions together. */
#define MAX_KEPT (4 * 1024 * 1024)

#define pending_at(iter) dlist_container(Pending, link, (iter).cur)

/* Oldest first.  Everything is in TopMemoryContext. */
static dlist_head pendings = DLIST_STATIC_INIT(pendings);
static size_t kept;

Pending *
pending_find(TransactionId xid)
{
	dlist_iter iter;

	dlist_foreach(iter, &pendings)
	{
		if (pending_at(iter)->xid == xid)
			return pending_at(iter);
	}
	return NULL;
}

static Pending *
find_or_create(TransactionId xid, XLogRecPtr start)
{
	Pending *pending = pending_find(xid);

	if (pending == NULL)
	{
		pending = MemoryContextAlloc(TopMemoryContext, sizeof(Pending));
		*pending = (Pending){.xid = xid, .start = start};
		dlist_push_tail(&pendings, &pending->link);
	}
	return pending;
}

static void
free_messages(Pending *pending)
{
	if (pending->messages == NULL)
		return;
	pfree(pending->messages);
	pending->messages = NULL;
	kept -= pending->size;
}

static void
add_messages(Pending *pending, Span messages)
{
	size_t offset = pending->size;

	if (kept + messages.length > MAX_KEPT)
		free_messages(pending);
	else if (offset == 0)
		pending->messages = MemoryContextAlloc(TopMemoryContext, messages.length);
	else if (pending->messages != NULL)
		pending->messages = repalloc(pending->messages, offset + messages.length);

	pending->size += messages.length;
	if (pending->messages == NULL)
		return;
	memcpy(pending->messages + offset, messages.data, messages.length);
	kept += messages.length;
}

/*
 * Fetches messages that were left in the WAL, and leaves wal_source.c after the
 * record that starts at "commit".  Returns false if there is no room for them.
 */
bool
pending_load(Pending *pending, XLogRecPtr commit)
{
	XLogReaderState *wal;
	size_t offset = 0;

	if (pending->size <= SETTING_BYTES(max_queue_size))
		pending->messages = MemoryContextAllocExtended(TopMemoryContext, pending->size,
													   MCXT_ALLOC_HUGE | MCXT_ALLOC_NO_OOM);
	if (pending->messages == NULL)
		return false;
	kept += pending->size;

	wal_source_seek(pending->start);
	while ((wal = wal_source_next()) != NULL && wal->ReadRecPtr < commit)
	{
		Record record;

		CHECK_FOR_INTERRUPTS();
		if (XLogRecGetXid(wal) != pending->xid || !record_is_ours(wal))
			continue;
		record = record_read(wal);
		if (!record_has_messages(record.header.kind) || record.body.length > pending->size - offset)
			continue;
		memcpy(pending->messages + offset, record.body.data, record.body.length);
		offset += record.body.length;
	}
	pending->is_complete = offset == pending->size;
	return true;
}

static void
add_drop(Pending *pending, Span dropped)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	pending->drops = lappend(
		pending->drops, memcpy(palloc(sizeof(DroppedObject)), dropped.data, sizeof(DroppedObject)));
	MemoryContextSwitchTo(caller);
}

/* Adds any record but a list to its transaction, which a malformed one leaves incomplete. */
void
pending_add_record(XLogReaderState *wal, const Record *record)
{
	const RecordHeader *header = &record->header;
	Pending *pending = find_or_create(XLogRecGetXid(wal), wal->ReadRecPtr);
	bool in_sequence = header->kind != RECORD_MALFORMED && header->number == pending->records;

	if (pending->records++ == 0)
	{
		pending->first = *header;
		pending->is_complete = true;
	}
	pending->is_complete &= in_sequence;
	if (!pending->is_complete || record->body.length == 0)
		return;
	if (record_has_messages(header->kind))
		add_messages(pending, record->body);
	else
		add_drop(pending, record->body);
}

/* Adds the senders that a list names.  They are incomplete until their first record turns up. */
void
pending_add_senders(XLogReaderState *wal, const Record *list)
{
	for (uint32 i = 0; i < list->header.number; i++)
	{
		SenderId sender = record_sender(list, i);

		find_or_create(sender.xid, wal->ReadRecPtr)->first.dbid = sender.dbid;
	}
}

static bool
names_sender(const Record *list, TransactionId xid)
{
	for (uint32 i = 0; i < list->header.number; i++)
		if (record_sender(list, i).xid == xid)
			return true;
	return false;
}

/*
 * Forgets the senders that only an earlier list named, which it can do after their
 * commit record.
 */
void
pending_keep_senders(const Record *list)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &pendings)
	{
		if (pending_at(iter)->records == 0 && !names_sender(list, pending_at(iter)->xid))
			pending_forget(pending_at(iter));
	}
}

XLogRecPtr
pending_oldest(XLogRecPtr otherwise)
{
	return dlist_is_empty(&pendings) ? otherwise
									 : dlist_head_element(Pending, link, &pendings)->start;
}

void
pending_forget(Pending *pending)
{
	dlist_delete(&pending->link);
	free_messages(pending);
	list_free_deep(pending->drops);
	pfree(pending);
}

void
pending_forget_all(void)
{
	while (!dlist_is_empty(&pendings))
		pending_forget(dlist_head_element(Pending, link, &pendings));
}
