/*
 * client_comm.c
 *	  Follows a listener's protocol traffic, to deliver whenever it is idle.
 *
 * A listening backend wraps PqCommMethods.  It delivers ahead of each
 * ReadyForQuery that is outside a transaction block, and after flushing that
 * message it waits in client_wait(), where its latch is enough to wake it.
 *
 * It may also go to sleep in the server's own read with no transaction open:
 * after input that gets no ReadyForQuery, or where client_wait() cannot be used.
 * Whenever that is possible, it asks to be woken by the catch-up signal.  An idle
 * backend answers that with an empty transaction, in which we deliver.  This is
 * slower, and takes locks that all backends share, so it stays the exception.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/async.h"
#include "libpq/libpq.h"
#include "libpq/pqsignal.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/sinval.h"
#include "tcop/tcopprot.h"
#include "utils/timeout.h"

#include "base/compat.h"
#include "base/message.h"
#include "courier/loan.h"
#include "courier/round.h"
#include "group/membership.h"
#include "latch_wakeup.h"
#include "session/beside_core.h"
#include "session/client_comm.h"
#include "session/client_socket.h"
#include "session/client_wait.h"
#include "session/delivery.h"
#include "session/heartbeat.h"
#include "session/listen_rights.h"
#include "session/listener_info.h"
#include "session/overdue.h"
#include "store/evict.h"

/* The messages that we watch for in the server's output. */
#define MSG_BIND_COMPLETE '2'
#define MSG_CLOSE_COMPLETE '3'
#define MSG_COMMAND_COMPLETE 'C'
#define MSG_ERROR 'E'
#define MSG_NOTIFICATION 'A'
#define MSG_READY_FOR_QUERY 'Z'

/*
 * Input that ends in a ReadyForQuery, an open transaction or an error: Query,
 * FunctionCall, Sync, Parse, Bind, Describe and Execute.
 */
#define INPUT_THAT_IS_ANSWERED "QFSPBDE"

/* After so many rounds in a row, a backend looks for input that only GSSAPI may know of. */
#define MAX_ROUNDS_IN_A_ROW 16

static const PQcommMethods *inner;
static PQcommMethods wrapper;

/* Has an error been put into the output since the last flush? */
static bool is_reporting_error;

/*
 * Where the backend is in its exchange with the client:
 *
 *	  DETACHED -> BOUND -> READY -> COMMAND [-> BOUND] -> READY ...
 *
 * A ReadyForQuery that is not followed by client_wait() leads straight to COMMAND, or changes
 * nothing if it is in a transaction block.
 * Any state but DETACHED can be left for SERVING, which returns to COMMAND or BOUND.
 */
typedef enum ClientState
{
	CLIENT_DETACHED, /* it listens on nothing */
	CLIENT_COMMAND,	 /* the server is reading or running a command */
	CLIENT_BOUND,	 /* likewise, and a portal from a Bind may still exist */
	CLIENT_READY,	 /* ReadyForQuery is buffered, and client_wait() follows its flush */
	CLIENT_SERVING	 /* we are delivering or waiting, and ignore our own output */
} ClientState;

/* Where an idle listener sleeps. */
typedef enum SleepPlace
{
	SLEEP_IN_SERVER, /* in the server's own read, to be woken by signal */
	SLEEP_IN_CLIENT_WAIT
} SleepPlace;

static ClientState state = CLIENT_DETACHED;
static SleepPlace sleep_place = SLEEP_IN_SERVER;

/* Of the rounds that answer signals. */
static bool had_input;		/* was the client's input waiting when the last one began? */
static int rounds_in_a_row; /* that each left another due */
static uint32 vain_yields;	/* for input, since the last command or the end of a flood */

/* What end_serving() restores. */
static ClientState saved_state;
static bool saved_exit_on_any_error;

/*
 * Makes errors end the session, and holds off cancels.  An idle client expects no
 * error that is not fatal, since that would be followed by another ReadyForQuery, and
 * a cancel has nothing to cancel.
 */
static void
begin_serving(void)
{
	Assert(state == CLIENT_COMMAND || state == CLIENT_BOUND);
	saved_state = state;
	state = CLIENT_SERVING;
	saved_exit_on_any_error = ExitOnAnyError;
	ExitOnAnyError = true;
	HOLD_CANCEL_INTERRUPTS();
}

static void
end_serving(void)
{
	RESUME_CANCEL_INTERRUPTS();
	ExitOnAnyError = saved_exit_on_any_error;
	Assert(state == CLIENT_SERVING);
	state = saved_state;
}

/*
 * Tells whether the SIGQUIT handler is running, which sends a last message from wherever the
 * backend was.  Nothing else adds that signal to the server's set.
 */
static bool
is_quitting(void)
{
	return sigismember(&BlockSig, SIGQUIT) == 1;
}

static bool
is_attached(void)
{
	return state != CLIENT_DETACHED;
}

