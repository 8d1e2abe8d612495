/*
 * Runs that are still committing, and the one order that all listeners see.
 * See src/store/append.c and src/store/merge.c.
 *
 * Three transactions send to either or both of two streams, whose partitions
 * have different locks.  Each commits or aborts after it has linked its runs.
 * One reader merges the two streams, and parks a registration at its end.
 * "promised" is the highest stamp after which it has looked for arrivals.
 *
 * Checked: the reader delivers by rising key, so all readers agree; a
 * transaction follows those that had ended before it began; nothing is
 * delivered from an aborted transaction, or before its sender's locks are gone;
 * and nothing is lost.  Readers here need no waking; wakeup.pml deals with that.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * NO_SECOND_LOOK       violates one_order  it takes no arrivals after it has found a message
 * STAMP_BEFORE_PUSH    violates one_order  a sender takes its stamp before it unparks
 * STAMP_BEFORE_LOCK    violates one_order  a stream is not sorted by stamp
 * STOPPED_CLOCK        violates causal     stamps come from a clock, raised as the streams need
 * PASS_COMMITTING      violates one_order  the reader passes a run that is committing
 * MARK_BEFORE_RELEASE  violates in_time    marks while it still holds its locks
 * KEEP_ABORTED         violates complete   leaves an aborted run as committing
 * PARK_UNLOCKED        violates complete   parks after it has released the lock
 */

#define SENDERS 3
#define STREAMS 2
#define NONE 255
#define BIT(n) (1 << (n))

mtype = { running, released, aborted, parked, arrived, in_heap };

mtype fate[SENDERS] = running;
byte targets[SENDERS];			/* a set of streams */
byte stamp[SENDERS];
byte finished;

chan runs[STREAMS] = [SENDERS] of { byte };	/* from the reader's place on */
byte marked[STREAMS];			/* the senders whose runs are committed */
byte last_stamp[STREAMS];		/* only for STOPPED_CLOCK */
byte counter;
bool locked[STREAMS];

mtype registration[STREAMS] = parked;
byte promised;

/* What the properties need, and the protocol does not know. */
byte received[STREAMS];
byte last_key;

#define KEY(s) (stamp[s] * SENDERS + (s))
#define MINE(i) (targets[me] & BIT(i))
#define FOLLOWS(s) (fate[s] != released || KEY(s) < KEY(me))
#define MAX(a, b) ((a) > (b) -> (a) : (b))

inline lock(i)
{
	atomic { !MINE(i) || !locked[i] -> locked[i] = locked[i] || MINE(i) }
}

inline link(i)
{
	d_step {
		if
		:: MINE(i) ->
			runs[i]!me;
			registration[i] = (registration[i] == parked -> arrived : registration[i])
		:: else
		fi
	}
}

inline take_stamp()
{
	d_step {
#ifdef STOPPED_CLOCK
		stamp[me] = promised;
		stamp[me] = (MINE(0) -> MAX(stamp[me], last_stamp[0]) : stamp[me]);
		stamp[me] = (MINE(1) -> MAX(stamp[me], last_stamp[1]) : stamp[me]);
		stamp[me]++;
		last_stamp[0] = (MINE(0) -> stamp[me] : last_stamp[0]);
		last_stamp[1] = (MINE(1) -> stamp[me] : last_stamp[1]);
#else
		counter++;
		stamp[me] = counter;
#endif
		causal = FOLLOWS(0) && FOLLOWS(1) && FOLLOWS(2);
		assert(causal)
	}
}

inline unlock(i)
{
	locked[i] = locked[i] && !MINE(i)
}

inline resolve(i)
{
	atomic {
		!locked[i];
		if
		:: MINE(i) && fate[me] != aborted -> marked[i] = marked[i] | BIT(me)
#ifndef KEEP_ABORTED
		:: MINE(i) && fate[me] == aborted -> runs[i]??eval(me)
#endif
		:: else
		fi
	}
}

active [SENDERS] proctype sender()
{
	byte me = _pid;
	bool causal;

	if
	:: me != 2 -> targets[me] = 1
	:: me != 0 -> targets[me] = 2
	:: me == 2 -> targets[me] = 3
	fi;
#ifdef STAMP_BEFORE_LOCK
	take_stamp();
#endif
	lock(0);
	lock(1);
#ifdef STAMP_BEFORE_PUSH
	take_stamp();
#endif
	link(0);
	link(1);
#if !defined(STAMP_BEFORE_PUSH) && !defined(STAMP_BEFORE_LOCK)
	take_stamp();
#endif
	d_step { unlock(0); unlock(1) }

#ifdef MARK_BEFORE_RELEASE
	resolve(1);
	resolve(0);
	fate[me] = released;
#else
	if
	:: fate[me] = released
	:: fate[me] = aborted
	fi;
	resolve(1);
	resolve(0);
#endif
	finished++
}

inline take_arrivals()
{
	d_step {
		registration[0] = (registration[0] == arrived -> in_heap : registration[0]);
		registration[1] = (registration[1] == arrived -> in_heap : registration[1])
	}
}

/* Looks at a stream under its lock, and keeps the lowest run so far in "best". */
inline load(i)
{
	atomic {
		registration[i] != in_heap || !locked[i];
		if
		:: registration[i] == in_heap && len(runs[i]) > 0 ->
			runs[i]?<head>;
			if
#ifdef PASS_COMMITTING
			:: (marked[i] & BIT(head)) && (best == NONE || KEY(head) < KEY(best)) ->
#else
			:: best == NONE || KEY(head) < KEY(best) ->
#endif
				best = head;
				from = i;
				is_ready = (marked[i] & BIT(head)) != 0
			:: else
			fi;
			head = 0
#ifdef PARK_UNLOCKED
		:: registration[i] == in_heap && len(runs[i]) == 0 -> to_park = true
#else
		:: registration[i] == in_heap && len(runs[i]) == 0 -> registration[i] = parked
#endif
		:: else
		fi
	}
#ifdef PARK_UNLOCKED
	d_step { registration[i] = (to_park -> parked : registration[i]); to_park = false }
#endif
}

#define HAS_ALL(i, s) (fate[s] != released || !(targets[s] & BIT(i)) || (received[i] & BIT(s)))
#define HAS_ALL_OF(s) (HAS_ALL(0, s) && HAS_ALL(1, s))

active proctype reader()
{
	byte best = NONE, from, head;
	bool is_ready, is_last_look, to_park, one_order, in_time, complete;

	do
	:: d_step { best = NONE; from = 0; is_ready = false; is_last_look = (finished == SENDERS) }
		take_arrivals();
		load(0);
		load(1);
		if
		:: !is_ready && is_last_look -> break
		:: !is_ready && !is_last_look
#ifndef NO_SECOND_LOOK
		:: is_ready && stamp[best] > promised -> promised = stamp[best]
#endif
		:: else ->
			d_step {
#ifdef NO_SECOND_LOOK
				promised = MAX(promised, stamp[best]);
#endif
				one_order = KEY(best) >= last_key;
				in_time = fate[best] == released;
				assert(one_order);
				assert(in_time);
				last_key = KEY(best);
				runs[from]?_;
				received[from] = received[from] | BIT(best)
			}
		fi
	od;
	complete = HAS_ALL_OF(0) && HAS_ALL_OF(1) && HAS_ALL_OF(2);
	assert(complete)
}
