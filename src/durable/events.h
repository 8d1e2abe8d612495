/*
 * events.h
 *	  What durable subscriptions get of watched tables.
 */
#ifndef FASTNOTIFY_EVENTS_H
#define FASTNOTIFY_EVENTS_H

#include "durable/state.h"

/* For a sender, in this order.  The last cannot fail. */
extern const Matches *events_judge(const Matches *matches, const Message *message);
extern void events_note_gap(DurableSubscription *subscription);
extern void events_record_gaps(void);
extern void events_finish(bool committed);

/* For a reader. */
extern void events_report_refusals(DurableSubscription *subscription);

#endif
