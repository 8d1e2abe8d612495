/*
 * delivery.c
 *	  Writes what is in this backend's inbox to its client.
 *
 * Each round copies some messages into the connection's send buffer, which never
 * blocks, and consumes them before it flushes.  A client that does not read
 * therefore pins nothing that could not be spilled or evicted.
 */
#include "postgres.h"

#include "libpq/libpq.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/message.h"
#include "base/test_step.h"
#include "courier/loan.h"
#include "courier/office.h"
#include "courier/round.h"
#include "group/membership.h"
#include "latch_wakeup.h"
#include "privilege/audience.h"
#include "privilege/refusals.h"
#include "session/beside_core.h"
#include "session/client_socket.h"
#include "session/delivery.h"
#include "session/listen_rights.h"
#include "session/listen_state.h"
#include "session/reloads.h"
#include "store/inbox.h"
#include "store/reading.h"
#include "store/tidy.h"

static InboxRef inbox;
static uint64 inbox_position;
static uint64 last_stamp; /* of what this backend has itself taken from the inbox */
static Batch batch;		  /* kept only for its buffer, in TopMemoryContext */
static bool running;
static bool filters_by_rights; /* as of the last check_rights() */
static Pause pause_state;
static bool suits_courier; /* would a courier have sent the last notification? */

/* Starts reading from an inbox that has just been opened. */
void
delivery_start(InboxRef opened)
{
	inbox = opened;
	inbox_position = 0;
	suits_courier = true;
	pause_state = (Pause){0};
	if (batch.buffer.data == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		initStringInfo(&batch.buffer);
		MemoryContextSwitchTo(caller);
	}
}

bool
delivery_is_running(void)
{
	return running;
}

