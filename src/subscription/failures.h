/*
 * failures.h
 *	  Retries, discards and lists the failed rows of a durable subscription.
 */
#ifndef FASTNOTIFY_FAILURES_H
#define FASTNOTIFY_FAILURES_H

#include "subscription/outcomes.h"

/* Receives a row that is waiting or dead.  Its payload's "data" is NULL if the owner may not see it. */
typedef void (*FailedSink)(Cursor id, const SourceItem *item, const Verdict *state, void *arg);

extern bool failure_retry(Reader *reader, uint64 position, const int64 *delay, Span error);
extern bool failure_discard(Reader *reader, uint64 position);
extern void failures_list(Reader *reader, FailedSink sink, void *arg);

#endif
