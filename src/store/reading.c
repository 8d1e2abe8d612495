/*
 * reading.c
 *	  Takes messages out of an inbox.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "store/frames.h"
#include "store/inbox.h"
#include "store/reading.h"

/* Bounds how long a reader holds the lock. */
#define MAX_SLICES 256

/* Some messages of a parcel, to which the reader holds a reference. */
typedef struct Slice
{
	Parcel *parcel;
	uint32 first;
	uint32 count;
} Slice;

typedef struct Slices
{
	uint64 count; /* of their messages */
	int nslices;
	Slice slices[MAX_SLICES];
} Slices;

static PeekResult
collect_slices(Inbox *inbox, const Peek *peek, Slices *found)
{
	uint64 skip = peek->position - inbox->status.position;
	uint64 bytes = 0;
	dlist_iter iter;

	dlist_foreach(iter, &inbox->entries)
	{
		const InboxEntry *entry = dlist_container(InboxEntry, link, iter.cur);
		uint64 average;
		uint64 count;

		if (entry->state != ENTRY_COMMITTED)
			break;
		if (skip >= entry->count)
		{
			skip -= entry->count;
			continue;
		}
		if (found->count == peek->max_count || bytes >= peek->max_bytes ||
			found->nslices == MAX_SLICES)
			return PEEK_OK;

		average = entry->bytes / entry->count + 1;
		count = Min(entry->count - skip, peek->max_count - found->count);
		count = Min(count, (peek->max_bytes - bytes) / average + 1);

		parcel_retain(entry->parcel, 1);
		found->slices[found->nslices++] =
			(Slice){entry->parcel, entry->parcel->count - entry->count + skip, count};
		found->count += count;
		bytes += count * average;
		if (skip + count < entry->count)
			return PEEK_OK;
		skip = 0;
	}
	return skip == 0 ? PEEK_OK : PEEK_BEYOND;
}

static void
release_slices(int code, Datum arg)
{
	Slices *found = (Slices *) DatumGetPointer(arg);

	while (found->nslices > 0)
		parcel_release(found->slices[--found->nslices].parcel);
}

static void
copy_slices(const Slices *found, uint64 max_bytes, Batch *batch)
{
	for (int i = 0; i < found->nslices && batch->buffer.len < max_bytes; i++)
	{
		const Slice *slice = &found->slices[i];
		FrameReader reader;

		frames_begin_read(&reader, slice->parcel, slice->first);
		for (uint32 rest = slice->count; rest > 0 && batch->buffer.len < max_bytes; rest--)
		{
			const Message *message = frames_next_message(&reader);
			Notification *copy;

			enlargeStringInfo(&batch->buffer, notification_size(message));
			copy = (Notification *) (batch->buffer.data + batch->buffer.len);
			*copy = (Notification){reader.frame.epoch, reader.frame.stamp};
			memcpy(copy + 1, message, message_size(message));
			batch->buffer.len += notification_size(message);
			batch->count++;
		}
		batch->splits_transaction = reader.index - reader.remaining < slice->parcel->count;
	}
}

/* Replaces the batch's contents with the committed notifications from a position on. */
PeekResult
inbox_peek(InboxRef ref, const Peek *peek, Batch *batch)
{
	Inbox *inbox = inbox_at(ref.number);
	volatile PeekResult result = PEEK_GONE;
	Slices found;

	if (batch->buffer.data == NULL)
		initStringInfo(&batch->buffer);
	batch->count = batch->buffer.len = found.count = found.nslices = 0;
	batch->splits_transaction = false;

	LWLockAcquire(inbox_lock(ref.number), LW_SHARED);
	batch->pending = inbox->status.pending;
	if (inbox_is_current(inbox, ref.generation) && peek->position >= inbox->status.position)
		result = collect_slices(inbox, peek, &found);
	LWLockRelease(inbox_lock(ref.number));

	PG_ENSURE_ERROR_CLEANUP(release_slices, PointerGetDatum(&found));
	{
		copy_slices(&found, peek->max_bytes, batch);
	}
	PG_END_ENSURE_ERROR_CLEANUP(release_slices, PointerGetDatum(&found));
	release_slices(0, PointerGetDatum(&found));
	return result;
}

/*
 * Removes the messages before a position that inbox_peek() has reached, and
 * returns their number.  Cannot fail.
 */
uint64
inbox_consume(InboxRef ref, const Consumed *consumed)
{
	int number = ref.number;
	Inbox *inbox = inbox_at(number);
	dlist_head garbage = DLIST_STATIC_INIT(garbage);
	TimestampTz now = GetCurrentTimestamp();
	uint64 position = consumed->position;
	uint64 count = 0;

	LWLockAcquire(inbox_lock(number), LW_EXCLUSIVE);
	if (inbox_is_current(inbox, ref.generation) && inbox->status.position < position)
	{
		count = position - inbox->status.position;
		for (uint64 rest = count; rest > 0;)
		{
			InboxEntry *entry = inbox_first_entry(inbox);

			Assert(entry->state == ENTRY_COMMITTED);
			if (entry->count > rest)
			{
				inbox_trim(inbox, entry, rest, consumed->last_commit);
				break;
			}
			rest -= entry->count;
			inbox_unlink(inbox, entry, &garbage);
		}
		inbox->status.position = position;
		inbox->status.delivered += count - consumed->discarded;
		inbox->status.last_delivery = now;
	}
	LWLockRelease(inbox_lock(number));
	entries_release(&garbage);
	return count;
}
