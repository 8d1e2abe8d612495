/*
 * read.h
 *	  Fetching from, taking from and waiting for a subscription of either kind.
 */
#ifndef FASTNOTIFY_READ_H
#define FASTNOTIFY_READ_H

#include "subscription/claims.h"

/* Receives the rows of a fetch or a take.  It is called in a short-lived memory context. */
typedef struct RowSink
{
	void (*put)(Cursor id, const SourceItem *item, int attempts, void *arg);
	void *arg;
} RowSink;

extern void read_fetch(Reader *reader, uint64 after, uint64 max_count, const RowSink *sink);
extern void read_take(Reader *reader, uint64 max_count, const RowSink *sink);

/* For wait.c and the view. */
extern void read_check_position(const Reader *reader, uint64 after);
extern bool read_first_after(Reader *reader, uint64 after, TimestampTz *commit_time);
extern bool read_can_take(Reader *reader);

#endif
