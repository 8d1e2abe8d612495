/*
 * inflight.h
 *	  Settles the race between a new listener and a sender that is committing.
 *
 * Sender:								Listener:
 *	  epoch = inflight_announce();		   enter the registry;
 *	  look up the registry;				   since = inflight_next_epoch();
 *	  commit;							   inflight_await();
 *	  inflight_withdraw();				   commit;
 *
 * A sender whose epoch is "since" or later finds all of the new listens.  Any
 * other has announced itself, so the listener waits until its effects are
 * visible, and ignores whatever part of its notifications arrives.
 */
#ifndef FASTNOTIFY_INFLIGHT_H
#define FASTNOTIFY_INFLIGHT_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "base/module.h"

/* A channel or prefix that a listener is about to gain. */
typedef struct Interest
{
	const ChannelKey *key;
	bool via_core; /* also in what is sent through core? */
} Interest;

extern const Module inflight_module;

extern uint64 inflight_announce(const Mailing *mailing);
extern void inflight_withdraw(void);

extern uint64 inflight_next_epoch(void);
extern List *interests_add(List *interests, const ChannelKey *key, bool via_core);
extern void inflight_await(const List *interests);
extern void inflight_await_all(void);

#endif
