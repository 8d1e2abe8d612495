/*
 * How long a stream's runs live, while they are read and moved.
 * See src/store/stream.c, src/store/move.c and load_window() in src/store/merge.c.
 *
 * A stream has four runs of one message each.  One registration holds them all,
 * one began after the first, and one was closed after the second.  Each reads
 * and consumes, or leaves with its backlog.  Meanwhile runs are twice copied
 * into a new file, and merged where they are neighbours.  The stream's lock is
 * a d_step; files are written and read without it.
 *
 * Checked: a reader always gets its next message, and what is stored is exactly
 * what some registration holds.
 *
 * Each of these macros breaks the protocol, in the way that its line says:
 *
 * NO_RETRY            violates readable  a reader gives up when its file has gone
 * READERS_OF_FIRST    violates readable  a merged run counts the readers of its start
 * MERGE_ACROSS_END    violates tight     merges across the end of a closed range
 * NO_TRIM             violates tight     keeps the consumed head of a run
 */

#define MESSAGES 4
#define READERS 3
#define MOVES 2
#define GONE 0

/* For each message.  A run is the messages that share "last", where it has its count. */
byte file[MESSAGES] = 1;
byte last[MESSAGES] = { 0, 1, 2, 3 };
byte readers[MESSAGES] = { 2, 3, 2, 2 };

byte consumed[READERS] = { 0, 1, 0 };
byte end[READERS] = { 4, 4, 2 };

hidden byte m;

#define HOLDS(r, i) (consumed[r] <= (i) && (i) < end[r])
#define IS_HELD(i) (HOLDS(0, i) || HOLDS(1, i) || HOLDS(2, i))
#define IS_STORED(i) (file[i] != GONE && readers[last[i]] > 0)
#define IS_WASTE(i) (IS_STORED(i) && !IS_HELD(i))
#define IN_FILE(i, f) (IS_STORED(i) && file[i] == (f))
#define EXISTS(f) (IN_FILE(0, f) || IN_FILE(1, f) || IN_FILE(2, f) || IN_FILE(3, f))

/* Drops the head of each run as far as nobody holds it, and checks what is left. */
inline trim()
{
#ifndef NO_TRIM
	for (m : 0 .. MESSAGES - 1) {
		if
		:: IS_WASTE(m) && (m == 0 || last[m - 1] != last[m] || file[m - 1] == GONE) -> file[m] = GONE
		:: else
		fi
	}
#endif
	tight = !IS_WASTE(0) && !IS_WASTE(1) && !IS_WASTE(2) && !IS_WASTE(3);
	assert(tight)
}

inline release_one()
{
	if
	:: last[consumed[me]] == consumed[me] -> readers[consumed[me]]--
	:: else
	fi;
	consumed[me]++
}

active [READERS] proctype reader()
{
	byte me = _pid, extent;
	bool readable, tight;

	do
	:: consumed[me] == end[me] -> break
	:: consumed[me] < end[me] ->
		d_step {
			readable = IS_STORED(consumed[me]);
			assert(readable);
			extent = file[consumed[me]]
		}
		if
		:: EXISTS(extent) -> d_step { release_one(); trim(); extent = 0 }
		:: else ->
#ifdef NO_RETRY
			readable = false;
			assert(readable)
#else
			extent = 0
#endif
		fi
	:: consumed[me] < end[me] ->
		d_step {
			do
			:: consumed[me] < end[me] -> release_one()
			:: else -> break
			od;
			trim()
		}
	od
}

active proctype mover()
{
	byte number, from, to, count;
	bool tight;

	for (number : 2 .. MOVES + 1) {
		/* A piece is whole runs. */
		atomic {
			if
			:: from = 0; to = 1
			:: from = 2; to = 3
#ifdef MERGE_ACROSS_END
			:: from = 0; to = 3
#endif
			fi;
			from = (last[from] > to -> to + 1 : from)
		}

		/* It has been written; what is left of it is replaced. */
		d_step {
			count = readers[last[to]];
#ifdef READERS_OF_FIRST
			count = (from <= to -> readers[last[from]] : count);
#endif
			for (m : from .. to) {
				file[m] = (IS_STORED(m) -> number : GONE);
				last[m] = to
			}
			readers[to] = count;
			trim();
			skip
		}
	}
}
