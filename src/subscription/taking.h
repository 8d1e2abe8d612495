/*
 * taking.h
 *	  A take that is under way, as its parts share it.
 */
#ifndef FASTNOTIFY_TAKING_H
#define FASTNOTIFY_TAKING_H

#include "subscription/claims.h"

/* One call stops after about this many bytes, whatever its max_count. */
#define MAX_CALL_BYTES ((uint64) 64 * 1024 * 1024)

/* Receives the rows of a fetch or a take.  It is called in a short-lived memory context. */
typedef struct RowSink
{
	void (*put)(Cursor id, const SourceItem *item, int attempts, void *arg);
	void *arg;
} RowSink;

/* One go through a subscription.  Without a sink it only looks for a row, and holds nothing. */
typedef struct Take
{
	Reader *reader;
	const RowSink *sink;
	uint64 max_count;
	TimestampTz now;
	TimestampTz due_by;	 /* rows that fall due later are passed over */
	uint64 clock;		 /* of the holds, before anything was read */
	struct Order *order; /* if the subscription is ordered */

	uint64 rows;
	uint64 bytes;
	TimestampTz oldest;	  /* of the rows' commit times */
	TimestampTz next_due; /* of what it has passed over */
	bool has_retried;	  /* has it returned a row that had been made to wait? */
	bool is_closed;		  /* has it had to stop before it was full? */
	bool lacks_holds;	  /* is that because no more keys can be held? */
	bool has_doubted;	  /* has it passed over a row that a new attempt may get? */
	bool leaves_more;	  /* may another taker find something? */
} Take;

static inline bool
take_wants_more(const Take *take)
{
	return !take->is_closed && take->rows < take->max_count && take->bytes < MAX_CALL_BYTES;
}

/* Tells whether something with this time must wait, and if so remembers until when. */
static inline bool
take_must_wait_for(Take *take, TimestampTz due)
{
	if (likely(due <= take->due_by))
		return false;
	take->next_due = Min(take->next_due, due);
	return true;
}

/* Returns a row that is held.  One that has failed before ends the take. */
static inline void
take_put(Take *take, const SourceItem *item, int32 failures)
{
	if (take->sink != NULL)
		take->sink->put((Cursor){take->reader->source.token, item->position + 1}, item,
						failures + 1, take->sink->arg);
	take->oldest = take->rows++ == 0 ? item->commit_time : Min(take->oldest, item->commit_time);
	take->bytes += item->channel.length + item->payload.length;
	take->has_retried |= failures > 1;
	take->is_closed |= failures > 0;
}

#endif
