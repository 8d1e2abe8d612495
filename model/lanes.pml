/*
 * The order of one channel's rows in an ordered subscription, among takers that commit, retry
 * and roll back, while rows are being set aside.
 * See src/subscription/ordered.c and take.c, and src/durable/holds.c, lane_writes.c and set_aside.c.
 *
 * The channel has three rows.  Two takers each take one row at a time, from the log or from the
 * lane, until none is left for them.  A third process sets any free row aside.  What is done
 * under an LWLock is a d_step; the ledger and the lane are read row by row, without one.  A commit
 * becomes visible in one step, and tells shared memory in later ones.  A kill is a rollback.
 *
 * Checked: a row is taken only when all before it are handled, and by one taker; and once all
 * have stopped, a last taker finds every row that is left, so none starves.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * NO_ROLLBACK_STAMP   violates in_order  a rollback does not outdate the key
 * NO_COMMIT_STAMP     violates in_order  nor does a commit that has changed the lane
 * IGNORE_MOVING       violates in_order  a taker does not see rows that are being set aside
 * LANE_FIRST          violates in_order  a lane is taken without a look at the log
 * NO_LANES_LOCK       violates in_order  a head is moved while a row is being added
 * HINT_NOT_LOWERED    violates drained   a lane that was passed over while held is forgotten
 * HINT_IF_ROLLED_BACK violates drained   likewise, if its holder has written a new state
 */

#define ROWS 3
#define NONE ROWS
#define FAILURES 1

mtype = { FREE, TAKEN, MOVING, DONE };

/* Shared memory.  A stamp is a bit for each taker that has read the clock before it. */
mtype ledger[ROWS] = FREE;
byte doubtful;
bool held;
bool was_passed;
bool is_listed; /* does the hint let a sweep find the lane? */

/* The tables. */
bool in_lane[ROWS];
byte head = NONE;

/* The lock of the lanes. */
byte sharers;
bool exclusive;

byte handled;
byte failures;
byte running = 3;
bool in_order = true;
bool drained = true;

inline lock_shared()
{
#ifdef NO_LANES_LOCK
	sharers++
#else
	atomic { !exclusive -> sharers++ }
#endif
}

inline stamp_commit()
{
#ifndef NO_COMMIT_STAMP
	doubtful = 3;
#endif
	is_listed = is_listed || head != NONE
}

inline release()
{
#ifndef HINT_NOT_LOWERED
	is_listed = is_listed || was_passed;
#endif
	was_passed = false;
	held = false
}

inline acquire()
{
	held = true;
	seen = 0;
	in_order = row == handled;
	assert(in_order)
}

/* Finds the first row of the log that is not taken or done.  One that is moving blocks the rest. */
inline scan_log()
{
	do
	:: d_step { row < ROWS && (ledger[row] == TAKEN || ledger[row] == DONE) -> row++ }
#ifdef IGNORE_MOVING
	:: d_step { row < ROWS && ledger[row] == MOVING -> row++ }
#endif
	:: else -> break
	od;
	skip
}

inline roll_back()
{
	if
	:: !from_lane -> ledger[row] = FREE
	:: else
	fi;
	d_step {
#ifndef NO_ROLLBACK_STAMP
		doubtful = 3;
#endif
		release()
	}
}

inline commit(retries)
{
	if
	:: !from_lane && !retries ->
		handled++;
		ledger[row] = DONE;
		d_step { release() }
	:: else ->
		lock_shared();
		d_step {
			seen = row + !retries;
			do
			:: !retries && seen < ROWS && !in_lane[seen] -> seen++
			:: else -> break
			od;
			skip
		};
		d_step { in_lane[row] = retries; head = seen; seen = 0; handled = handled + !retries };
		d_step { stamp_commit() };
		ledger[row] = DONE;
		d_step {
#ifdef HINT_IF_ROLLED_BACK
			was_passed = false;
#endif
			release()
		};
		sharers--
	fi
}

proctype taker(byte me)
{
	byte row;
	byte seen;
	bool from_lane;
	bool got;

	do
	:: d_step { doubtful = doubtful & ~me; got = false; row = 0; seen = 0 };
		from_lane = is_listed;
		if
		:: from_lane ->
			seen = head;
#ifdef LANE_FIRST
			row = NONE;
#else
			scan_log();
#endif
			d_step {
				if
				:: seen != NONE && held -> was_passed = true; is_listed = is_listed && (doubtful & me)
				:: seen != NONE && !held && row > seen && !(doubtful & me) ->
					row = seen;
					acquire();
					got = true
				:: else
				fi
			}
		:: else
		fi;
		if
		:: !got ->
			d_step { from_lane = false; seen = 0; row = 0 };
			scan_log();
			seen = head;
			d_step {
				if
				:: row < ROWS && ledger[row] == FREE && seen >= row && !held && !(doubtful & me) ->
					acquire();
					ledger[row] = TAKEN;
					got = true
				:: else -> row = 0; seen = 0
				fi
			}
		:: else
		fi;
		if
		:: got -> commit(false)
		:: atomic { got && failures < FAILURES -> failures++ }; commit(true)
		:: atomic { got && failures < FAILURES -> failures++ }; roll_back()
		:: !got && (doubtful & me)
		:: !got && !(doubtful & me) -> break
		fi
	od;
	atomic { doubtful = doubtful & ~me; running-- }
}

proctype set_aside()
{
	byte row;
	bool is_head;

#ifndef NO_LANES_LOCK
	atomic { sharers == 0 -> exclusive = true };
#endif
	if
	:: row = 0
	:: row = 1
	:: row = 2
	fi;
	d_step {
		is_head = ledger[row] == FREE;
		if
		:: is_head -> ledger[row] = MOVING
		:: else
		fi
	};
	if
	:: is_head ->
		is_head = head > row;
		if
		:: d_step { in_lane[row] = true; head = (is_head -> row : head) };
			d_step {
#ifndef NO_COMMIT_STAMP
				doubtful = 3;
#endif
				is_listed = is_listed || is_head
			};
			ledger[row] = DONE
		:: ledger[row] = FREE
		fi
	:: else
	fi;
	d_step { exclusive = false; row = 0; is_head = false; running-- }
}

init
{
	atomic { run taker(1); run taker(2); run set_aside() };
	atomic { running == 0 -> running = 1; failures = FAILURES; run taker(1) };
	running == 0;
	drained = handled == ROWS;
	assert(drained)
}
