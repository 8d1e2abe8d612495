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

/*
 * A process makes one move at a time: move_begin(), any number of move_claim(), move_write(),
 * move_replace() and move_end().  Only the last is needed after an error.  None of them can fail.
 */
extern void move_begin(void);
extern bool move_is_full(void);
extern void move_claim(Stream *stream, Run *run);
extern int move_pieces(void);
extern bool move_write(FileProblem *problem);
extern uint64 move_replace(void);
extern void move_end(void);

#endif
