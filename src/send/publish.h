/*
 * publish.h
 *	  Takes a transaction's notifications to their inboxes.
 *
 * publish_prepare() runs before the commit, and does all that can fail.
 * publish_finish() runs after the transaction has released its locks, or when it
 * aborts, and must follow even a publish_prepare() that raised an error.  The
 * mailing and the current memory context last until then.
 */
#ifndef FASTNOTIFY_PUBLISH_H
#define FASTNOTIFY_PUBLISH_H

#include "access/transam.h"

#include "base/message.h"

extern void publish_prepare(const Mailing *mailing);
extern void publish_finish(bool committed, FullTransactionId xid);

#endif
