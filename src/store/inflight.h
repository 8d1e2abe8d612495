/*
 * inflight.h
 *	  Settles the race between a new listener and a sender that is committing.
 *
 * Sender:								Listener:
 *	  inflight_announce();				   registration_add();
 *	  look up the registry, link runs;	   inflight_await();
 *	  commit;							   take the next snapshot;
 *	  inflight_withdraw();
 *
 * Each side writes, has a full barrier, and then reads what the other writes.  So a sender
 * finds the new registration, or the listener finds its announcement and waits until its
 * effects are visible.
 */
#ifndef FASTNOTIFY_INFLIGHT_H
#define FASTNOTIFY_INFLIGHT_H

#include "nodes/pg_list.h"
#include "storage/lock.h"

#include "base/message.h"
#include "base/module.h"

/* A channel or prefix that a listener has just gained. */
typedef struct Interest
{
	const ChannelKey *key;
	bool takes_copies;
} Interest;

extern const Module inflight_module;

extern void inflight_announce(Oid dbid, const Message *const *samples, int count);
extern void inflight_withdraw(void);

extern List *interests_add(List *interests, const ChannelKey *key, bool takes_copies);
extern void inflight_await(const List *interests);
extern void inflight_await_all(void);
extern VirtualTransactionId inflight_transaction_of(int32 pid);

#endif
