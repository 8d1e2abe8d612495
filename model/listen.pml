/*
 * The race between a listen and a sender that is already committing.
 * See src/store/inflight.c, and listens_prepare() and listens_accept() in src/session/listens.c.
 *
 * Each session is one transaction.  A listening one listens to two channels,
 * and a sending one sends on both.  One session only sends; the other two
 * listen, and may then send as well.
 *
 * Checked: a committed transaction is visible to the snapshot that a listener
 * takes after its listen, or is delivered to it; it is never delivered in
 * part; a session hears itself; and no two sessions wait for each other.
 *
 * Steps take effect in program order, so the barriers between announcing and
 * looking, on both sides, are assumed and not checked.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * NO_WAIT             violates complete  the listener does not wait for senders
 * ANNOUNCE_LATE       violates complete  announces after it has looked for listeners
 * ANNOUNCE_IF_HEARD   violates complete  withdraws if it has found no listener
 * NO_DISCARD          violates whole     keeps what older senders put in its inbox
 * EPOCH_READ_LATE     violates whole     reads the epoch after it has looked
 * EPOCH_BUMPED_EARLY  violates whole     bumps the epoch before it has registered
 * WAIT_ANNOUNCED      violates no_wait_cycle  announces before it waits
 */

#define LISTENERS 2				/* sessions 0 and 1 */
#define SESSIONS 3
#define BIT(n) (1 << (n))
#define BOTH_CHANNELS 3

byte registry[2];				/* for each channel, a set of listeners */
byte epoch;
bool announced[SESSIONS];
bool ended[SESSIONS];			/* its virtual transaction lock is free */

/* A listener's inbox has at most one entry from each session. */
#define ENTRY(listener, sender) entries[(listener) * SESSIONS + (sender)]
byte entries[LISTENERS * SESSIONS];	/* the channels in it */
byte sent_in[SESSIONS];			/* the epoch that a sender's entries carry */
byte since[LISTENERS];			/* the first epoch that a listener accepts */

#ifdef NO_DISCARD
#define DELIVERED(l, s) ENTRY(l, s)
#else
#define DELIVERED(l, s) (sent_in[s] >= since[l] -> ENTRY(l, s) : 0)
#endif

/* What the properties need, and the protocol does not know. */
byte committed;					/* senders */
byte listening;					/* listeners whose listen has committed */
byte snapshot[LISTENERS];

inline wait_for(other)
{
	if
	:: other != me && announced[other] -> ended[other]
	:: else
	fi
}

inline bump_epoch()
{
	d_step { epoch++; since[me] = epoch }
}

inline listen()
{
#ifdef EPOCH_BUMPED_EARLY
	bump_epoch();
#endif
	registry[0] = registry[0] | BIT(me);
	registry[1] = registry[1] | BIT(me);
#ifndef EPOCH_BUMPED_EARLY
	bump_epoch();
#endif
#ifdef WAIT_ANNOUNCED
	announced[me] = true;
#endif
#ifndef NO_WAIT
	wait_for(0);
	wait_for(1);
	wait_for(2);
#endif
}

#define HEARS(listener) (((found[0] >> listener) & 1) | (((found[1] >> listener) & 1) << 1))

inline send()
{
#ifndef ANNOUNCE_LATE
	announced[me] = true;
#endif
#ifndef EPOCH_READ_LATE
	sent_in[me] = epoch;
#endif
	found[0] = registry[0];
	found[1] = registry[1];
#ifdef EPOCH_READ_LATE
	sent_in[me] = epoch;
#endif
#ifdef ANNOUNCE_LATE
	announced[me] = true;
#endif
#ifdef ANNOUNCE_IF_HEARD
	announced[me] = (found[0] | found[1]) != 0;
#endif
	d_step {
		ENTRY(0, me) = HEARS(0);
		ENTRY(1, me) = HEARS(1);
		found[0] = 0;
		found[1] = 0
	}
}

proctype session(byte me)
{
	byte found[2];
	bool sends = true;

	if
	:: me < LISTENERS ->
		listen();
		if
		:: sends = false
		:: true
		fi
	:: else
	fi;
	if
	:: sends -> send()
	:: else
	fi;

	if
	:: d_step {
			committed = committed | (sends << me);
			listening = listening | BIT(me)
		}
	:: true						/* aborts */
	fi;
	ended[me] = true;
	announced[me] = false;
	if
	:: me < LISTENERS -> snapshot[me] = committed & ~BIT(me)
	:: else
	fi
}

inline judge(listener, sender)
{
	if
	:: (listening & BIT(listener)) && (committed & BIT(sender)) ->
		complete = (snapshot[listener] & BIT(sender)) || DELIVERED(listener, sender) != 0;
		whole = DELIVERED(listener, sender) == 0 || DELIVERED(listener, sender) == BOTH_CHANNELS;
		assert(complete);
		assert(whole)
	:: else
	fi
}

init
{
	bool no_wait_cycle;
	bool complete;
	bool whole;

	atomic {
		run session(0);
		run session(1);
		run session(2)
	}
	atomic {
		timeout;
		no_wait_cycle = ended[0] && ended[1] && ended[2];
		assert(no_wait_cycle);
		judge(0, 0);
		judge(0, 1);
		judge(0, 2);
		judge(1, 0);
		judge(1, 1);
		judge(1, 2)
	}
}
