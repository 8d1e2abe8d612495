/*
 * history.h
 *	  Which positions of a durable subscription a reader can go on from.
 */
#ifndef FASTNOTIFY_HISTORY_H
#define FASTNOTIFY_HISTORY_H

#include "durable/log.h"

extern void history_report_loss(const Source *source, const char *cause);
extern void history_check_id(const Source *source, uint64 after);
extern void history_check_start(const Source *source, uint64 after);
extern uint64 history_last_id(DurableSubscription *subscription, uint64 bound);
extern uint64 history_position(const Source *source);

/* The caller of these has the ledger's lock. */
extern uint64 history_start(const DurableSubscription *subscription);
extern TimestampTz history_gone_until(const DurableSubscription *subscription);

#endif