static bool
is_watching(void)
{
	return is_attached() && state != CLIENT_SERVING && whereToSendOutput == DestRemote &&
		   !proc_exit_inprogress && !is_quitting();
}

/*
 * Prepares for a sleep in the server's own read.  What came before the request
 * sent no signal, and any transaction swallows one, so we may have to raise it.
 */
static void
rely_on_signal(void)
{
	wakeup_by_signal(true);
	if (wakeup_pending() || groups_are_busy() || heartbeat_is_due())
	{
		catchupInterruptPending = true;
		SetLatch(MyLatch);
	}
}

/* Moves the sleep into client_wait() once there is traffic on the fast path. */
static void
note_traffic(void)
{
	if (sleep_place == SLEEP_IN_SERVER && wakeup_pending() && client_wait_is_possible())
		sleep_place = SLEEP_IN_CLIENT_WAIT;
}

static void
deliver_before_ready(void)
{
	uint64 own = overdue_own();

	/* The server has just started this timer, but we are not idle yet. */
	bool pause_timer = (own != 0 || wakeup_pending()) && get_timeout_active(IDLE_SESSION_TIMEOUT);

	if (pause_timer)
		disable_timeout(IDLE_SESSION_TIMEOUT, false);
	begin_serving();
	delivery_run();
	if (own > delivery_last_stamp())
		overdue_await_own(own);
	if (notifyInterruptPending)
		ProcessNotifyInterrupt(false);
	twins_forget_unneeded();
	end_serving();
	if (pause_timer)
		enable_timeout_after(IDLE_SESSION_TIMEOUT, IdleSessionTimeout);
}

static void
before_ready_for_query(bool in_block)
{
	/* Portals last until the end of the transaction. */
	if (!in_block)
		state = CLIENT_COMMAND;
	listener_info_set_in_block(in_block);
	heartbeat_schedule();
	note_traffic();
	if (sleep_place == SLEEP_IN_CLIENT_WAIT)
		wakeup_by_signal(false);
	if (in_block)
	{
		overdue_note_command();
		return;
	}

	deliver_before_ready();
	overdue_note_idle();
	if (sleep_place == SLEEP_IN_CLIENT_WAIT)
		state = CLIENT_READY;
}

/*
 * Marks a group member as busy after a Close.  Drivers put one ahead of a Parse, which
 * can wait for a lock before any hook runs.  If no more input follows, the signal
 * makes the member idle again.
 */
static void
after_close(void)
{
	groups_set_idle(false);
	rely_on_signal();
}

/*
 * Delivers ahead of a notification from core.  What was sent through core during a LISTEN's
 * transaction may be in the inbox only, and is older than all that core has.
 */
static void
deliver_older_copies(void)
{
	if (!beside_core_inbox_is_older() || !is_watching() || state == CLIENT_READY)
		return;

	/* Core is in the middle of a read, so the copies that await it must stay remembered. */
	notifyInterruptPending = true;
	begin_serving();
	delivery_run();
	end_serving();
}

static int
wrapped_putmessage(char type, const char *data, size_t length)
{
	if (!loan_permits_output())
		return EOF;
	if (type == MSG_NOTIFICATION)
	{
		deliver_older_copies();
		if (!delivery_is_running())
		{
			listens_check_rights();
			if (twin_from_core((Span){data, length}))
				return 0;
		}
	}
	else if (type == MSG_ERROR)
	{
		Span body = evict_explain_to_client((Span){data, length});

		is_reporting_error = true;
		return inner->putmessage(type, body.data, body.length);
	}
	else if (is_watching())
	{
		if (type == MSG_READY_FOR_QUERY)
			before_ready_for_query(data[0] != 'I');
		else if (type == MSG_BIND_COMPLETE)
			state = CLIENT_BOUND;
		else if (type == MSG_CLOSE_COMPLETE && !IsTransactionOrTransactionBlock())
			after_close();
		else if (type == MSG_COMMAND_COMPLETE && state == CLIENT_BOUND &&
				 !IsTransactionOrTransactionBlock())
			rely_on_signal();
	}
	return inner->putmessage(type, data, length);
}

static void
wait_for_input(void)
{
	int next;

	begin_serving();
	next = client_wait();
	end_serving();

	if (next > 0 && strchr(INPUT_THAT_IS_ANSWERED, next) != NULL)
	{
		overdue_note_command();
		groups_set_idle(false);
	}
	else
		rely_on_signal();
}

/*
 * Sends what is buffered.  While the server waits for a client that does not read, it answers no
 * barrier, so one frozen listener would hold up a promotion, or the replay of any DROP DATABASE.
 * Between commands we know that it is safe to answer, and wait for the socket ourselves.
 *
 * That is not so for an error.  A FATAL one can be raised in the middle of a write.  The server
 * then refuses any further write without saying so, and we would wait for ever.
 */
