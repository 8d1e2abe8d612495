/*
 * Messages that are stored in the stream of another channel, while listens begin and end.
 * See src/store/bundle.c, registration_end() and listens_accept().
 *
 * Each of three transactions sends to either or both of two channels.  It may try to store all in
 * one stream, its own or a host's, however bad that guess is.  One connection listens, commits or
 * rolls back, unlistens and reads.  Others, which are not modelled, keep both streams alive.
 * A transaction commits when it has linked its runs; order.pml deals with the time in between.
 *
 * Checked: the client gets exactly what it would have got from a run for each channel.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * TRUST_GUESS       violates as_if_apart  the sender does not check the registrations
 * CHECK_UNLOCKED    violates as_if_apart  it checks them before it has the locks
 * BUNDLE_TENTATIVE  violates as_if_apart  it accepts a tentative one
 * MARK_HOLDER_ONLY  violates as_if_apart  it marks only those that hold the bundle
 * MARK_OTHERS_ONLY  violates as_if_apart  it marks only the others
 * DISCARD_BACKLOG   violates as_if_apart  an unlisten discards what its registration holds
 * FILTER_IF_HELD    violates as_if_apart  the reader filters only if that registration held some
 * FILTER_BY_NAME    violates as_if_apart  the filter ignores when a listen began
 */

#define TRANSACTIONS 3
#define CHANNELS 2
#define BIT(n) (1 << (n))

/* A set of messages has a bit for each stamp, from zero, and each channel. */
#define MESSAGES(stamp, channels) ((channels) << (CHANNELS * (stamp)))
#define ALL_ON(c) (21 << (c))
#define ALL_FROM(stamp) (63 & ~(BIT(CHANNELS * (stamp)) - 1))

mtype = { absent, tentative, confirmed };

byte next_stamp;
mtype registration[CHANNELS] = absent;
bool is_bundled[CHANNELS];
byte held[CHANNELS];			/* by the open registrations */
byte kept;						/* by the closed ones */

/* What the properties need, and the protocol does not know. */
byte due;

#define LISTENS(c) (registration[c] != absent)
#define HEARD ((LISTENS(0) -> BIT(0) : 0) | (LISTENS(1) -> BIT(1) : 0))

#if defined(TRUST_GUESS)
#define SAME_LISTENERS true
#elif defined(BUNDLE_TENTATIVE)
#define SAME_LISTENERS (LISTENS(0) == LISTENS(1))
#else
#define SAME_LISTENERS (registration[0] == registration[1] && registration[0] != tentative)
#endif

inline link(stream, channels)
{
	held[stream] = held[stream] | (LISTENS(stream) -> MESSAGES(next_stamp, channels) : 0)
}

inline take_stamp()
{
	due = due | MESSAGES(next_stamp, sent & HEARD);
	next_stamp++;
	sent = 0
}

active proctype sender()
{
	byte sent, holder;
	bool is_same;

	do
	:: next_stamp == TRANSACTIONS -> break
	:: else ->
		atomic { select(sent : 1 .. 3); select(holder : 0 .. 1) }
#ifdef CHECK_UNLOCKED
		is_same = SAME_LISTENERS;
#endif
		d_step {
#ifndef CHECK_UNLOCKED
			is_same = SAME_LISTENERS;
#endif
			if
			:: is_same && sent != BIT(holder) ->
#ifndef MARK_OTHERS_ONLY
				is_bundled[holder] = LISTENS(holder);
#endif
#ifndef MARK_HOLDER_ONLY
				is_bundled[1 - holder] = LISTENS(1 - holder);
#endif
				link(holder, sent);
				take_stamp()
			:: else
			fi;
			is_same = false;
			holder = 0
		}

		/* Without a bundle, it starts again with a run for each channel. */
		if
		:: sent != 0 -> d_step { link(0, sent & BIT(0)); link(1, sent & BIT(1)); take_stamp() }
		:: else
		fi
	od
}

/* Ends a listen under its stream's lock, and then notes whether the reader has to filter. */
inline end_listen(c)
{
	d_step {
#ifdef FILTER_IF_HELD
		must_filter = is_bundled[c] && held[c] != 0;
#else
		must_filter = is_bundled[c];
#endif
#ifndef DISCARD_BACKLOG
		kept = kept | (is_bundled[c] && registration[c] == confirmed -> held[c] : 0);
#endif
		registration[c] = absent;
		is_bundled[c] = false;
		held[c] = 0;
		due = due & ~ALL_ON(c)
	}
	d_step {
		last_change = (must_filter && (held[0] | held[1] | kept) != 0 -> next_stamp : last_change);
		must_filter = false;
		start[c] = 0
	}
}

#ifdef FILTER_BY_NAME
#define WANTED_ON(c) (LISTENS(c) -> ALL_ON(c) : 0)
#else
#define WANTED_ON(c) (LISTENS(c) -> ALL_ON(c) & ALL_FROM(start[c]) : 0)
#endif

active proctype listener()
{
	byte start[CHANNELS], last_change, c;
	bool must_filter, as_if_apart;

	do
	:: c = 1 - c
	:: registration[c] == absent ->
		start[c] = next_stamp;
		registration[c] = tentative
	:: registration[c] == tentative -> registration[c] = confirmed
	:: registration[c] != absent -> end_listen(c)
	:: d_step {
			registration[0] != tentative && registration[1] != tentative ->
			as_if_apart = due == ((held[0] | held[1] | kept) &
								  (ALL_FROM(last_change) | WANTED_ON(0) | WANTED_ON(1)));
			assert(as_if_apart);
			held[0] = 0;
			held[1] = 0;
			kept = 0;
			due = 0
		}
	od
}
