/*
 * round.c
 *	  Counts a round of delivery, and decides whether the reader pauses after it.
 *
 * A round is what a reader, be it a courier or the listener's own backend, writes to one
 * client after one wakeup.  Under a flood, a reader that keeps up makes a round for every
 * transaction, and the sender, the reader and the client each pay system calls for it.  So
 * after two rounds in quick succession the reader pauses, to let several transactions collect.
 * The listener stays SIGNALLED meanwhile, so that senders wake nobody, and a timer starts the
 * next round.
 *
 * Requests and replies come in quick succession too.  But there the sender waits for an answer
 * before it sends again, so a pause collects nothing more and only delays the answer.  The
 * reader cannot tell the two cases apart beforehand, so it judges each pause by what it has
 * collected.  After a useless pause it backs off: it makes some quick rounds without pausing
 * before it tries again.  Their number doubles with each useless pause, and halves with each
 * useful one.
 */
#include "postgres.h"

#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "base/counters.h"
#include "courier/round.h"
#include "latch_wakeup.h"

/* A round is quick if it follows the previous one within this many microseconds. */
#define QUICK_SUCCESSION 100

/* In microseconds.  With the wakeup that ends it, a pause should delay nothing by over 200. */
#define PAUSE_LENGTH 150

/*
 * The microseconds for which a backend first holds off delivery so that it can read from its
 * client, and how many times that may be doubled.  See pause_start_yield_timer().
 */
#define YIELD_LENGTH 50
#define MAX_YIELD_DOUBLINGS 8

/* A pause that has only this many microseconds left is not worth another sleep. */
#define PAUSE_SLACK 25

/*
 * The longest back-off, in quick rounds.  A higher limit would delay fewer replies by a useless
 * pause, but a flood that follows them would go on for longer before the reader pauses.
 */
#define MAX_BACKOFF 1024

/*
 * Readers pause only on systems whose timers are known to be precise.  On others a timer may
 * fire a whole clock tick late, which would stretch a pause to milliseconds.
 */
#if defined(__linux__) || defined(__APPLE__) || defined(__FreeBSD__)
#define TIMERS_ARE_PRECISE true
#else
#define TIMERS_ARE_PRECISE false
#endif

/* Ends a pause or a yield.  It is MAX_TIMEOUTS until its first use registers it. */
static TimeoutId timer = MAX_TIMEOUTS;

/*
 * Adds a notification to the round.  Callers add them in the inbox's order, so a change of the
 * commit time marks the start of another transaction.
 */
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

/*
 * Tells whether the pause that this round ends was useful: it has collected several transactions,
 * and they were still coming in its last two thirds.  If all came at its start, their senders
 * have probably been waiting for answers since.
 */
static bool
pause_has_paid(const Round *round)
{
	return round->transactions >= 2 && round->time - round->last_commit < PAUSE_LENGTH * 2 / 3;
}

/* Decides whether a pause follows this round, and keeps the back-off up to date. */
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
 * Records a round, which ends the reader's pause if it was in one.  Returns whether a new pause
 * begins.  None follows an empty round, so a caller that must not pause passes one.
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

/*
 * Tells whether the next round is due.  It also is if the system's clock has been set back, since
 * the pause would otherwise last until the clock had caught up.
 */
bool
pause_is_over(const Pause *pause)
{
	TimestampTz now;

	if (pause->until == 0)
		return true;
	now = GetCurrentTimestamp();
	return now >= pause->until - PAUSE_SLACK || now < pause->last_round;
}

static void
start_timer(TimestampTz end)
{
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, wakeup_self_by_signal);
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
 * Arranges for this backend to be woken shortly, so that it can yield: stop delivering for long
 * enough to read its client's command.  The server reads only while no interrupt is pending, which
 * under a flood would be never for a backend that is woken by signal.
 *
 * A slow backend may not get to the command before the timer fires.  "too_short" is the number of
 * yields in a row that have ended that way, and each of them doubles the length of this one.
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
