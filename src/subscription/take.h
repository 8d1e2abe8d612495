/*
 * take.h
 *	  Takes rows from a subscription of either kind.
 */
#ifndef FASTNOTIFY_TAKE_H
#define FASTNOTIFY_TAKE_H

#include "subscription/read.h"

extern void take_rows(Reader *reader, uint64 max_count, const RowSink *sink);
extern bool take_is_possible(Reader *reader, TimestampTz *next_due);

#endif
