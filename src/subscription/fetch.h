/*
 * fetch.h
 *	  Fetches from a subscription of either kind, and acknowledges up to an id.
 */
#ifndef FASTNOTIFY_FETCH_H
#define FASTNOTIFY_FETCH_H

#include "subscription/taking.h"

extern void fetch_rows(Reader *reader, uint64 after, uint64 max_count, const RowSink *sink);
extern void fetch_check_position(const Reader *reader, uint64 after);
extern bool fetch_is_possible(const Reader *reader, uint64 after);
extern uint64 fetch_resume_position(const Reader *reader);

#endif
