/*
 * round.c
 *	  Counts a round of delivery, and decides whether the reader pauses after it.
 *
 * Under a flood, a reader that keeps up pays a wakeup and a write for every transaction,
 * and so do the sender and the client.  After two rounds in quick succession it therefore
 * pauses: it stays SIGNALLED, so that senders wake nobody, and a timer starts its next round.
 *
 * Requests and replies come in quick succession too, but there a pause only makes the
 * sender wait.  They differ from a flood in that the pause collects a single transaction,
 * or that nothing arrives towards its end.  The reader then lets twice as many rounds pass
 * as last time before it tries again.
 */
#include "postgres.h"

#include "storage/sinval.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "base/counters.h"
#include "courier/round.h"
#include "latch_wakeup.h"

/* In microseconds.  A pause and the wakeup that ends it stay within 200. */
#define QUICK_SUCCESSION 100
#define PAUSE_LENGTH 150

/* Usually enough for the server to get from a commit to its read.  It may be doubled so often. */
#define YIELD_LENGTH 50
#define MAX_YIELD_DOUBLINGS 8

/* A pause that has only this much left is not worth another sleep. */
#define PAUSE_SLACK 25

/* Requests and replies lose one pause in this many rounds, and a flood is noticed as late. */
#define MAX_BACKOFF 1024

/* Elsewhere, a timer may run on for a whole clock tick. */
#if defined(__linux__) || defined(__APPLE__) || defined(__FreeBSD__)
#define TIMERS_ARE_PRECISE true
#else
#define TIMERS_ARE_PRECISE false
#endif

static TimeoutId timer = MAX_TIMEOUTS; /* until it is registered */

/* Adds a notification to the round, in the inbox's order. */
void
round_add(Round *round, const Notification *notification, bool delivered)
{
	if (round->transactions == 0 || notification->commit.time != round->last_commit)
	{
		round_count(round);
		round->last_commit = notification->commit.time;
		round->transactions++;
	}
	round->uncounted += delivered;
}

/* Brings the statistics up to date with the round.  Cannot fail. */
void
round_count(Round *round)
{
	if (round->uncounted > 0)
		counters_add_pushed(round->uncounted, round->time - round->last_commit);
	round->uncounted = 0;
}

static bool
pause_has_paid(const Round *round)
{
	return round->transactions >= 2 && round->time - round->last_commit < PAUSE_LENGTH * 2 / 3;
}

static bool
should_pause(Pause *pause, const Round *round)
{
	if (pause->until != 0)
	{
		if (pause_has_paid(round))
		{
			pause->backoff /= 2;
			return true;
		}
		pause->countdown = pause->backoff = Min(Max(2 * pause->backoff, 1), MAX_BACKOFF);
		return false;
	}
	if (round->transactions == 0 || round->time - pause->last_round >= QUICK_SUCCESSION)
		return false;
	if (pause->countdown == 0)
		return TIMERS_ARE_PRECISE;
	pause->countdown--;
	return false;
}

/*
 * Ends the reader's pause, if any, with a round that may be empty.  Returns whether another
 * pause begins.
 */
bool
pause_after(Pause *pause, const Round *round)
{
	pause->until = should_pause(pause, round) ? round->time + PAUSE_LENGTH : 0;
	pause->last_round = round->time;
	if (pause->until != 0)
		counter_add(COUNTER_PAUSES, 1);
	return pause->until != 0;
}

/* Tells whether the next round is due.  Setting the clock back ends a pause too. */
bool
pause_is_over(const Pause *pause)
{
	TimestampTz now;

	if (pause->until == 0)
		return true;
	now = GetCurrentTimestamp();
	return now >= pause->until - PAUSE_SLACK || now < pause->last_round;
}

/* Runs in a signal handler, which has set the latch. */
static void
on_timer(void)
{
	if (wakeup_is_by_signal())
		catchupInterruptPending = true;
}

static void
start_timer(TimestampTz end)
{
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, on_timer);
	if (!get_timeout_active(timer) || get_timeout_finish_time(timer) != end)
		enable_timeout_at(timer, end);
}

/* Arranges for this process to be woken at the end of the pause, as a sender would wake it. */
void
pause_start_timer(const Pause *pause)
{
	Assert(pause->until != 0);
	start_timer(pause->until);
}

/*
 * Likewise, but in a moment, so that the server can read from the client first.  The moment is
 * longer after some that were too short.
 */
void
pause_start_yield_timer(uint32 too_short)
{
	start_timer(GetCurrentTimestamp() + (YIELD_LENGTH << Min(too_short, MAX_YIELD_DOUBLINGS)));
}

/* Tells whether the timer has yet to set the latch. */
bool
pause_timer_is_running(void)
{
	return timer != MAX_TIMEOUTS && get_timeout_active(timer);
}