static int
flush_output(void)
{
	bool is_between_commands =
		!is_reporting_error &&
		(state == CLIENT_SERVING || (is_watching() && !IsTransactionOrTransactionBlock()));
	int result;

	is_reporting_error = false;

	/* A client that does not read must not keep an evicted backend from exiting. */
	if (evict_is_ending_me())
		return inner->flush_if_writable();
	if (!is_between_commands || InterruptHoldoffCount > 0 || proc_exit_inprogress || is_quitting())
		return inner->flush();

	while ((result = inner->flush_if_writable()) == 0 && inner->is_send_pending())
		client_await_room();

	/* This makes the socket blocking again, for the read that we may have interrupted. */
	return result != 0 ? result : inner->flush();
}

static int
wrapped_flush(void)
{
	bool wait = state == CLIENT_READY;
	int result;

	if (wait)
		state = CLIENT_COMMAND;

	result = flush_output();
	if (result != 0 || !is_watching() || IsTransactionOrTransactionBlock())
		return result;

	if (wait)
		wait_for_input();
	else
		rely_on_signal();
	return result;
}

/*
 * Makes this backend ready to be woken.  If no fast-path traffic is expected, its
 * idle loop stays the server's own until some arrives.
 */
void
client_attach(bool expect_traffic)
{
	if (inner == NULL)
	{
		keepalives_enable();
		inner = PqCommMethods;
		wrapper = *inner;
		wrapper.putmessage = wrapped_putmessage;
		wrapper.flush = wrapped_flush;
		PqCommMethods = &wrapper;
	}
	if (state == CLIENT_DETACHED)
	{
		wakeup_attach();
		overdue_start();
		listener_info_set_in_block(false);
		state = CLIENT_BOUND; /* for all we know */
	}
	if (expect_traffic && client_wait_is_possible())
		sleep_place = SLEEP_IN_CLIENT_WAIT;
}

/*
 * Stops following the traffic.  The wrapper stays, because another library may have
 * wrapped it.
 */
void
client_detach(void)
{
	state = CLIENT_DETACHED;
	sleep_place = SLEEP_IN_SERVER;
	wakeup_detach();
	loan_not_wanted();
	twins_forget_unneeded();
}

/*
 * Delivers up to a stamp, in a transaction that is about to commit, and waits for the senders in
 * the way.  Only that wait can be cancelled; see overdue.c.
 */
void
client_deliver_overdue(uint64 stamp)
{
	if (!is_watching())
		return;
	PG_TRY();
	{
		for (;;)
		{
			int32 sender;

			begin_serving();
			sender = overdue_deliver(stamp);
			end_serving();
			if (sender == 0)
				break;
			overdue_await_sender(sender);
		}
	}
	PG_FINALLY();
	{
		overdue_finish();
		listens_doubt_rights();
	}
	PG_END_TRY();
}

/*
 * Delivers in the empty transaction with which an idle backend answers the signal.  No
 * other transaction commits in the middle of reading a command.  Interrupts are not
 * yet held here, so a backend that has to wait for its client can still be terminated.
 */
static void
deliver_if_signalled(void)
{
	if (!is_watching() || !pq_is_reading_msg())
		return;
	note_traffic();
	begin_serving();
	had_input = client_has_input();
	delivery_run();
	heartbeat_send_if_due();
	pq_flush();
	end_serving();
}

/*
 * Arranges for the next round after one that answered a signal.  The server answers signals until
 * none is pending, and reads only then, which under a flood would be never.  So once a round has
 * delivered all that came before the client's input, a timer raises the next signal.
 */
static void
after_signalled_round(void)
{
	bool is_due = catchupInterruptPending || wakeup_pending() || groups_are_busy();

	/* The server also answers signals after it has read, with the input out of our sight. */
	bool awaits_read = had_input || vain_yields > 0;

	if (!is_due)
		vain_yields = 0;
	rounds_in_a_row = is_due ? rounds_in_a_row + 1 : 0;
	if (is_due &&
		(awaits_read || (!client_wait_is_possible() && rounds_in_a_row >= MAX_ROUNDS_IN_A_ROW)))
	{
		rounds_in_a_row = 0;
		catchupInterruptPending = false;
		pause_start_yield_timer(vain_yields);
		vain_yields += awaits_read;
	}
	else
		rely_on_signal();
}

/*
 * Asks for the signal where no ReadyForQuery may follow: after an error, the server
 * skips input up to a Sync that may never come.
 */
static void
after_transaction(bool committed)
{
	if (is_attached())
		enlist(CONCERN_LISTENING);
	if (!pq_is_reading_msg())
		vain_yields = 0;
	if (!is_watching())
		return;
	if (committed && wakeup_is_by_signal() && pq_is_reading_msg())
		after_signalled_round();
	else if (!committed || wakeup_is_by_signal())
		rely_on_signal();
}

static void
before_commit(void)
{
	overdue_note_commit();
	deliver_if_signalled();
}

const Participant client_participant = {
	.pre_commit = before_commit, .after_locks = after_transaction, .has_work = is_attached};
