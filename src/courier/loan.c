/*
 * loan.c
 *	  The listener's side of lending its socket.
 *
 * A listener sends its descriptor to the courier once, under a new ticket.  From then on,
 * lending and taking back are one atomic operation each, on its state word.  It need not
 * wait for the descriptor to arrive: a courier writes only to one whose ticket is still the
 * loan's, and otherwise wakes the listener.  That is also why a backend number's next holder
 * never gets the last one's socket.
 */
#include "postgres.h"

#include <signal.h>
#include <sys/socket.h>

#include "common/pg_prng.h"
#include "libpq/libpq.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/timestamp.h"

#include "base/barrier.h"
#include "base/compat.h"
#include "base/test_step.h"
#include "base/wait_events.h"
#include "courier/loan.h"
#include "courier/offer.h"
#include "courier/office.h"
#include "courier/round.h"
#include "latch_wakeup.h"
#include "store/doorbell.h"

/* Who may write to the socket.  A signal handler reads this. */
typedef enum SocketState
{
	SOCKET_OURS,
	SOCKET_LENT,	   /* or we are waiting for the courier to let go */
	SOCKET_MID_MESSAGE /* we have it back, but only the rest of a message may follow */
} SocketState;

static volatile sig_atomic_t socket_state = SOCKET_OURS;

/*
 * If a notification and the client's answer both come within this many microseconds of a loan's
 * start, the listener is in a quick exchange.  Its backend hardly sleeps, and a courier only gets
 * in its way, so it then waits some number of times without lending.
 */
#define QUICK_EXCHANGE 200
#define SLEEPS_UNLENT 64

static NamedWait recall_wait = {"FastnotifyCourierWrite"};

static Loan *loan;
static int office_number = NO_OFFICE; /* the one that the loan names, or last named */
static Office *office;
static int sleeps_unlent;
static TimestampTz lent_at;
static uint64 offered_shift; /* in which the loan's ticket was offered */
static uint64 failed_shift;	 /* in which offering failed for good */

/* Tells whether a message is of the kind that a courier sends.  Others are left to the listener. */
bool
courier_takes(const Message *message)
{
	return !message->is_copy && 1 + sizeof(uint32) + response_body(message).length <= MAX_CARRIED;
}

/* Returns the pid of the courier to which a backend has lent its socket, or zero. */
int32
courier_of(int backend)
{
	int number = wakeup_lent_to(backend);

	return number == NO_OFFICE ? 0 : pg_atomic_read_u32(&office_at(number)->pid);
}

static void
ring(void)
{
	doorbell_ring(office_number, my_backend_number());
}

/* Makes the courier close our descriptor, if it has one. */
static void
withdraw_offer(void)
{
	if (pg_atomic_exchange_u64(&loan->ticket, 0) != 0)
		ring();
}

/*
 * Says that this backend has stopped listening, so that the last one lets the courier go.  While the
 * flag is set the courier sleeps with a timeout, so a client that listens for each request need not
 * wake it each time.
 */
void
loan_not_wanted(void)
{
	if (loan == NULL || loan->office == NO_OFFICE)
		return;
	loan->office = NO_OFFICE;
	sleeps_unlent = 0;
	if (pg_atomic_sub_fetch_u32(&office->listeners, 1) == 0 &&
		!pg_atomic_exchange_u32(&office->was_deserted, true))
		ring();
}

/* Leaves the loan as the backend number's next holder expects it. */
static void
withdraw_at_exit(int code, Datum arg)
{
	(void) loan_permits_output();
	loan_not_wanted();
	withdraw_offer();
}

/* Ends the connection now, however long the courier takes to close its descriptor. */
static void
hang_up_at_exit(int code, Datum arg)
{
	if (offered_shift != 0)
		(void) shutdown(MyProcPort->sock, SHUT_RDWR);
}

/* Counts this backend among those that need an office's courier.  A new one wakes all of these. */
static void
want_courier(int number)
{
	if (loan == NULL)
	{
		/* This can fail, which it must not during a loan. */
		(void) wait_event_of(&recall_wait);
		loan = loan_at(my_backend_number());
		on_shmem_exit(withdraw_at_exit, 0);
		on_proc_exit(hang_up_at_exit, 0);
	}
	if (loan->office == number)
		return;
	if (number != office_number)
	{
		loan_not_wanted();
		withdraw_offer();
		office_number = number;
		office = office_at(number);
		failed_shift = 0;
	}
	loan->office = number;
	pg_atomic_add_fetch_u32(&office->listeners, 1);

	/* Either a courier that opens sees our loan, or we see its shift. */
	barrier_after_atomic();
}

/* Tells whether an offer that failed with this error may succeed later. */
static bool
is_transient(int error)
{
	return error == EAGAIN || error == EWOULDBLOCK || error == ENOBUFS || error == EINTR ||
		   error == ETOOMANYREFS || error == EMFILE || error == ENFILE;
}

