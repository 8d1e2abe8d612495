/*
 * feed.h
 *	  Gives a standby's listeners what is meant for them, or ends them.
 */
#ifndef FASTNOTIFY_FEED_H
#define FASTNOTIFY_FEED_H

#include "standby/pending.h"
#include "store/consumer.h"

/*
 * feed_begin() does all that can be interrupted, and nothing that must not be
 * done twice.  The caller holds interrupts from feed_finish() until it has
 * recorded its progress.
 */
extern void feed_begin(Pending *pending, XLogRecPtr commit);
extern void feed_finish(const Pending *pending);

extern bool error_is_cancellation(void);
extern void evict_uncovered(const char *list, Oid dbid, EvictReason reason);

#endif
