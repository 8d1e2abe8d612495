/*
 * append.h
 *	  Adds a transaction's runs to their streams, and gives it its place in the order.
 */
#ifndef FASTNOTIFY_APPEND_H
#define FASTNOTIFY_APPEND_H

#include "store/run.h"
#include "store/stream.h"

/* What one transaction sends to one stream. */
typedef struct StreamAppend
{
	Stream *stream;	 /* pinned by the sender */
	dlist_head runs; /* until they are linked */
	Run *first;		 /* from then on */
	int nruns;
	Tally stored;
	Tally sent; /* also what only core carries */
} StreamAppend;

/* The inboxes that a transaction has reached, each once. */
typedef struct Reached
{
	int *to_wake;
	int count;
	int not_woken; /* registrations that are behind another sender, which will wake them */
} Reached;

extern void appends_link(StreamAppend *appends, int count, int32 pid);
extern Reached appends_resolve(StreamAppend *appends, int count, const CommitStamp *commit);

extern void appends_watch(int inbox);
extern uint64 appends_take_watched(void);

#endif