uint64
delivery_last_stamp(void)
{
	return last_stamp;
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

/* Puts a message into the send buffer, or returns false if the client has had it already. */
static pg_attribute_always_inline bool
put_message(const Message *message, uint64 stamp, bool convert, bool own_inbox)
{
	Span body = response_body(message);
	StringInfoData converted;
	bool put;

	if (convert)
	{
		convert_body(&converted, message);
		body = (Span){converted.data, converted.len};
	}
	put = !(own_inbox && twin_from_inbox(message, body, stamp));
	if (put)
		pq_putmessage_noblock('A', body.data, body.length);
	if (convert)
		pfree(converted.data);
	return put;
}

/* Ends the session if it has lost the right to a listen.  May run a transaction. */
static void
check_rights(void)
{
	listens_check_rights();
	filters_by_rights = listens_need_filter();
}

static bool
needs_conversion(void)
{
	return pg_get_client_encoding() != GetDatabaseEncoding();
}

/* Puts out a watched table's message, after any reload that is due.  Returns false if it is not for the client. */
static pg_noinline bool
put_event(const Message *message, Oid group_role, bool convert)
{
	Message *reload;

	if (message->kind == MESSAGE_GAP)
	{
		listens_note_gap(message);
		return false;
	}
	if (OidIsValid(group_role) ? !audience_admits(group_role, message)
							   : !listens_may_have_event(message))
		return false;
	if ((reload = reload_before(message)) != NULL)
	{
		put_message(reload, 0, convert, false);
		pfree(reload);
	}
	return put_message(message, 0, convert, false);
}

/*
 * Puts the batch into the send buffer and adds it to the round.  Returns how many it left out.
 * The role is that of the worker group which the batch is from, or invalid for our own inbox.
 */
static uint64
put_batch(Oid group_role, Round *round)
{
	bool own_inbox = !OidIsValid(group_role);
	bool convert = needs_conversion();
	uint64 discarded = 0;

	test_step("deliver-peeked");
	check_rights();
	round->time = GetCurrentTimestamp();
	foreach_notification(notification, &batch)
	{
		const Message *message = notification_message(notification);
		uint64 stamp = notification->stamp;
		bool put;

		if (own_inbox && !listens_accept(message, stamp))
			put = false;
		else if (unlikely(message->kind != MESSAGE_PLAIN))
			put = put_event(message, group_role, convert);
		else
			put =
				(!own_inbox || !filters_by_rights || listens_may_hear(message_channel(message))) &&
				put_message(message, stamp, convert, own_inbox);
		round_add(round, notification, put);
		discarded += !put;
		if (own_inbox)
			last_stamp = stamp;
		suits_courier = courier_takes(message);
	}
	round_count(round);
	return discarded;
}

/* Fills the batch from the inbox.  Returns false if there is nothing to deliver for now. */
static bool
peek_batch(void)
{
	/* A full batch means backlog.  Each batch visits all of its channels, so larger ones cost less. */
	uint64 size = batch.buffer.len >= ROUND_SIZE ? 4 * ROUND_SIZE : ROUND_SIZE;

	inbox_peek(inbox, &(Peek){inbox_position, PG_UINT64_MAX, size, .reads_on = true}, &batch);
	return batch.count > 0;
}

/* Puts the batch into the send buffer, and takes it out of the inbox. */
static void
deliver_batch(Round *round)
{
	Consumed done;

	/* The client may be slow to take this; let other members have the jobs. */
	groups_set_idle(false);

	done.discarded = put_batch(InvalidOid, round);
	done.position = inbox_position + batch.count;
	done.last_commit = round->last_commit;
	done.time = round->time;
	test_step("deliver-written");
	inbox_consume(inbox, &done);
	tidy_after_freeing();
	inbox_position = done.position;
	refusals_report();
}

/*
 * Delivers what was pending at the start, as far as it is committed.  Later
 * senders signal again, so a flood cannot keep the client from being served.
 */
static void
drain_inbox(Round *round)
{
	uint64 wanted = PG_UINT64_MAX;

	while (peek_batch())
	{
		deliver_batch(round);
		wanted = Min(wanted, batch.pending);
		wanted -= Min(wanted, batch.count);
		if (wanted == 0 && !batch.splits_transaction)
			return;
		pq_flush();
		CHECK_FOR_INTERRUPTS();
	}
}

/* Cuts the batch off after a stamp, and returns whether there was more. */
static bool
cut_batch(uint64 stamp)
{
	uint64 count = 0;

	foreach_notification(notification, &batch)
	{
		if (notification->stamp > stamp)
		{
			batch.count = count;
			batch.buffer.len = (const char *) notification - batch.buffer.data;
			return true;
		}
		count++;
	}
	return false;
}

/*
 * Delivers up to a stamp and no further, whether the listener is signalled or not.  Returns the pid
 * of a sender that is still committing and keeps it from getting there, or zero.
 */
int32
delivery_run_up_to(uint64 stamp)
{
	bool is_done = false;

	running = true;
	groups_set_idle(false);
	while (!is_done && peek_batch())
	{
		is_done = cut_batch(stamp);
		if (batch.count > 0)
			deliver_batch(&(Round){0});
		pq_flush();
		CHECK_FOR_INTERRUPTS();
	}
	running = false;

	if (is_done || !inbox_has_pending(inbox.number))
		return 0;
	return batch.holdup.stamp <= stamp ? batch.holdup.pid : 0;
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

/*
 * Claims jobs and sends them.  A job cannot be given back, so this first waits until
 * the client has room.
 */
static void
serve_groups(void)
{
	Oid role;

	flush_as_member();
	if (!client_is_writable())
	{
		groups_set_idle(false);
		client_await_writable();
	}
	check_rights();
	if (groups_claim(&batch, &role))
	{
		put_batch(role, &(Round){0});
		flush_as_member();
		refusals_report();
	}
}

/* Runs the state machine once, and may leave it SIGNALLED for a pause. */
static void
run(bool may_pause)
{
	Round round = {0};

	/* A round begins with a check of its own, but a member must pass one before it is idle. */
	if (!wakeup_pending() || groups_count() > 0)
		check_rights();
	groups_set_idle(true);
	if (wakeup_begin())
	{
		running = true;
		test_step("deliver-begin");

		/* The wakeup may stand for a change of rights. */
		check_rights();
		if (groups_have_credit())
			serve_groups();
		drain_inbox(&round);
		if (groups_count() > 0)
		{
			flush_as_member();
			groups_set_idle(true);
			if (groups_have_credit())
				wakeup_again();
		}
		if (pause_after(&pause_state, may_pause ? &round : &(Round){0}))
			wakeup_again();
		test_step("deliver-finish");
		wakeup_finish();
		running = false;
	}
	Assert(pause_state.until == 0 || wakeup_pending());
	tidy_after_freeing();
	listens_forget_ended();
	beside_core_after_round();
}

/*
 * Delivers now, and ends any pause.  The end of the output may still be buffered.  The
 * caller has no transaction block open, and has made errors end the session.
 */
void
delivery_run(void)
{
	run(false);
}

/*
 * Likewise when a command has arrived.  What was committed before the client sent it goes ahead
 * of it, as in core, though a courier or a pause had yet to get there: the command may be an
 * UNLISTEN or a BEGIN.  A member of a worker group is about to be busy, and takes no job.
 */
void
delivery_run_before_command(void)
{
	if (!wakeup_begin())
		return;
	running = true;
	check_rights();
	drain_inbox(&(Round){0});
	(void) pause_after(&pause_state, &(Round){0});
	if (groups_have_credit())
		wakeup_again();
	wakeup_finish();
	running = false;
}

/*
 * Likewise for a listener that is idle, which may pause instead.  Returns whether it pauses:
 * it then sleeps although it is SIGNALLED, until a timer wakes it.  A member of a worker group
 * never does, since its jobs could go to no other member meanwhile.
 */
bool
delivery_run_idle(void)
{
	if (pause_is_over(&pause_state))
		run(groups_count() == 0);
	if (pause_state.until == 0)
		return false;
	pause_start_timer(&pause_state);
	return true;
}

/*
 * Makes a loan for the coming sleep, and returns whether it did.  That includes the socket if a
 * courier could do all that a wakeup would need.  After a notification that a courier would have
 * handed back, more are likely to follow, and those arrive sooner without the detour.
 */
bool
delivery_lend(void)
{
	LoanTerms terms;

	if (groups_count() > 0)
	{
		loan_not_wanted();
		return false;
	}
	if (loan_is_skipped())
		return false;
	terms = (LoanTerms){.inbox = inbox,
						.position = inbox_position,
						.last_change = listen_state.last_change,
						.rights_epoch = listens_checked_epoch(),
						.hears_all_events = listens_hear_all_events()};
	return loan_begin(&terms, listens_clearance(),
					  suits_courier && !client_is_encrypted() && !needs_conversion() &&
						  !filters_by_rights && !twins_are_remembered());
}

void
delivery_take_back(void)
{
	loan_end(&inbox_position);
}
