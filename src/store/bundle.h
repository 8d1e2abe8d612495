/*
 * bundle.h
 *	  Stores together what a transaction sends to channels that have the same listeners.
 */
#ifndef FASTNOTIFY_BUNDLE_H
#define FASTNOTIFY_BUNDLE_H

#include "store/stream.h"

/*
 * A sender sets each channel's kind, calls bundles_form(), and adds an append for any stream that
 * bundle_find_host() returns.  It gives each bundle's messages to its first append, and calls
 * bundles_choose_streams().  appends_link() calls bundle_confirm().
 */
extern uint64 bundle_kind(Stream *const *matches, int count);
extern void bundles_form(StreamAppend *appends, int count);
extern Stream *bundle_find_host(const StreamAppend *appends, int count, int first);
extern void bundle_add(StreamAppend *appends, int first, int added);
extern void bundles_choose_streams(StreamAppend *appends, int count);
extern bool bundle_confirm(const StreamAppend *appends, int first);

/* For registration.c. */
extern uint64 bundle_term(uint64 number);

#endif
