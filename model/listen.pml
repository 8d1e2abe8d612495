/*
 * The race between a listen and a sender that is already committing.
 * See src/store/inflight.h, and listens_stage_listen() in src/session/listens.c.
 *
 * Each session is one transaction on one channel.  One session only sends; the
 * other two listen, take a snapshot, and may then send as well.
 *
 * Checked: a committed transaction is visible to the snapshot that follows a
 * listen's statement, or is delivered to it; a session hears itself; no two
 * sessions wait for each other; and a listen waits for no commit that began
 * during its wait for another.
 *
 * Steps take effect in program order, so the barriers between writing and
 * looking, on both sides, are assumed and not checked.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * NO_WAIT             violates complete       the listener does not wait for senders
 * WAIT_FIRST          violates complete       it waits before it registers
 * REGISTER_AT_COMMIT  violates complete       it registers after its snapshot
 * ANNOUNCE_LATE       violates complete       announces after it has looked for listeners
 * ANNOUNCE_IF_HEARD   violates complete       withdraws if it has found no listener
 * WITHDRAW_EARLY      violates complete       withdraws before it is visible
 * WAIT_ANNOUNCED      violates no_wait_cycle  announces before it waits
 * WAIT_ONE_BY_ONE     violates one_commit     reads an announcement after a wait
 */

#define LISTENERS 2				/* sessions 0 and 1 */
#define SESSIONS 3
#define NOBODY 255
#define BIT(n) (1 << (n))

byte registered;				/* these are sets of sessions */
byte announced;
byte visible;
byte ended;
byte inbox[LISTENERS];

/* What the properties need, and the protocol does not know. */
byte snapshot[LISTENERS];
byte waits_for[SESSIONS] = NOBODY;

inline note_sender(other)
{
	awaited = awaited | (other != me -> announced & BIT(other) : 0)
}

inline await_sender(other)
{
#ifdef WAIT_ONE_BY_ONE
	note_sender(other);
#endif
	if
	:: awaited & BIT(other) ->
		d_step {
			waits_for[me] = other;
			no_wait_cycle = waits_for[other] != me;
			assert(no_wait_cycle);
			begun = (begun == 0 -> announced | ended : begun);
			one_commit = (begun & BIT(other)) != 0;
			assert(one_commit)
		}
		atomic { ended & BIT(other) -> waits_for[me] = NOBODY }
	:: else
	fi
}

inline await_senders()
{
#ifndef WAIT_ONE_BY_ONE
	note_sender(0);
	note_sender(1);
	note_sender(2);
#endif
	await_sender(0);
	await_sender(1);
	await_sender(2)
}

inline listen()
{
#ifdef WAIT_FIRST
	await_senders();
#endif
	registered = registered | BIT(me);
#if !defined(NO_WAIT) && !defined(WAIT_FIRST)
	await_senders();
#endif
}

inline send()
{
#ifndef ANNOUNCE_LATE
	announced = announced | BIT(me);
#endif
	is_heard = registered != 0;
#ifdef ANNOUNCE_LATE
	announced = announced | BIT(me);
#endif
#ifdef ANNOUNCE_IF_HEARD
	announced = (is_heard -> announced : announced & ~BIT(me));
#endif

	/* The runs are for whoever is registered when they are linked. */
	d_step {
		inbox[0] = inbox[0] | ((is_heard && (registered & BIT(0))) << me);
		inbox[1] = inbox[1] | ((is_heard && (registered & BIT(1))) << me)
	}
#ifdef WITHDRAW_EARLY
	announced = announced & ~BIT(me);
#endif
	visible = visible | BIT(me)
}

active [SESSIONS] proctype session()
{
	byte me = _pid;
	byte awaited;
	byte begun;					/* the commits that had begun by the first wait */
	bool is_heard, no_wait_cycle, one_commit;

	if
	:: me < LISTENERS ->
#ifdef WAIT_ANNOUNCED
		announced = announced | BIT(me);
#endif
#ifdef REGISTER_AT_COMMIT
		snapshot[me] = visible;
		listen();
#else
		listen();
		snapshot[me] = visible;
#endif
		if
		:: send()
		:: skip
		fi
	:: else -> send()
	fi;
	ended = ended | BIT(me);
	announced = announced & ~BIT(me)
}

active proctype judge()
{
	bool complete;

	ended == BIT(SESSIONS) - 1;
	complete = !(visible & ~(snapshot[0] | inbox[0])) && !(visible & ~(snapshot[1] | inbox[1]));
	assert(complete)
}
