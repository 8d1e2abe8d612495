/*
 * places.h
 *	  Keeps track of where an inbox has been read to, in each of its streams.
 */
#ifndef FASTNOTIFY_PLACES_H
#define FASTNOTIFY_PLACES_H

#include "store/inbox.h"

/* All of these need the inbox's exclusive lock, and cannot fail. */

static inline int
order_keys_compare(OrderKey a, OrderKey b)
{
	if (a.stamp != b.stamp)
		return a.stamp < b.stamp ? -1 : 1;
	if (a.pid != b.pid)
		return a.pid < b.pid ? -1 : 1;
	return a.ordinal < b.ordinal ? -1 : a.ordinal > b.ordinal;
}

static inline Registration *
places_top(Inbox *inbox)
{
	return inbox->heap == NULL ? NULL : pairingheap_container(Registration, heap_node, inbox->heap);
}

extern void places_remove(Inbox *inbox, Registration *registration);
extern void places_raise_top_key(Inbox *inbox, OrderKey key);
extern void places_take_arrivals(Inbox *inbox);
extern void places_note_ahead(Inbox *inbox, Registration *registration);
extern void places_note_unmarked(Inbox *inbox, Registration *registration);

extern void places_rewind(Inbox *inbox, bool to_mark);
extern void places_rewind_behind_mark(Inbox *inbox);
extern void places_mark(Inbox *inbox);
extern void places_forget(Inbox *inbox, Registration *registration);

#endif
