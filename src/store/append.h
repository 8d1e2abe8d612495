/*
 * append.h
 *	  Adds a transaction's runs to their streams, and gives it its place in the order.
 */
#ifndef FASTNOTIFY_APPEND_H
#define FASTNOTIFY_APPEND_H

#include "store/run.h"
#include "store/stream.h"

/* The inboxes that a transaction has reached, each once. */
typedef struct Reached
{
	int *to_wake;
	int count;
	int not_woken; /* registrations that are behind another sender, which will wake them */
} Reached;

extern bool appends_link(StreamAppend *appends, int count, int32 pid);
extern Reached appends_resolve(StreamAppend *appends, int count, const CommitStamp *commit);

extern void appends_watch(int inbox);
extern uint64 appends_take_watched(void);

#endif
