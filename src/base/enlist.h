/*
 * enlist.h
 *	  One word that tells which participants the current transaction concerns.
 *
 * Most transactions use nothing of ours, and must not pay for it.  So a participant is called only
 * if the transaction has enlisted it.  A module need not do that itself, because each way into the
 * library enlists all participants:
 *
 *	  - an SQL function, in require_preload();
 *	  - staged_add();
 *	  - a utility statement, unless it is routine (see module.h);
 *	  - the object_accessed callback;
 *	  - having a transaction id;
 *	  - being anything but a client's backend;
 *	  - a process's first transaction, and then one each second, for chores that any may do.
 *
 * Only state that is set without passing one of these needs a call of enlist().  A participant with
 * state outside a staged list should have a has_work callback, with which an assert-enabled build
 * catches a transaction that dismisses it wrongly.
 *
 * Sending and listening are frequent enough to avoid the general ways.  They enlist only the
 * participants that hooks/transaction.c lists for them.
 */
#ifndef FASTNOTIFY_ENLIST_H
#define FASTNOTIFY_ENLIST_H

typedef enum Concern
{
	CONCERN_SENDING = 0x1,	 /* it may commit notifications */
	CONCERN_LISTENING = 0x2, /* the connection listens, or is about to */
	CONCERN_BYPASS = 0x4,	 /* it has sent through core */
	CONCERN_OTHER = 0x8,
	CONCERN_ALL = 0xf
} Concern;

/* It is cleared just before the after_locks callbacks, which can thus enlist for the next. */
extern uint32 transaction_concerns;

/* Outside a transaction, this counts for the next one.  Cannot fail. */
static inline void
enlist(Concern concern)
{
	transaction_concerns |= concern;
}

#endif