/* Sends our descriptor to the courier of this shift, and returns whether it is on its way. */
static bool
offer_socket(uint64 shift)
{
	Offer offer = {.backend = my_backend_number()};

	if (shift == failed_shift || !pg_atomic_read_u32(&office->has_room))
		return false;

	offer.ticket = pg_prng_uint64(&pg_global_prng_state) | 1;
	pg_atomic_exchange_u64(&loan->ticket, offer.ticket);
	if (offer_send(office_number, &offer, MyProcPort->sock))
	{
		offered_shift = shift;
		ring();
		test_step("loan-offered");
		return true;
	}

	if (!is_transient(errno) && pg_atomic_read_u64(&office->shift) == shift)
	{
		failed_shift = shift;
		ereport(LOG_SERVER_ONLY, (errcode_for_socket_access(),
								  errmsg("could not pass a socket to a fastnotify courier: %m"),
								  errdetail("This listener writes its own notifications.")));
	}
	pg_atomic_write_u64(&loan->ticket, 0);
	return false;
}

/* Tells whether the coming sleep is one of those that follow a quick exchange, and counts it. */
bool
loan_is_skipped(void)
{
	if (sleeps_unlent == 0)
		return false;
	sleeps_unlent--;
	return true;
}

/*
 * Makes a loan if a courier can take it, and returns whether it did.  The send buffer is empty.
 * Either way, the latch is set if there is work that no courier does.
 *
 * Without the socket, the courier only relays wakeups.  That spares the sender of a wide fan-out
 * a system call for each listener, so it can commit more before each of them runs.
 */
bool
loan_begin(const LoanTerms *terms, const Clearance *clearance, bool with_socket)
{
	int offices = office_count();
	uint64 shift;

	Assert(socket_state == SOCKET_OURS && !pq_is_send_pending());
	if (offices == 0)
		return false;

	want_courier(my_backend_number() % offices);
	shift = pg_atomic_read_u64(&office->shift);
	if (!shift_is_open(shift))
	{
		office_start_courier(office_number);
		return false;
	}
	pg_read_barrier();
	if (with_socket && (offered_shift != shift || pg_atomic_read_u64(&loan->ticket) == 0) &&
		!offer_socket(shift))
		return false;

	lent_at = GetCurrentTimestamp();
	loan->terms = *terms;
	clearance_copy(&loan->clearance, clearance);
	loan->rest_length = 0;
	test_step("loan-prepared");
	socket_state = SOCKET_LENT;
	if (!wakeup_lend(office_number, with_socket))
	{
		socket_state = SOCKET_OURS;
		return false;
	}

	/* A courier that leaves closes its shift and then ends all loans.  It may have missed ours. */
	barrier_after_atomic();
	if (pg_atomic_read_u64(&office->shift) != shift)
		SetLatch(MyLatch);
	return true;
}

/* Sends the rest of a message that the courier began.  Blocks as the server's own flush does. */
static void
send_rest(void)
{
	size_t sent = 0;

	MyProcPort->noblock = false;
	while (sent < loan->rest_length)
	{
		ssize_t length = secure_write(MyProcPort, loan->rest + sent, loan->rest_length - sent);

		if (length > 0)
			sent += length;
		else if (errno != EINTR)
		{
			ereport(COMMERROR,
					(errcode_for_socket_access(), errmsg("could not send data to client: %m")));
			ereport(FATAL,
					(errcode(ERRCODE_CONNECTION_FAILURE), errmsg("connection to client lost")));
		}
	}
}

/*
 * Takes the socket back, and advances the inbox's position.  The listener is SIGNALLED if the
 * courier has left anything undone.
 *
 * If the courier is writing, this waits without interrupts, as if for a lightweight lock: a
 * courier never waits for a client.
 */
void
loan_end(uint64 *position)
{
	Assert(socket_state == SOCKET_LENT);
	while (!wakeup_recall())
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, -1, recall_wait.event);
		ResetLatch(MyLatch);
	}

	if (loan->rest_length > 0)
	{
		Assert(wakeup_pending());
		socket_state = SOCKET_MID_MESSAGE;
		test_step("loan-rest");

		/* This is a round like any other for the views, but the inbox still needs its own. */
		(void) wakeup_begin();
		send_rest();
		wakeup_again();
		wakeup_finish();
	}
	socket_state = SOCKET_OURS;

	if (loan->terms.position != *position && !wakeup_pending() &&
		GetCurrentTimestamp() - lent_at < QUICK_EXCHANGE)
		sleeps_unlent = SLEEPS_UNLENT;
	*position = loan->terms.position;
}

/*
 * Tells whether a message may be sent now.  During a loan only a dying backend has one, so this
 * takes the socket back if that needs no waiting.  Otherwise the connection must end without a
 * word, as it does when the server is interrupted in a write of its own.  Safe in a signal
 * handler.
 */
bool
loan_permits_output(void)
{
	if (socket_state == SOCKET_LENT && wakeup_recall())
		socket_state = loan->rest_length > 0 ? SOCKET_MID_MESSAGE : SOCKET_OURS;
	return socket_state == SOCKET_OURS;
}
