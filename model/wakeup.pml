/*
 * A listener's state machine: nothing deliverable is left with a listener
 * that sleeps.  See src/latch_wakeup.c, src/session/client_comm.c and src/session/client_wait.c.
 *
 * Three senders append entries in doubt, and then commit or abort.  The listener
 * starts in the server's own read, which only the catch-up signal interrupts.
 * After a ReadyForQuery it may instead wait in client_wait(), on its latch.
 * Input that gets no ReadyForQuery takes it back to the server's read.
 *
 * Checked: when nothing more can happen, the inbox is empty.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * TRY_ONCE             violates no_lost_wakeup  a sender gives up on a failed swap
 * STORE_IDLE           violates no_lost_wakeup  goes IDLE without comparing
 * SILENT_ABORT         violates no_lost_wakeup  an abort does not wake who is behind it
 * NO_CHECK_TO_SLEEP    violates no_lost_wakeup  sleeps on its latch while SIGNALLED
 * NO_CHECK_AFTER_FLAG  violates no_lost_wakeup  asks for signals, and does not look again
 * NO_CHECK_AFTER_XACT  violates no_lost_wakeup  does not make up for a swallowed signal
 */

#define SENDERS 3

#define SIGNALLED 1
#define PROCESSING 2
#define BY_SIGNAL 4

byte state = BY_SIGNAL;
bool latch;
bool catch_up;					/* the signal is pending */
bool quiet;						/* the client has sent its last input */

chan inbox = [SENDERS] of { byte };
bool marked[SENDERS];
byte pending;					/* marked entries, also behind one in doubt */

#define HEAD_IS(s) (inbox?[s] && marked[s])
#define DELIVERABLE (HEAD_IS(0) || HEAD_IS(1) || HEAD_IS(2))

inline wakeup_send()
{
#ifdef TRY_ONCE
	before = state;
	atomic {
		if
		:: state == before -> state = state | SIGNALLED
		:: else -> before = SIGNALLED
		fi
	}
#else
	d_step { before = state; state = state | SIGNALLED }
#endif
	atomic {
		if
		:: before == BY_SIGNAL -> catch_up = true; latch = true
		:: before == 0 -> latch = true
		:: else
		fi;
		before = 0
	}
}

proctype sender(byte me)
{
	bool wake;
	byte before;

	inbox!me;

	/* Each choice is one step, because it holds the inbox's lock. */
	if
	:: d_step { marked[me] = true; pending++; wake = DELIVERABLE }
	:: d_step {
			inbox??eval(me);
#ifndef SILENT_ABORT
			wake = DELIVERABLE
#endif
		}
	fi;
	if
	:: wake -> wake = false; wakeup_send()
	:: else
	fi
}

/* One turn of the state machine.  It delivers no more than was pending at its start. */
inline delivery_run()
{
	if
	:: state & SIGNALLED ->
		state = PROCESSING | (state & BY_SIGNAL);
		wanted = pending;
		do
		:: atomic { wanted > 0 && DELIVERABLE -> inbox?_; pending--; wanted-- }
		:: atomic { wanted == 0 || !DELIVERABLE -> wanted = 0; break }
		od;
#ifdef STORE_IDLE
		state = state & BY_SIGNAL
#else
		state = state & ~PROCESSING
#endif
	:: else
	fi
}

inline rely_on_signal(look_again)
{
	state = state | BY_SIGNAL;
	if
	:: look_again && (state & SIGNALLED) -> catch_up = true
	:: else
	fi
}

#ifdef NO_CHECK_AFTER_FLAG
#define AFTER_FLAG false
#else
#define AFTER_FLAG true
#endif

#ifdef NO_CHECK_AFTER_XACT
#define AFTER_XACT false
#else
#define AFTER_XACT true
#endif

proctype listener()
{
	byte wanted;

end_server_read:
	do
	:: catch_up ->				/* an empty transaction, which delivers */
		catch_up = false;
		delivery_run();
		rely_on_signal(AFTER_XACT)
	:: !quiet ->				/* a transaction with no ReadyForQuery */
		catch_up = false;
		rely_on_signal(AFTER_XACT)
	:: !quiet -> break
	od;

query:
	/* Any transaction swallows the signal, and any wait can use up the latch. */
	atomic { catch_up = false; latch = false }
	state = state & ~BY_SIGNAL;

client_wait:
	delivery_run();
	catch_up = false;
#ifndef NO_CHECK_TO_SLEEP
	if
	:: state & SIGNALLED -> latch = false; goto client_wait
	:: else
	fi;
#endif
end_latch_wait:
	if
	:: latch -> latch = false; goto client_wait
	:: !quiet -> goto query
	:: !quiet -> rely_on_signal(AFTER_FLAG); goto end_server_read
	fi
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
