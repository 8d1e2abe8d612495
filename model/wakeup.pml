/*
 * A listener's state machine: nothing deliverable is left with a listener
 * that sleeps.
 *
 * Three senders append entries in doubt, and then commit or abort.  The listener
 * sleeps on its latch in the extension's idle loop.  Its client can make it run
 * a transaction, or leave it in core's idle loop, which only the catch-up
 * signal ends; any transaction swallows that signal.
 *
 * Checked: when nothing more can happen, the inbox is empty.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * TRY_ONCE             violates no_lost_wakeup  a sender gives up on a failed swap
 * STORE_IDLE           violates no_lost_wakeup  goes IDLE without comparing
 * SILENT_ABORT         violates no_lost_wakeup  an abort does not wake who is behind it
 * RESET_LATCH_LATE     violates no_lost_wakeup  resets the latch after it has looked
 * NO_CHECK_AFTER_FLAG  violates no_lost_wakeup  asks for signals, and does not look again
 * NO_CHECK_AFTER_XACT  violates no_lost_wakeup  does not make up for a swallowed signal
 */

#define SENDERS 3

mtype = { IDLE, SIGNALLED, PROCESSING };

/* These two are one atomic word. */
mtype state = IDLE;
bool by_signal;

bool latch;
bool catch_up;					/* the signal is pending */
bool quiet;						/* the client has made its last request */

chan inbox = [SENDERS] of { byte };
bool marked[SENDERS];

#define HEAD_IS(s) (inbox?[s] && marked[s])
#define HEAD_COMMITTED (HEAD_IS(0) || HEAD_IS(1) || HEAD_IS(2))

inline wake()
{
#ifdef TRY_ONCE
	was = state;
	d_step {
		if
		:: state == was -> state = SIGNALLED
		:: else -> was = SIGNALLED
		fi;
		flagged = by_signal
	}
#else
	d_step { was = state; flagged = by_signal; state = SIGNALLED }
#endif
	if
	:: was == IDLE && flagged -> catch_up = true
	:: was == IDLE && !flagged -> latch = true
	:: else
	fi
}

proctype sender(byte me)
{
	bool ready;
	bool flagged;
	mtype was;

	inbox!me;

	/* Each choice is one step, because it holds the inbox's lock. */
	if
	:: d_step { marked[me] = true; ready = HEAD_COMMITTED }
	:: d_step {
			inbox??eval(me);
#ifndef SILENT_ABORT
			ready = HEAD_COMMITTED
#endif
		}
	fi;
	if
	:: ready -> wake()
	:: else
	fi
}

inline deliver()
{
	do
	:: state == SIGNALLED ->
		state = PROCESSING;
		do
		:: d_step { HEAD_COMMITTED -> inbox?_ }
		:: !HEAD_COMMITTED -> break
		od;
#ifdef STORE_IDLE
		state = IDLE
#else
		atomic {
			if
			:: state == PROCESSING -> state = IDLE
			:: else
			fi
		}
#endif
	:: else -> break
	od
}

/* Called where the backend is about to sleep in core's loop. */
inline signal_self_if_due()
{
	if
	:: state == SIGNALLED -> catch_up = true
	:: else
	fi
}

proctype listener()
{
	byte requests = 3;			/* that the client may still make */

own_loop:
	by_signal = false;
	do
	::
#ifdef RESET_LATCH_LATE
		deliver();
		latch = false;
#else
		latch = false;
		deliver();
#endif
end_asleep:
		if
		:: latch
		:: !quiet && requests > 0 -> requests--; break
		fi
	od;

request:
	/* Whatever the request is, its own waits can use up the latch. */
	latch = false;
	if
	:: catch_up = false;		/* a transaction, and then ReadyForQuery */
		goto own_loop
	:: by_signal = true;		/* input that gets no ReadyForQuery */
#ifndef NO_CHECK_AFTER_FLAG
		signal_self_if_due();
#endif
	fi;

end_core_loop:
	do
	:: catch_up -> catch_up = false; deliver()
	:: !quiet && requests > 0 ->
		requests--;
		if
		:: goto request
		:: catch_up = false;	/* a transaction with no ReadyForQuery */
#ifndef NO_CHECK_AFTER_XACT
			signal_self_if_due()
#endif
		fi
	od
}

init
{
	bool no_lost_wakeup;

	atomic {
		run listener();
		run sender(0);
		run sender(1);
		run sender(2)
	}
	quiet = true;
	atomic {
		timeout;
		no_lost_wakeup = len(inbox) == 0;
		assert(no_lost_wakeup)
	}
}
