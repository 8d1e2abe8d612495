/*
 * takers.h
 *	  The open transactions that have taken from a subscription.
 */
#ifndef FASTNOTIFY_TAKERS_H
#define FASTNOTIFY_TAKERS_H

#include "durable/catalog.h"
#include "subscription/reader.h"

/* What a take needs to know of its subscription. */
typedef struct TakeMode
{
	bool is_ordered;
	bool has_lanes;
	bool favors_fresh;
	bool is_first; /* is the transaction not a taker yet? */
} TakeMode;

extern TakeMode taker_mode(Reader *reader);
extern TakeMode taker_enter(Reader *reader);
extern void taker_note_take(Reader *reader, const TakeMode *mode, TimestampTz oldest,
							bool has_retried);
extern void taker_leave(Reader *reader, SubTransactionId subid);
extern void fetcher_enter(Reader *reader);
extern void fetcher_leave(Reader *reader);
extern void takers_exclude(Reader *reader, const Definition *definition);

/* The caller has the ledger's lock. */
extern List *takers_list(const Ledger *ledger, TimestampTz *oldest, uint64 *from_lanes);

#endif
