/*
 * controls.h
 *	  The options and seeks of durable subscriptions that the current transaction will commit.
 *
 * Whoever makes one holds the lock on the subscription's name, and has checked its privileges.
 */
#ifndef FASTNOTIFY_CONTROLS_H
#define FASTNOTIFY_CONTROLS_H

#include "durable/state.h"

/* Where a seek goes, and what that does to the backlog in the log. */
typedef struct Seek
{
	uint64 position;
	Amount revived;		 /* acknowledged so far, and after the position */
	Amount skipped;		 /* unacknowledged so far, and before it */
	TimestampTz oldest;	 /* of those that are revived */
	bool leaves_backlog; /* does anything that was sent before the statement follow it? */
} Seek;

extern Options durable_options(const DurableSubscription *subscription);
extern void durable_configure(const Definition *definition, Options options);
extern void durable_keep_takers_out(const Definition *definition);
extern void durable_seek(const Definition *definition, Seek seek);
extern const Seek *durable_staged_seek(const DurableSubscription *subscription);

/* For the end of a transaction. */
extern bool durable_controls_exist(void);
extern void durable_controls_settle(SubTransactionId subid, bool committed);

#endif
