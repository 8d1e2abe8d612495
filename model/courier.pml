/*
 * A listener lends its socket to a courier.  See src/latch_wakeup.c, and loan.c,
 * courier.c and carry.c in src/courier.
 *
 * A sender commits two notifications.  The listener may get a command, and may
 * exit once; the next holder of its backend number then listens in its place, on
 * another connection.  The first courier may leave wherever it can fail, and a second
 * may or may not follow.  A courier may refuse a descriptor, pause, and find the
 * socket full before a message or in its middle.  The first listener may also lend
 * the first courier only its wakeup.
 *
 * Checked: each connection gets whole messages, from one writer at a time, each once
 * and in order, and only its own.  Whenever all three sleep, all is delivered.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * LEND_SIGNALLED     violates no_lost_wakeup  lends although a sender has been there
 * NO_SHIFT_CHECK     violates no_lost_wakeup  lends to a courier that has just left
 * EARLY_SHIFT_CHECK  violates no_lost_wakeup  that check overtakes the loan, for lack of a barrier
 * SILENT_REVOKE      violates no_lost_wakeup  a courier leaves without waking the listener
 * SILENT_RELEASE     violates no_lost_wakeup  a courier overlooks a send during its round
 * NO_RELAY           violates no_lost_wakeup  a courier ignores a loan without a socket
 * NO_WAIT_ON_RECALL  violates one_writer      the listener does not wait for the courier
 * NO_REST            violates whole_messages  the listener ignores a short write
 * OLD_POSITION       violates once_in_order   the listener ignores what was carried
 * NO_TICKET_CHECK    violates own_connection  a courier trusts the descriptor that it has
 */

#define MESSAGES 2

#define SIGNALLED 1
#define PROCESSING 2
#define CARRIED 8
#define LENT 16
#define WAKEUP_ONLY 32
#define LOAN (LENT | WAKEUP_ONLY)

byte state;
bool latch;						/* the listener's */
bool bell;						/* the courier's mark and latch */
bool timer;						/* for the end of its pause */

byte shift;
byte ticket;					/* also the number of the connection; 0 if none is on offer */
byte lent_position;
bool rest;
chan offers = [2] of { byte };

byte committed;

/* What the client sees. */
byte connection = 1;
byte received;					/* messages that have begun, or came before it listened */
bool torn;						/* the last of these has not ended */
byte writers;

bool no_lost_wakeup, one_writer, whole_messages, once_in_order, own_connection;

#define CHECK(name, condition) name = (condition); assert(name); name = false

inline begin_writing()
{
	d_step { writers++; CHECK(one_writer, writers == 1) }
}

inline put(socket, position)
{
	d_step {
		CHECK(own_connection, socket == connection);
		CHECK(whole_messages, !torn);
		CHECK(once_in_order, position == received);
		received++;
		position++
	}
}

active proctype sender()
{
	byte before;

	do
	:: committed < MESSAGES ->
		committed++;
		d_step { before = state; state = state | SIGNALLED }
		atomic {
			if
			:: before == LENT || before == LOAN -> bell = true
			:: before == 0 || before == LOAN -> latch = true
			:: else
			fi;
			before = 0
		}
	:: else -> break
	od;
end_sent:
	false
}

active proctype listener()
{
	byte position, seen_shift, offered_shift;
	bool lent, command;
	byte loan;

serve:
	if
	:: state & SIGNALLED ->
		state = PROCESSING;
		begin_writing();
		do
		:: position < committed -> put(connection, position)
		:: else -> break
		od;
		writers--;
		state = state & ~PROCESSING
	:: else
	fi;
	if
	:: state & SIGNALLED -> latch = false; goto serve
	:: else
	fi;

	/* loan_begin() */
	d_step { seen_shift = shift; loan = LENT }
	if
	:: seen_shift == 1 && connection == 1 -> loan = LOAN
	:: seen_shift % 2 == 0 -> goto end_sleep
	:: seen_shift % 2 == 1 && (offered_shift != seen_shift || ticket == 0) ->
		ticket = connection;
		if
		:: atomic { nfull(offers) -> offers!connection; offered_shift = seen_shift }
			bell = true
		:: ticket = 0; goto end_sleep
		fi
	:: seen_shift % 2 == 1 && offered_shift == seen_shift && ticket != 0
	fi;
	d_step { lent_position = position; rest = false }
#ifdef EARLY_SHIFT_CHECK
	if
	:: shift != seen_shift -> latch = true
	:: else
	fi;
#endif
#ifdef LEND_SIGNALLED
	d_step { state = state | loan; lent = true; latch = false }
#else
	d_step { lent = state == 0; state = (lent -> loan : state) }
#endif
#if !defined(NO_SHIFT_CHECK) && !defined(EARLY_SHIFT_CHECK)
	if
	:: lent && shift != seen_shift -> latch = true
	:: else
	fi;
#endif

end_sleep:
	atomic {
		if
		:: latch -> latch = false
		:: command = true
		fi;
		seen_shift = 0;
		loan = 0
	}

	/* loan_end() */
	if
	:: lent ->
		state = state & ~LOAN;
#ifndef NO_WAIT_ON_RECALL
		do
		:: state & CARRIED -> latch; latch = false
		:: else -> break
		od;
#endif
#ifndef NO_REST
		if
		:: rest -> begin_writing(); d_step { torn = false; writers-- }
		:: else
		fi;
#endif
#ifndef OLD_POSITION
		position = lent_position;
#endif
		lent = false
	:: else
	fi;

	if
	:: command ->
		command = false;
		if
		:: begin_writing(); d_step { CHECK(whole_messages, !torn); writers-- }
		:: connection == 1 ->
			ticket = 0;
			bell = true;
			d_step { connection = 2; position = committed; received = committed; state = 0; offered_shift = 0 }
		fi
	:: else
	fi;
	goto serve
}

