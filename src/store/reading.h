/*
 * reading.h
 *	  Takes notifications out of an inbox.
 *
 * Reading takes two steps: inbox_peek() copies notifications out, and inbox_consume()
 * removes them.  Nothing is held in between, so a reader that fails has nothing to release.
 */
#ifndef FASTNOTIFY_READING_H
#define FASTNOTIFY_READING_H

#include "lib/stringinfo.h"

#include "base/message.h"
#include "store/consumer.h"
#include "store/run.h"
#include "store/stream.h"

/* What a reader asks for. */
typedef struct Peek
{
	uint64 position; /* how many of the inbox's notifications come before the first one wanted */
	uint64 max_count;
	uint64 max_bytes; /* approximate; at least one notification is returned */
	bool continues;	  /* does it only lengthen the last peek, whose start may yet be consumed? */
	bool avoids_files;
	bool reads_on; /* will this process go on to read all that is pending? */
} Peek;

typedef enum PeekResult
{
	PEEK_OK,
	PEEK_GONE,	 /* the inbox was closed, or the position consumed */
	PEEK_BEYOND, /* the position has not been reached */
	PEEK_ON_DISK /* it avoids files, and has come to one or run out of memory */
} PeekResult;

/* Precedes each message of a batch. */
typedef struct Notification
{
	uint64 stamp; /* its transaction's place in the order; see stamp.h */
	CommitStamp commit;
} Notification;

/*
 * Private copies of some notifications, in order.  All zeroes is an empty batch.  Its buffer
 * is made in the memory context of the first peek, and serves later ones too.
 */
typedef struct Batch
{
	uint64 pending; /* in the whole inbox */
	uint64 count;
	bool splits_transaction; /* does the last one's transaction go on? */
	Holdup holdup;			 /* for an empty batch */
	StringInfoData buffer;
} Batch;

/* What a reader is done with. */
typedef struct Consumed
{
	uint64 position;		 /* after the last notification */
	uint64 discarded;		 /* how many were not delivered */
	TimestampTz last_commit; /* of the last notification or the next; zero if not known */
	TimestampTz time;		 /* of the delivery; zero for now */
} Consumed;

extern PeekResult inbox_peek(InboxRef ref, const Peek *peek, Batch *batch);
extern uint64 inbox_consume(InboxRef ref, const Consumed *consumed);

/* The message has the sender's pid. */
static inline const Message *
notification_message(const Notification *notification)
{
	return (const Message *) (notification + 1);
}

static inline size_t
notification_size(const Message *message)
{
	return MAXALIGN(sizeof(Notification) + message_size(message));
}

static inline const Notification *
notification_after(const Notification *notification)
{
	return (const Notification *) ((const char *) notification +
								   notification_size(notification_message(notification)));
}

#define foreach_notification(notification, batch)                                                  \
	for (const Notification *notification = (const Notification *) (batch)->buffer.data;           \
		 (const char *) notification < (batch)->buffer.data + (batch)->buffer.len;                 \
		 notification = notification_after(notification))

#endif
