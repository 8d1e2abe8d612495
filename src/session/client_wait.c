/*
 * client_wait.c
 *	  An idle listener's wait for its client.
 *
 * The server's own wait, in secure_read(), has no hook and goes back to sleep if
 * only the latch was set.  So a listener waits here instead, between sending
 * ReadyForQuery and reading the next command, and delivers on each wakeup.
 *
 * The server does not know that it is idle (DoingCommandRead is false), which
 * leaves to us all that it does only then.
 */
#include "postgres.h"

#include "commands/async.h"
#include "libpq/libpq.h"
#include "pgstat.h"
#include "storage/latch.h"
#include "storage/sinval.h"
#include "tcop/tcopprot.h"

#include "base/compat.h"
#include "courier/round.h"
#include "latch_wakeup.h"
#include "session/beside_core.h"
#include "session/client_socket.h"
#include "session/client_wait.h"
#include "session/delivery.h"
#include "session/heartbeat.h"

#ifdef USE_OPENSSL
#include <openssl/err.h>
#include <openssl/ssl.h>
#endif

#define NO_INPUT (-2) /* neither a byte nor EOF */

/*
 * Tells whether this connection can use client_wait().  GSSAPI's buffer of decrypted
 * input is private, so we could sleep with a query in it.
 */
bool
client_wait_is_possible(void)
{
#ifdef ENABLE_GSS
	return !be_gssapi_get_enc(MyProcPort);
#else
	return true;
#endif
}

#ifdef USE_OPENSSL
/* Does peek_input()'s job for TLS, which may hold input back or find none in a readable socket. */
static int
peek_tls(bool socket_is_readable)
{
	unsigned char byte;
	int result;
	int error;

	if (!socket_is_readable && SSL_pending(MyProcPort->ssl) == 0)
		return NO_INPUT;
	ERR_clear_error();
	if ((result = SSL_peek(MyProcPort->ssl, &byte, 1)) > 0)
		return byte;

	/* OpenSSL gives the reason only once, so the server's own read could not log it. */
	error = SSL_get_error(MyProcPort->ssl, result);
	if (error == SSL_ERROR_SSL)
	{
		const char *reason = ERR_reason_error_string(ERR_get_error());

		ereport(COMMERROR, (errcode(ERRCODE_PROTOCOL_VIOLATION),
							errmsg("SSL error: %s", reason != NULL ? reason : "unknown reason")));
	}
	return error == SSL_ERROR_WANT_READ ? NO_INPUT : EOF;
}
#endif

/* Returns the next byte of input without consuming it or blocking. */
static int
peek_input(bool socket_is_readable)
{
	int next;

	if (!input_is_buffered())
	{
#ifdef USE_OPENSSL
		if (MyProcPort->ssl_in_use)
			return peek_tls(socket_is_readable);
#endif
		if (!socket_is_readable)
			return NO_INPUT;
	}

	pq_startmsgread();
	next = pq_peekbyte();
	pq_endmsgread();
	return next;
}

static void
do_idle_duties(void)
{
	/* Left alone, this check would rearm its timer for ever. */
	CheckClientConnectionPending = false;
	CHECK_FOR_INTERRUPTS();

	if (IdleStatsUpdateTimeoutPending)
	{
		IdleStatsUpdateTimeoutPending = false;
		pgstat_report_stat(true);
	}
	if (catchupInterruptPending)
		ProcessCatchupInterrupt();
	if (notifyInterruptPending)
	{
		ProcessNotifyInterrupt(false);
		twins_forget_unneeded();
	}
	heartbeat_send_if_due();
}

/* Sleeps until the latch is set or the client sends something, and returns whether it did. */
static bool
sleep_until_woken(bool may_lend)
{
	bool lent = may_lend && delivery_lend();
	uint32 events = wait_for_socket(WL_SOCKET_READABLE, -1, WAIT_EVENT_CLIENT_READ);

	if (lent)
		delivery_take_back();
	return (events & WL_SOCKET_READABLE) != 0;
}

/* Tells whether the client has sent something.  The caller goes round again if not. */
static bool
poll_client(void)
{
	/* A latch that is set would hide the socket. */
	ResetLatch(MyLatch);
	return (wait_for_socket(WL_SOCKET_READABLE, 0, WAIT_EVENT_CLIENT_READ) & WL_SOCKET_READABLE) !=
		   0;
}

/*
 * Delivers until the client sends something, and returns the first byte of that,
 * or EOF if the server's own read must find out more.  The caller holds off
 * cancels, which the server then discards, and has made errors end the session.
 */
int
client_wait(void)
{
	int next = peek_input(false);

	while (next == NO_INPUT)
	{
		bool pauses = delivery_run_idle();
		bool more;

		do_idle_duties();
		if (pq_is_send_pending())
		{
			/* A blocked write resets the latch, so look at everything again. */
			pq_flush();
			do_idle_duties();
		}

		more = (wakeup_pending() && !(pauses && pause_timer_is_running())) ||
			   pq_is_send_pending() || catchupInterruptPending || notifyInterruptPending ||
			   IdleStatsUpdateTimeoutPending;
		if (more ? poll_client() : sleep_until_woken(!pauses))
			next = peek_input(true);
	}
	if (next != EOF && (wakeup_pending() || notifyInterruptPending))
	{
		delivery_run_before_command();

		/* What core has goes ahead too, and it must get past its copies; see beside_core.c. */
		do_idle_duties();
		pq_flush();
	}
	return next;
}
