/*
 * heartbeat.c
 *	  Keeps a silent listener's connection from being dropped on its way.
 *
 * NAT gateways and load balancers forget a connection that has been quiet for some minutes, and
 * tell neither end.  The kernel's keepalives prevent that at no cost to us.  They go no further
 * than a proxy that ends the TCP connection, so fastnotify.heartbeat adds a message of the protocol.
 *
 * That message is a notice.  Of the three kinds that a server may send unasked, a notification
 * would reach the application, and pgjdbc's idle reader fails on a ParameterStatus.
 *
 * Neither is undone when the connection stops listening, since some clients listen anew for each
 * request.  The timer then fires once more, to no effect.
 */
#include "postgres.h"

#include <signal.h>

#include "libpq/libpq.h"
#include "miscadmin.h"
#include "storage/sinval.h"
#include "utils/timeout.h"

#include "base/settings.h"
#include "latch_wakeup.h"
#include "session/heartbeat.h"

/* In seconds.  Gateways commonly drop a connection after four minutes or more. */
#define KEEPALIVE_IDLE 60

#define MSG_NOTICE 'N'

/* The fields of a notice.  It has only ASCII, and so suits every client encoding. */
static const char heartbeat[] = "SDEBUG\0VDEBUG\0C00000\0Mfastnotify heartbeat\0";

static TimeoutId timer = MAX_TIMEOUTS; /* until its first use registers it */
static int interval;				   /* with which the timer was last started */
static volatile sig_atomic_t is_due;

/*
 * Lowers this connection's default for tcp_keepalives_idle.  Being only a default, that gives way
 * to a value from any other source, and outlasts a rollback and RESET ALL.  The server reports
 * zero for a Unix socket.
 */
void
keepalives_enable(void)
{
	if (pq_getkeepalivesidle(MyProcPort) > KEEPALIVE_IDLE)
		SetConfigOption("tcp_keepalives_idle", CppAsString2(KEEPALIVE_IDLE), PGC_USERSET,
						PGC_S_DYNAMIC_DEFAULT);
}

/* Runs in the server's handler of SIGALRM, which sets the latch. */
static void
on_timer(void)
{
	is_due = true;
	wakeup_self_by_signal();
}

bool
heartbeat_is_due(void)
{
	return is_due;
}

/*
 * Notes that the client is being sent something, and makes sure that a heartbeat follows within
 * the interval.  A timer that is running is left alone, so that a command costs no system call.
 */
void
heartbeat_schedule(void)
{
	if (likely(fastnotify_settings.heartbeat == 0 && interval == 0))
		return;
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, on_timer);
	if (interval != fastnotify_settings.heartbeat)
		disable_timeout(timer, false);
	interval = fastnotify_settings.heartbeat;

	/* In this order, a timer that fires in between is either started again or stays due. */
	is_due = false;
	if (interval > 0 && !get_timeout_active(timer))
		enable_timeout_after(timer, interval);
}

/* Puts a heartbeat into the send buffer if it is time.  The caller is idle, and has its socket. */
void
heartbeat_send_if_due(void)
{
	if (!is_due)
		return;
	heartbeat_schedule();
	pq_putmessage_noblock(MSG_NOTICE, heartbeat, sizeof(heartbeat));
}
