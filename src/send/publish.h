/*
 * publish.h
 *	  Takes a transaction's notifications to their streams.
 *
 * publish_begin() runs before the commit, and does all that can fail.
 * publish_finish() runs after the transaction has released its locks, or when it
 * aborts, and must follow even a publish_begin() that raised an error.  The
 * mailing and the current memory context last until then.
 */
#ifndef FASTNOTIFY_PUBLISH_H
#define FASTNOTIFY_PUBLISH_H

#include "access/transam.h"

#include "base/message.h"
#include "base/module.h"

/* Whatever looks up who listens must come after the first of these. */
extern const Participant announce_participant;
extern const Participant publish_participant;

extern void publish_set_heard_elsewhere(ChannelTest test);
extern void publish_begin(const Mailing *mailing);
extern void publish_finish(bool committed, FullTransactionId xid);

#endif
