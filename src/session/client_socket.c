/*
 * client_socket.c
 *	  Waits for the client's socket.
 */
#include "postgres.h"

#include <poll.h>

#include "libpq/libpq.h"
#include "storage/latch.h"
#include "storage/procsignal.h"
#include "tcop/tcopprot.h"

#include "base/compat.h"
#include "session/client_socket.h"

#ifdef USE_OPENSSL
#include <openssl/ssl.h>
#endif

/* Tells whether the server's read would find something.  It cannot see what GSSAPI has buffered. */
bool
client_has_input(void)
{
#ifdef USE_OPENSSL
	if (MyProcPort->ssl_in_use && SSL_pending(MyProcPort->ssl) > 0)
		return true;
#endif
	return poll(&(struct pollfd){.fd = MyProcPort->sock, .events = POLLIN}, 1, 0) > 0;
}

bool
client_is_encrypted(void)
{
#ifdef ENABLE_GSS
	if (be_gssapi_get_enc(MyProcPort))
		return true;
#endif
	return MyProcPort->ssl_in_use;
}

/*
 * Waits for the socket or the latch.  Returns WL_LATCH_SET, "socket_event" or, on a
 * timeout, zero.
 */
uint32
wait_for_socket(uint32 socket_event, long timeout, uint32 wait_event)
{
	WaitEvent event;

	ModifyWaitEvent(FeBeWaitSet, FeBeWaitSetSocketPos, socket_event, NULL);
	if (WaitEventSetWait(FeBeWaitSet, timeout, &event, 1, wait_event) == 0)
		return 0;
	if (event.events & WL_POSTMASTER_DEATH)
		ereport(FATAL, (errcode(ERRCODE_ADMIN_SHUTDOWN),
						errmsg("terminating connection due to unexpected postmaster exit")));
	if (event.events & WL_LATCH_SET)
		ResetLatch(MyLatch);
	return event.events;
}

/* Waits for some events of the socket, answers barriers meanwhile, and leaves the latch as it was. */
static uint32
wait_to_write(uint32 wanted, long timeout)
{
	uint32 events;
	bool latch_was_set = false;

	for (;;)
	{
		ProcessClientWriteInterrupt(timeout != 0 || latch_was_set);
		if (ProcSignalBarrierPending && InterruptHoldoffCount == 0)
			ProcessProcSignalBarrier();
		if ((events = wait_for_socket(wanted, timeout, WAIT_EVENT_CLIENT_WRITE)) != WL_LATCH_SET)
			break;
		latch_was_set = true;
	}
	if (latch_was_set)
		SetLatch(MyLatch);
	return events;
}

/*
 * Tells whether the socket has room.  Ends the session if the client has hung up, since a
 * write would seem to succeed.
 */
bool
client_is_writable(void)
{
	uint32 closed = WaitEventSetCanReportClosed() ? WL_SOCKET_CLOSED : 0;
	uint32 events = wait_to_write(WL_SOCKET_WRITEABLE | closed, 0);

	if (events & WL_SOCKET_CLOSED)
	{
		InterruptPending = ClientConnectionLost = true;
		CHECK_FOR_INTERRUPTS();
	}
	return events != 0;
}

/* Waits until the socket has room, or has failed. */
void
client_await_room(void)
{
	wait_to_write(WL_SOCKET_WRITEABLE, -1);
}

/*
 * Waits for room in the socket, and then looks for a hang-up.  To wait for both at once would
 * spin under kqueue while input is pending, because its read filter is what reports a hang-up.
 */
void
client_await_writable(void)
{
	client_await_room();
	(void) client_is_writable();
}
