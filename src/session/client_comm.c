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
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/sinval.h"
#include "tcop/tcopprot.h"
#include "utils/timeout.h"

#include "fastnotify.h"
#include "group/membership.h"
#include "latch_wakeup.h"
#include "session/client_comm.h"
#include "session/client_wait.h"
#include "session/delivery.h"
#include "session/listener_info.h"
#include "session/twins.h"

/* The messages that we watch for in the server's output. */
#define MSG_BIND_COMPLETE '2'
#define MSG_CLOSE_COMPLETE '3'
#define MSG_COMMAND_COMPLETE 'C'
#define MSG_NOTIFICATION 'A'
#define MSG_READY_FOR_QUERY 'Z'

/*
 * Input that ends in a ReadyForQuery, an open transaction or an error: Query,
 * FunctionCall, Sync, Parse, Bind, Describe and Execute.
 */
#define INPUT_THAT_IS_ANSWERED "QFSPBDE"

static const PQcommMethods *inner;
static PQcommMethods wrapper;

static bool listening;
static bool use_own_wait; /* may client_wait() replace the server's read? */
static bool serving;	  /* between begin_serving() and end_serving() */
static bool wait_at_flush;
static bool has_bound; /* is the extended protocol in use since the last ReadyForQuery? */

static bool saved_exit_on_any_error;

/*
 * While it is idle the client expects no error that is not fatal, since that would
 * be followed by another ReadyForQuery.  A cancel has nothing to cancel.
 */
static void
begin_serving(void)
{
	serving = true;
	saved_exit_on_any_error = ExitOnAnyError;
	ExitOnAnyError = true;
	HOLD_CANCEL_INTERRUPTS();
}

static void
end_serving(void)
{
	RESUME_CANCEL_INTERRUPTS();
	ExitOnAnyError = saved_exit_on_any_error;
	serving = false;
}

static bool
is_watching(void)
{
	return listening && !serving && whereToSendOutput == DestRemote && !proc_exit_inprogress;
}

/*
 * Prepares for a sleep in the server's own read.  What came before the request
 * sent no signal, and any transaction swallows one, so we may have to raise it.
 */
static void
rely_on_signal(void)
{
	wakeup_by_signal(true);
	if (wakeup_pending() || groups_are_busy())
	{
		catchupInterruptPending = true;
		SetLatch(MyLatch);
	}
}

static void
note_traffic(void)
{
	if (!use_own_wait && wakeup_pending())
		use_own_wait = client_wait_is_possible();
}

static void
deliver_before_ready(void)
{
	/* The server has just started this timer, but we are not idle yet. */
	bool pause_timer = wakeup_pending() && get_timeout_active(IDLE_SESSION_TIMEOUT);

	if (pause_timer)
		disable_timeout(IDLE_SESSION_TIMEOUT, false);
	begin_serving();
	delivery_run();
	if (notifyInterruptPending)
		ProcessNotifyInterrupt(false);
	echo_settle();
	end_serving();
	if (pause_timer)
		enable_timeout_after(IDLE_SESSION_TIMEOUT, IdleSessionTimeout);
}

static void
before_ready_for_query(bool in_block)
{
	has_bound = false;
	listener_info_set_in_block(in_block);
	note_traffic();
	if (use_own_wait)
		wakeup_by_signal(false);
	if (in_block)
		return;

	deliver_before_ready();
	wait_at_flush = use_own_wait;
}

/*
 * Drivers put a Close ahead of a Parse, which can wait for a lock before any hook
 * runs.  If no more input follows, the signal makes this member idle again.
 */
static void
after_close(void)
{
	groups_set_idle(false);
	rely_on_signal();
}

static int
wrapped_putmessage(char type, const char *data, size_t length)
{
	if (type == MSG_NOTIFICATION)
	{
		if (!delivery_is_running() && echo_from_core((Span){data, length}))
			return 0;
	}
	else if (is_watching())
	{
		if (type == MSG_READY_FOR_QUERY)
			before_ready_for_query(data[0] != 'I');
		else if (type == MSG_BIND_COMPLETE)
			has_bound = true;
		else if (type == MSG_CLOSE_COMPLETE && !IsTransactionOrTransactionBlock())
			after_close();
		else if (type == MSG_COMMAND_COMPLETE && has_bound && !IsTransactionOrTransactionBlock())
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
		groups_set_idle(false);
	else
		rely_on_signal();
}

static int
wrapped_flush(void)
{
	bool wait = wait_at_flush;
	int result;

	wait_at_flush = false;
	result = inner->flush();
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
		inner = PqCommMethods;
		wrapper = *inner;
		wrapper.putmessage = wrapped_putmessage;
		wrapper.flush = wrapped_flush;
		PqCommMethods = &wrapper;
	}
	if (!listening)
	{
		wakeup_attach();
		listener_info_set_in_block(false);
	}
	listening = true;
	use_own_wait |= expect_traffic && client_wait_is_possible();
}

/* The wrapper stays, because another library may have wrapped it. */
void
client_detach(void)
{
	listening = use_own_wait = false;
	echo_settle();
}

/*
 * Only a transaction that the server runs while it is idle commits in the middle
 * of reading a command.  Interrupts are not yet held here, so a backend that has to
 * wait for its client can still be terminated.
 */
void
client_before_commit(void)
{
	if (!is_watching() || !pq_is_reading_msg())
		return;
	note_traffic();
	begin_serving();
	delivery_run();
	pq_flush();
	end_serving();
}

/* After an error, the server may skip input up to a Sync that never comes. */
void
client_after_transaction(bool committed)
{
	if (is_watching() && (!committed || wakeup_is_by_signal()))
		rely_on_signal();
}
