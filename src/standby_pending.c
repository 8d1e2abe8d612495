/*
 * standby_pending.c
 *	  The transactions whose records the reader has met, and not yet their end.
 *
 * Records are written just before the commit, so these are only the transactions
 * that were committing at one moment, and a list will do.  Their messages take as
 * much memory here as they did in their senders.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "drops.h"
#include "standby_pending.h"

#define pending_at(iter) dlist_container(Pending, link, (iter).cur)

/* Oldest first.  Everything is in TopMemoryContext. */
static dlist_head pendings = DLIST_STATIC_INIT(pendings);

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
add_messages(Pending *pending, Span messages)
{
	if (pending->used + messages.length > pending->capacity)
	{
		pending->capacity = Max(pending->used + messages.length, 2 * pending->capacity);
		pending->messages = pending->messages == NULL
								? MemoryContextAllocHuge(TopMemoryContext, pending->capacity)
								: repalloc_huge(pending->messages, pending->capacity);
	}
	memcpy(pending->messages + pending->used, messages.data, messages.length);
	pending->used += messages.length;
}

static void
add_drop(Pending *pending, Span dropped)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	pending->drops =
		lappend(pending->drops, memcpy(palloc(sizeof(Dropped)), dropped.data, sizeof(Dropped)));
	MemoryContextSwitchTo(caller);
}

/* For any record but a list.  One that is malformed leaves its transaction incomplete. */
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
	if (header->kind == RECORD_MESSAGES)
		add_messages(pending, record->body);
	else
		add_drop(pending, record->body);
}

/* The senders that a list names are incomplete until their first record turns up. */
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

/* A list can name a sender after its commit record.  The next list clears that up. */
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
	if (pending->messages != NULL)
		pfree(pending->messages);
	list_free_deep(pending->drops);
	pfree(pending);
}

void
pending_forget_all(void)
{
	while (!dlist_is_empty(&pendings))
		pending_forget(dlist_head_element(Pending, link, &pendings));
}
