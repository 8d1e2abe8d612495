/*
 * move.h
 *	  Copies runs of several streams into one new file, and puts that in their place.
 */
#ifndef FASTNOTIFY_MOVE_H
#define FASTNOTIFY_MOVE_H

#include "store/file_io.h"
#include "store/run.h"
#include "store/stream.h"

/* How long a process may spend on moving what is not its own, in milliseconds. */
#define BRIEF_CHORES 10

/* Bounds the time that a move of many small pieces takes. */
#define MAX_PIECES 256

/* The cells of the index that a move needs: one for each piece, and one for the file. */
#define MOVE_CELLS (MAX_PIECES + 1)

/* What this process's moves have had to leave as it was. */
typedef struct PassedOver
{
	uint64 held_up;	   /* runs that could be merged after another's move or commit */
	uint64 unreadable; /* runs whose file could not be read */
} PassedOver;

/*
 * A process makes one move at a time, for which it reserves MOVE_CELLS: move_begin(), any number of
 * claims, move_write(), move_replace() and move_end().  Only the last is needed after an error.  None
 * of them can fail.
 *
 * A claim needs the stream's exclusive lock, and does nothing if the stream is being moved already.
 */
extern uint32 move_usual_size(void);
extern void move_begin(uint32 max_size);
extern bool move_is_full(void);
extern void move_claim_loose(Stream *stream, bool is_alone);
extern void move_claim_run(Stream *stream, Run *run);
extern void move_claim_short(Stream *stream, Run *run, uint32 short_size, bool even_alone);
extern int move_pieces(void);
extern PassedOver move_take_passed_over(void);
extern bool move_write(FileProblem *problem);
extern uint64 move_replace(void);
extern void move_end(void);

/* Takes the last three steps for a sender, and raises an error if the file cannot be written. */
extern uint64 move_finish(void);

#endif
