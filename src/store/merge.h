/*
 * merge.h
 *	  Goes through an inbox's streams together, in the one order.
 */
#ifndef FASTNOTIFY_MERGE_H
#define FASTNOTIFY_MERGE_H

#include "base/message.h"
#include "store/file_io.h"
#include "store/frames.h"
#include "store/inbox.h"
#include "store/stream.h"
#include "store/windows.h"

/* A pass over an inbox, from its "read" places on.  The caller has its exclusive lock throughout. */
typedef struct Merge
{
	Inbox *inbox;
	uint32 load_size; /* about how much of a stream is wanted */
	WindowSet *windows;
	bool avoids_files; /* if so, needing one is a failure, with no "problem" */
	bool reads_on;	   /* see Peek */
	bool has_failed;
	FileProblem problem;
	Holdup holdup;

	/* What merge_next() has returned. */
	Window *window;
	Frame frame;
	OrderKey key;
} Merge;

extern void merge_begin(Merge *merge, Inbox *inbox, uint64 expected_size);
extern const Message *merge_next(Merge *merge);
extern void merge_advance(Merge *merge, const Message *message);
extern bool merge_is_in_transaction(Merge *merge);
extern void merge_end(Merge *merge);

#endif