inline release(also_set, also_clear, pausing)
{
	state = state | also_set;
	d_step { state = state & ~(CARRIED | also_clear); after = state }
	d_step {
		if
		:: !(after & LENT) -> latch = true
#ifndef SILENT_RELEASE
		:: after == (LENT | SIGNALLED) && !pausing -> bell = true
#endif
		:: else
		fi;
		after = 0
	}
}

inline revoke()
{
	d_step { after = state; state = state & ~LOAN }
	d_step {
#ifndef SILENT_REVOKE
		latch = latch || ((after & LENT) && (after & SIGNALLED));
#endif
		after = 0
	}
}

inline update_sockets(claimed)
{
	socket = (socket == ticket -> socket : 0);
	do
	:: offers?offer ->
		if
		:: offer == ticket -> socket = offer
		:: offer == ticket ->		/* there is no room */
			d_step { socket = 0; ticket = (ticket == offer -> 0 : ticket) }
			if
			:: !claimed -> revoke()
			:: else
			fi
		:: else
		fi;
		offer = 0
	:: empty(offers) -> break
	od
}

#ifdef NO_TICKET_CHECK
#define HAS_SOCKET (socket != 0)
#else
#define HAS_SOCKET (socket != 0 && socket == ticket)
#endif

#define MAY_FAIL (shift == 1)

active proctype courier()
{
	byte socket, offer, after;
	bool claimed;

open:
	atomic {
		do
		:: offers?_
		:: empty(offers) -> break
		od
	}
	shift++;
	latch = true;

end_wait:
	atomic {
		if
		:: bell || timer -> bell = false; timer = false
		:: MAY_FAIL -> goto leave
		fi
	}
	d_step { claimed = state == (LENT | SIGNALLED); state = (claimed -> (LENT | CARRIED) : state) }
	if
	:: !claimed ->
#ifndef NO_RELAY
		latch = latch || state == (LOAN | SIGNALLED);
#endif
		update_sockets(false);
		goto end_wait
	:: claimed && !HAS_SOCKET -> update_sockets(true)
	:: else
	fi;

	if
	:: MAY_FAIL -> goto leave
	:: HAS_SOCKET -> begin_writing()
	:: !HAS_SOCKET -> goto hand_back
	fi;
	do
	:: lent_position < committed ->
		if
		:: put(socket, lent_position)
		:: put(socket, lent_position); d_step { torn = true; rest = true; writers-- } goto hand_back
		:: writers--; goto hand_back
		fi
	:: else -> writers--; break
	od;
	if
	:: MAY_FAIL -> goto leave
	:: claimed = false; release(0, 0, false); goto end_wait
	:: d_step { claimed = false; timer = true } release(SIGNALLED, 0, true); goto end_wait
	fi;

hand_back:
	claimed = false;
	release(SIGNALLED, LENT, false);
	goto end_wait;

leave:
	shift++;
	if
	:: claimed -> release(SIGNALLED, LENT, false)
	:: else
	fi;
	revoke();
	d_step { socket = 0; claimed = false; timer = false }
end_gone:
	shift == 2;
	goto open
}

#define LISTENER_SLEEPS (listener@end_sleep && !latch)
#define COURIER_SLEEPS ((courier@end_wait && !bell && !timer) || courier@end_gone)

active proctype observer()
{
end_watch:
	atomic {
		sender@end_sent && LISTENER_SLEEPS && COURIER_SLEEPS && (received < MESSAGES || torn);
		assert(no_lost_wakeup)
	}
}
