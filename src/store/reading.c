/*
 * reading.c
 *	  Takes messages out of an inbox.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "fastnotify.h"
#include "store/reading.h"

Reading reading;

static PeekResult
collect_slices(Inbox *inbox, const Peek *peek)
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
		if (reading.count == peek->max_count || bytes >= peek->max_bytes ||
			reading.nslices == MAX_SLICES)
			return PEEK_OK;

		average = entry->bytes / entry->count + 1;
		count = Min(entry->count - skip, peek->max_count - reading.count);
		count = Min(count, (peek->max_bytes - bytes) / average + 1);

		parcel_retain(entry->parcel, 1);
		reading.slices[reading.nslices++] =
			(Slice){entry->parcel, entry->parcel->count - entry->count + skip, count};
		reading.count += count;
		bytes += count * average;
		if (skip + count < entry->count)
			return PEEK_OK;
		skip = 0;
	}
	return skip == 0 ? PEEK_OK : PEEK_BEYOND;
}

/* Fills "reading", which the caller then releases, also after an error. */
PeekResult
inbox_peek(int number, const Peek *peek)
{
	Inbox *inbox = inbox_at(number);
	PeekResult result = PEEK_GONE;

	Assert(reading.nslices == 0);
	reading.count = 0;

	LWLockAcquire(inbox_lock(number), LW_SHARED);
	reading.pending = inbox->status.pending;
	if (inbox_is_opening(inbox, peek->since) && peek->position >= inbox->status.position)
		result = collect_slices(inbox, peek);
	LWLockRelease(inbox_lock(number));
	return result;
}

void
reading_release(void)
{
	while (reading.nslices > 0)
		parcel_release(reading.slices[--reading.nslices].parcel);
}

/*
 * Removes the messages before a position that inbox_peek() has reached, and
 * returns their number.  Cannot fail.
 */
uint64
inbox_consume(int number, const Consumed *consumed)
{
	Inbox *inbox = inbox_at(number);
	dlist_head garbage = DLIST_STATIC_INIT(garbage);
	TimestampTz now = GetCurrentTimestamp();
	uint64 position = consumed->position;
	uint64 count = 0;

	LWLockAcquire(inbox_lock(number), LW_EXCLUSIVE);
	if (inbox_is_opening(inbox, consumed->since) && inbox->status.position < position)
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
