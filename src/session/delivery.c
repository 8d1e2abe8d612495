/*
 * delivery.c
 *	  Writes what is in this backend's inbox to its client.
 *
 * Each round copies some messages into the connection's send buffer, which never
 * blocks, and gives up its references before it flushes.  A client that does not
 * read therefore pins nothing that could not be spilled or evicted.
 */
#include "postgres.h"

#include "libpq/libpq.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/timestamp.h"

#include "base/counters.h"
#include "fastnotify.h"
#include "group/membership.h"
#include "latch_wakeup.h"
#include "session/client_wait.h"
#include "session/delivery.h"
#include "session/listens.h"
#include "session/twins.h"
#include "store/frames.h"
#include "store/reading.h"

/* About what a socket takes in one call; the send buffer grows to this. */
#define ROUND_SIZE (64 * 1024)

static uint64 inbox_since;
static uint64 inbox_position;
static bool running;

/* To be called when the backend's inbox has been opened. */
void
delivery_start(uint64 since)
{
	inbox_since = since;
	inbox_position = 0;
}

bool
delivery_is_running(void)
{
	return running;
}

static void
conversion_context(void *arg)
{
	errcontext("delivering a notification from the server process with PID %d",
			   (int) pg_ntoh32(((const Message *) arg)->pid));
}

static void
convert_body(StringInfo body, const Message *message)
{
	ErrorContextCallback context = {error_context_stack, conversion_context, (void *) message};

	error_context_stack = &context;
	initStringInfo(body);
	appendBinaryStringInfo(body, (const char *) &message->pid, sizeof(message->pid));
	pq_sendstring(body, message_channel(message).data);
	pq_sendstring(body, message_payload(message).data);
	error_context_stack = context.previous;
}

/* Returns false if the client has had it already. */
static bool
put_message(const Message *message, uint64 epoch, bool convert, bool own_inbox)
{
	Span body = {(const char *) &message->pid, sizeof(message->pid) + message_bytes(message) + 2};
	StringInfoData converted;
	bool put;

	if (convert)
	{
		convert_body(&converted, message);
		body = (Span){converted.data, converted.len};
	}
	put = !(own_inbox && echo_from_inbox(message, body, epoch));
	if (put)
		pq_putmessage_noblock('A', body.data, body.length);
	if (convert)
		pfree(converted.data);
	return put;
}

/*
 * Puts the current reading into the send buffer, and adds what it did to "done".
 * Returns how many messages remain in the parcel where it stopped.  A worker
 * group's reading is already consumed, and must be put whole.
 */
static uint32
put_reading(bool own_inbox, Consumed *done)
{
	bool convert = pg_get_client_encoding() != GetDatabaseEncoding();
	TimestampTz now;
	size_t bytes = 0;
	uint32 unread = 0;
	bool full = false;

	test_step("deliver-peeked");
	now = GetCurrentTimestamp();
	for (int i = 0; i < reading.nslices && !full; i++)
	{
		const Slice *slice = &reading.slices[i];
		FrameReader reader;
		uint64 pushed = 0;

		frames_begin_read(&reader, slice->parcel, slice->first);
		for (uint32 rest = slice->count; rest > 0 && !full; rest--)
		{
			const Message *message = frames_next_message(&reader);
			uint64 epoch = reader.frame.epoch;

			if ((!own_inbox || !listens_changed_since(epoch) || listens_accept(message, epoch)) &&
				put_message(message, epoch, convert, own_inbox))
				pushed++;
			else
				done->discarded++;
			done->position++;

			bytes += message_size(message);
			full = own_inbox && bytes >= ROUND_SIZE;
			if (reader.remaining == 0 || rest == 1 || full)
			{
				done->last_commit = reader.frame.stamp.time;
				counters_add_pushed(pushed, now - done->last_commit);
				pushed = 0;
			}
		}
		unread = slice->parcel->count - reader.index + reader.remaining;
	}
	return unread;
}

/*
 * Delivers what was pending at the start, as far as it is not in doubt.  Later
 * senders signal again, so a flood cannot keep the client from being served.
 */
static void
drain_inbox(void)
{
	uint64 wanted = PG_UINT64_MAX;

	for (;;)
	{
		Peek peek = {inbox_since, inbox_position, wanted, ROUND_SIZE};
		Consumed done = {inbox_since, inbox_position};
		uint32 unread;

		inbox_peek(my_backend_number(), &peek);
		if (reading.count == 0)
			return;

		/* The client may be slow to take this; let other members have the jobs. */
		groups_set_idle(false);

		unread = put_reading(true, &done);
		test_step("deliver-written");
		inbox_consume(my_backend_number(), &done);
		reading_release();

		wanted = Min(wanted, reading.pending) - (done.position - inbox_position);
		inbox_position = done.position;

		/* If some doubt has ended meanwhile, the count can run out inside a transaction. */
		wanted = Max(wanted, unread);
		if (wanted == 0)
			return;
		pq_flush();
		CHECK_FOR_INTERRUPTS();
	}
}

/* Sends what is buffered.  A member that would have to wait for its client is not idle. */
static void
flush_as_member(void)
{
	pq_flush_if_writable();
	if (pq_is_send_pending())
	{
		groups_set_idle(false);
		pq_flush();
	}
	CHECK_FOR_INTERRUPTS();
}

/* A job cannot be given back, so one is claimed only when the client has room for it. */
static void
serve_groups(void)
{
	Consumed done = {0};

	flush_as_member();
	if (!client_is_writable())
	{
		groups_set_idle(false);
		client_await_writable();
	}
	if (groups_claim())
	{
		put_reading(false, &done);
		reading_release();
		flush_as_member();
	}
}

/*
 * Runs the state machine once.  The end of the output may still be buffered.  The
 * caller has no transaction block open, and has made errors end the session.
 */
void
delivery_run(void)
{
	groups_set_idle(true);
	if (wakeup_begin())
	{
		running = true;
		test_step("deliver-begin");
		if (groups_have_credit())
			serve_groups();
		drain_inbox();
		if (groups_count() > 0)
		{
			flush_as_member();
			groups_set_idle(true);
			if (groups_have_credit())
				wakeup_again();
		}
		test_step("deliver-finish");
		wakeup_finish();
		running = false;
	}
	echo_settle();
	listens_forget_ended();
}
