/*
 * In-doubt entries, and the one order that all listeners see.
 * See inboxes_append(), inbox_resolve() and inbox_peek() in src/store/inbox.c.
 *
 * Three transactions send to either or both of two inboxes, whose partitions
 * have different locks.  Each commits or aborts after it has appended.
 *
 * Checked: nothing is delivered from an aborted transaction, or before its
 * sender's locks are gone; nothing is lost or doubled; nobody is stuck; and one
 * order agrees with both listeners and with "A was visible when B began to
 * commit", which covers both cause and real time.
 *
 * Listeners here need no waking; wakeup.pml deals with that.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * ONE_LOCK_AT_A_TIME   violates one_order    appends to each inbox separately
 * APPEND_AFTER_COMMIT  violates one_order    takes its place when already visible
 * PASS_IN_DOUBT        violates one_order    delivers past an entry in doubt
 * MARK_BEFORE_RELEASE  violates in_time      marks while it still holds its locks
 * KEEP_ABORTED         violates complete     leaves an aborted entry in doubt
 */

#define SENDERS 3
#define INBOXES 2
#define BIT(n) (1 << (n))

mtype = { running, visible, released, aborted };

mtype fate[SENDERS] = running;
byte targets[SENDERS];			/* a set of inboxes */

chan inbox[INBOXES] = [SENDERS] of { byte };
byte marked[INBOXES];			/* the senders whose entries are committed */
bool locked[INBOXES];

/* What the properties need, and the protocol does not know. */
byte received[INBOXES];
byte after[SENDERS];			/* the senders that this one must follow */

#define FOLLOWS(a, b) (after[a] & BIT(b))
#define CYCLE(a, b, c) (FOLLOWS(a, b) && (FOLLOWS(b, a) || (FOLLOWS(b, c) && FOLLOWS(c, a))))
#define IF_VISIBLE(s) ((fate[s] == visible || fate[s] == released) << (s))

inline lock(i)
{
	atomic {
		if
		:: targets[me] & BIT(i) -> !locked[i] -> locked[i] = true
		:: else
		fi
	}
}

inline append_and_unlock(i)
{
	d_step {
		if
		:: targets[me] & BIT(i) -> inbox[i]!me; locked[i] = false
		:: else
		fi
	}
}

inline append()
{
#ifdef ONE_LOCK_AT_A_TIME
	lock(0);
	append_and_unlock(0);
	lock(1);
#else
	lock(0);
	lock(1);
	append_and_unlock(0);
#endif
	append_and_unlock(1)
}

/* Marks an entry committed, or unlinks it, under its inbox's lock. */
inline resolve(i)
{
	d_step {
		!locked[i] || !(targets[me] & BIT(i));
		if
		:: fate[me] != aborted -> marked[i] = marked[i] | BIT(me)
#ifndef KEEP_ABORTED
		:: fate[me] == aborted && inbox[i]??[eval(me)] -> inbox[i]??eval(me)
#endif
		:: else
		fi
	}
}

proctype sender(byte me)
{
	atomic {
		if
		:: targets[me] = BIT(0)
		:: targets[me] = BIT(1)
		:: targets[me] = BIT(0) | BIT(1)
		fi;
		after[me] = IF_VISIBLE(0) | IF_VISIBLE(1) | IF_VISIBLE(2)
	}
#ifndef APPEND_AFTER_COMMIT
	append();
#endif
	if
	:: fate[me] = aborted
	:: fate[me] = visible;
#ifdef APPEND_AFTER_COMMIT
		append();
#endif
#ifdef MARK_BEFORE_RELEASE
		resolve(0);
#endif
		fate[me] = released
	fi;
	resolve(0);
	resolve(1)
}

#ifdef PASS_IN_DOUBT
#define HAS(s) inbox[me]??[s]
#define TAKE(s) inbox[me]??eval(s)
#else
#define HAS(s) inbox[me]?[s]
#define TAKE(s) inbox[me]?eval(s)
#endif

inline deliver(s)
{
	d_step {
		!locked[me] && HAS(s) && (marked[me] & BIT(s));
		TAKE(s);
		in_time = fate[s] == released;
		once = !(received[me] & BIT(s));
		assert(in_time);
		assert(once);
		after[s] = after[s] | received[me];
		received[me] = received[me] | BIT(s)
	}
}

proctype listener(byte me)
{
	bool in_time = true;
	bool once = true;

end:
	do
	:: deliver(0)
	:: deliver(1)
	:: deliver(2)
	od
}

#define GOT(i, s) ((received[i] & BIT(s)) != 0)
#define OWED(i, s) (fate[s] == released && (targets[s] & BIT(i)) != 0)
#define EXACT(s) (GOT(0, s) == OWED(0, s) && GOT(1, s) == OWED(1, s))

init
{
	bool one_order;
	bool complete;

	atomic {
		run listener(0);
		run listener(1);
		run sender(0);
		run sender(1);
		run sender(2)
	}
	atomic {
		timeout;
		one_order = !(CYCLE(0, 1, 2) || CYCLE(0, 2, 1) || CYCLE(1, 2, 0));
		complete = EXACT(0) && EXACT(1) && EXACT(2);
		assert(one_order);
		assert(complete)
	}
}
