/*
 * retention.h
 *	  Keeps count of what a subscription retains, and lets the oldest of it go.
 */
#ifndef FASTNOTIFY_RETENTION_H
#define FASTNOTIFY_RETENTION_H

#include "durable/log.h"

extern History retention_read(const Logs *logs, const Definition *definition, bool retains,
							  bool has_acknowledged);
extern void retention_record_starts(const DurableDatabase *database);
extern void retention_pin(const DurableDatabase *database, DurableSubscription *subscription);
extern bool retention_step(DurableDatabase *database);
extern void retention_at_end(bool committed);

/* The caller of these has the ledger's lock, in exclusive mode for all but the first.  None can fail. */
extern bool retention_is_due(const DurableDatabase *database);
extern void retention_unpin(DurableSubscription *subscription);
extern void retention_follow_options(DurableSubscription *subscription);
extern void retention_note_acknowledged(DurableSubscription *subscription, Amount amount,
										TimestampTz now);
extern void retention_note_sent(DurableSubscription *subscription, Amount amount);

#endif
