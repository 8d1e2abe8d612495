/*
 * post.h
 *	  Hands the events of a watched table to the outbox, or the news that one was withheld.
 */
#ifndef FASTNOTIFY_POST_H
#define FASTNOTIFY_POST_H

#include "base/message.h"
#include "watch/source.h"

#define POST_ENDS_ROWS 0x1 /* it is a TRUNCATE, and so may be the last of a table that is dropped */
#define POST_ONCE 0x2	   /* an equal one that was sent before is enough */

/* These may allocate in the current memory context. */
extern void post_outlive_table(EventSource *source);
extern void post_event(const EventSource *source, Span channel, Span payload, int flags);
extern void post_gap(const EventSource *source, Span channel);

#endif
