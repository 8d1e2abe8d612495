/*
 * run_history.h
 *	  The files by which one run of the server tells the next whether it had the library.
 */
#ifndef FASTNOTIFY_RUN_HISTORY_H
#define FASTNOTIFY_RUN_HISTORY_H

#include "access/xlogdefs.h"

/* Stands for a break whose transaction id is not known until recovery has ended. */
#define BREAK_IS_NOW PG_UINT64_MAX

/* How far the last run with the library has come.  These values are stored. */
typedef enum RunState
{
	RUN_STARTING = 0, /* the server may have removed the witness, and we have not put it back */
	RUN_UNDER_WAY = 1,
	RUN_ENDED = 2
} RunState;

/* continuity.c explains these fields. */
typedef struct RunHistory
{
	uint64 break_xid;		   /* zero if there was no break */
	XLogRecPtr unvouched_from; /* the end of a run, until the next vouches; otherwise zero */
	bool in_doubt;			   /* might there be a break that break_xid does not show? */
	RunState state;
	XLogRecPtr checkpoint; /* the one in pg_control when that run started */
	uint64 checkpoint_xid; /* the next transaction id, according to that checkpoint */
} RunHistory;

extern RunHistory run_history_read(void);
extern bool run_history_write(const RunHistory *history);
extern bool witness_exists(void);
extern void witness_place(void);

#endif
