/*
 * read.h
 *	  Fetching from, taking from and waiting for a subscription of either kind.
 */
#ifndef FASTNOTIFY_READ_H
#define FASTNOTIFY_READ_H

#include "subscription/taking.h"

extern void read_fetch(Reader *reader, uint64 after, uint64 max_count, const RowSink *sink);

/* For takes. */
extern void take_in_any_order(Take *take);
extern void read_check_rights(const Source *source);
extern bool read_may_return(const Source *source, const SourceItem *item);
extern void read_skip(const Source *source, uint64 from, uint64 to, Amount amount);

/* For wait.c and the view. */
extern void read_check_position(const Reader *reader, uint64 after);
extern bool read_first_after(Reader *reader, uint64 after, TimestampTz *commit_time);

#endif
