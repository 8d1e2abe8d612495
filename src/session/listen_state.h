/*
 * listen_state.h
 *	  What this backend listens on now.
 */
#ifndef FASTNOTIFY_LISTEN_STATE_H
#define FASTNOTIFY_LISTEN_STATE_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "session/listen_table.h"

/* Only listens.c changes this. */
typedef struct ListenState
{
	ListenTable table;
	ListenTable ended;					/* see note_endings() */
	int count_by_kinds[LISTEN_ANY + 1]; /* of the committed listens */
	uint64 last_change; /* messages with a lower stamp may be for listens that have ended */
} ListenState;

extern ListenState listen_state;

/* Counts the committed listens that have one of "with" and none of "without". */
static inline int
listens_count(int with, int without)
{
	int count = 0;

	for (int kinds = 1; kinds <= LISTEN_ANY; kinds++)
		if ((kinds & with) && !(kinds & without))
			count += listen_state.count_by_kinds[kinds];
	return count;
}

static inline bool
listens_exist(int kinds)
{
	return listens_count(kinds, 0) > 0;
}

extern int listens_kinds(Span channel);
extern List *listens_channels(int kinds);
extern void listens_forget_ended(void);
extern bool listens_accept(const Message *message, uint64 stamp);

#endif
