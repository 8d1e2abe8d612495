/*
 * carry.c
 *	  A courier writes from a listener's inbox to its socket.
 *
 * It makes one write, which does not block, and consumes only what that write has begun.
 * Everything else is the listener's to deal with: a full socket, a broken one, a notification
 * that needs its private state, and backlog on disk, for which all other listeners would wait.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/counters.h"
#include "base/test_step.h"
#include "courier/carry.h"
#include "courier/loan.h"
#include "privilege/changes.h"

#define MSG_NOTIFICATION 'A'
#define HEADER_LENGTH (1 + sizeof(uint32))

/* Both are kept for their buffers. */
static Batch batch;
static StringInfoData output;

static inline bool
is_cleared(const Loan *loan, const Message *message)
{
	return likely(message->kind == MESSAGE_PLAIN) ||
		   (message->kind == MESSAGE_EVENT &&
			(loan->terms.hears_all_events || clearance_covers(&loan->clearance, message)));
}

/* Makes the messages for the start of the batch, as far as a courier may send them. */
static void
encode_batch(const Loan *loan)
{
	if (output.data == NULL)
		initStringInfo(&output);
	resetStringInfo(&output);

	foreach_notification(notification, &batch)
	{
		const Message *message = notification_message(notification);
		Span body = response_body(message);

		if (notification->stamp < loan->terms.last_change || !courier_takes(message) ||
			!is_cleared(loan, message))
			break;
		enlargeStringInfo(&output, HEADER_LENGTH + body.length);
		pq_writeint8(&output, MSG_NOTIFICATION);
		pq_writeint32(&output, sizeof(uint32) + body.length);
		appendBinaryStringInfoNT(&output, body.data, body.length);
	}
}

/*
 * Consumes the notifications that begin in the first "sent" bytes of the output, and leaves
 * the rest of the last one in the loan.  Returns their number.  Cannot fail.
 */
static uint64
settle(Loan *loan, size_t sent, Round *round)
{
	size_t end = 0;
	uint64 count = 0;

	foreach_notification(notification, &batch)
	{
		if (end >= sent)
			break;
		end += HEADER_LENGTH + response_body(notification_message(notification)).length;
		round_add(round, notification, true);
		count++;
	}
	round_count(round);
	counter_add(COUNTER_DELIVERED_BY_COURIER, count);

	Assert(end - sent < MAX_CARRIED);
	loan->rest_length = end - sent;
	memcpy(loan->rest, output.data + sent, loan->rest_length);

	loan->terms.position += count;
	inbox_consume(loan->terms.inbox, &(Consumed){.position = loan->terms.position,
												 .last_commit = round->last_commit,
												 .time = round->time});
	return count;
}

/*
 * Makes one round for a listener that the caller has claimed.  Wherever this fails, the loan
 * and the inbox agree with what the socket has taken.
 */
Carried
carry(Loan *loan, pgsocket client, Round *round)
{
	Peek peek = {.position = loan->terms.position,
				 .max_count = PG_UINT64_MAX,
				 .max_bytes = ROUND_SIZE,
				 .avoids_files = true};
	uint64 count = 0;
	ssize_t sent;

	Assert(loan->rest_length == 0);
	if (inbox_peek(loan->terms.inbox, &peek, &batch) == PEEK_ON_DISK ||
		!rights_epoch_holds(loan->terms.rights_epoch))
		return CARRIED_ENOUGH;
	if (batch.count == 0)
		return CARRIED_ALL;
	encode_batch(loan);
	if (output.len == 0)
		return CARRIED_ENOUGH;
	test_step("courier-peeked");

	/* Like every client socket, this one is in non-blocking mode. */
	HOLD_INTERRUPTS();
	round->time = GetCurrentTimestamp();
	sent = send(client, output.data, output.len, 0);
	if (sent > 0)
		count = settle(loan, sent, round);
	RESUME_INTERRUPTS();
	test_step("courier-written");

	if (count < batch.count || loan->rest_length > 0)
		return CARRIED_ENOUGH;
	return count < batch.pending || batch.splits_transaction ? CARRIED_SOME : CARRIED_ALL;
}
