/*
 * reading.c
 *	  Takes notifications out of an inbox.
 *
 * A position counts messages in the merged order, so it can only be found by merging from a known
 * one.  An inbox knows three; see inbox.h.  That is enough for a reader that consumes what it has
 * just read, as a connection does, and for one that consumes where it has just started, as a
 * subscription's does, to see each message once.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/timestamp.h"

#include "store/file_io.h"
#include "store/frames.h"
#include "store/inbox.h"
#include "store/merge.h"
#include "store/places.h"
#include "store/reading.h"
#include "store/registration.h"

/* Merging so many messages again takes well under a millisecond. */
#define FAR_BEHIND 4096

/* A guess, for choosing how much to load. */
#define USUAL_MESSAGE_SIZE 128

/*
 * Tells whether a reader is so far behind the mark that the mark should stay for the others.  That is
 * a taker that retries the oldest message, while others have gone on.
 */
static bool
is_far_behind(const Inbox *inbox, uint64 position)
{
	return position + FAR_BEHIND < inbox->marked_at;
}

/* Moves the inbox's "read" places to a position.  Returns false if they do not get that far. */
static bool
seek(Merge *merge, uint64 position)
{
	Inbox *inbox = merge->inbox;
	const Message *message;

	if (position < inbox->read_at ||
		(inbox->read_at < inbox->marked_at && inbox->marked_at <= position))
	{
		merge_end(merge);
		if (is_far_behind(inbox, position))
			places_rewind_behind_mark(inbox);
		else
			places_rewind(inbox, position >= inbox->marked_at);
	}
	while (inbox->read_at < position && (message = merge_next(merge)) != NULL)
		merge_advance(merge, message);
	return inbox->read_at == position && !merge->has_failed;
}

/* Lets go of what was acknowledged at a position that the inbox did not know. */
static void
catch_up(Merge *merge)
{
	if (!seek(merge, merge->inbox->status.position))
		return;
	places_mark(merge->inbox);
	registrations_consume_marked(merge->inbox);
}

/* Adds a message to the batch.  If memory runs out, the inbox is in a good state for the abort. */
static void
add_to_batch(Batch *batch, const Message *message, const Frame *frame)
{
	StringInfo buffer = &batch->buffer;
	size_t size = notification_size(message);
	Notification *notification;

	if (buffer->len + size >= buffer->maxlen)
		enlargeStringInfo(buffer, size);
	notification = (Notification *) (buffer->data + buffer->len);
	*notification = (Notification){frame->stamp, frame->commit};
	((Message *) memcpy(notification + 1, message, message_size(message)))->pid =
		pg_hton32(frame->pid);
	buffer->len += size;
	batch->count++;
}

static PeekResult
fill_batch(Merge *merge, const Peek *peek, uint64 last_read_at, Batch *batch)
{
	Inbox *inbox = merge->inbox;
	const Message *message;

	if (peek->position > inbox->consumed_at + pg_atomic_read_u64(&inbox->intake.pending) ||
		!seek(merge, peek->position))
		return peek->position > inbox->reached ? PEEK_BEYOND : PEEK_OK;

	/* A reader that jumps ahead leaves the mark to the one behind it. */
	if (!peek->continues && peek->position <= last_read_at && !is_far_behind(inbox, peek->position))
		places_mark(inbox);

	while (batch->count < peek->max_count && batch->buffer.len < peek->max_bytes &&
		   (message = merge_next(merge)) != NULL)
	{
		add_to_batch(batch, message, &merge->frame);
		merge_advance(merge, message);
	}
	batch->splits_transaction = batch->count > 0 && merge_is_in_transaction(merge);
	return PEEK_OK;
}

/*
 * Replaces the batch's contents with the committed notifications from a position on.  A damaged
 * file raises an error, but only once all before the damage has been returned.
 */
PeekResult
inbox_peek(InboxRef ref, const Peek *peek, Batch *batch)
{
	Inbox *inbox = inbox_at(ref.number);
	uint64 count = Min(peek->max_count, PG_INT32_MAX);
	PeekResult result = PEEK_GONE;
	Merge merge;

	file_io_get_ready();
	if (batch->buffer.data == NULL)
		initStringInfo(&batch->buffer);
	batch->count = batch->pending = batch->buffer.len = 0;
	batch->splits_transaction = false;

	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	merge_begin(&merge, inbox,
				Min(Min(peek->max_bytes, count * USUAL_MESSAGE_SIZE), inbox_size(ref.number)));
	merge.avoids_files = peek->avoids_files;
	merge.reads_on = peek->reads_on;
	if (inbox_is_current(inbox, ref.generation) && peek->position >= inbox->status.position)
	{
		uint64 last_read_at = inbox->read_at;

		if (inbox->consumed_at < inbox->status.position)
			catch_up(&merge);
		result = fill_batch(&merge, peek, last_read_at, batch);
		batch->pending = pg_atomic_read_u64(&inbox->intake.pending);
	}
	batch->holdup = merge.holdup;
	merge_end(&merge);
	LWLockRelease(&inbox->lock);

	if (merge.has_failed && peek->avoids_files)
		return PEEK_ON_DISK;
	if (merge.has_failed && batch->count == 0)
		file_report(ERROR, &merge.problem);
	return result;
}

/*
 * Removes the messages before a position that inbox_peek() has reached, and returns their number.
 * Cannot fail.
 */
uint64
inbox_consume(InboxRef ref, const Consumed *consumed)
{
	Inbox *inbox = inbox_at(ref.number);
	TimestampTz now = consumed->time != 0 ? consumed->time : GetCurrentTimestamp();
	uint64 count = 0;

	LWLockAcquire(&inbox->lock, LW_EXCLUSIVE);
	if (inbox_is_current(inbox, ref.generation) && inbox->status.position < consumed->position)
	{
		Assert(consumed->position <= inbox->reached);
		count = consumed->position - inbox->status.position;
		inbox->status.position = consumed->position;
		inbox->status.delivered += count - consumed->discarded;
		inbox->status.last_delivery = now;
		inbox->last_commit = consumed->last_commit;

		if (inbox->read_at < inbox->marked_at && inbox->marked_at <= consumed->position)
			places_rewind(inbox, true);
		if (inbox->read_at <= consumed->position)
			places_mark(inbox);
		if (inbox->marked_at <= consumed->position)
			registrations_consume_marked(inbox);
	}
	LWLockRelease(&inbox->lock);
	return count;
}
