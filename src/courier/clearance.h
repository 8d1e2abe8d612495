/*
 * clearance.h
 *	  Tells a courier which events of watched tables it may send for a listener.
 */
#ifndef FASTNOTIFY_CLEARANCE_H
#define FASTNOTIFY_CLEARANCE_H

#include "base/message.h"

/* All zeroes clears nothing. */
typedef struct Clearance
{
	uint64 rights_epoch; /* the entries hold in these two; see privilege/changes.h */
	uint64 tables_epoch;
	uint32 used;
	char entries[1024];
} Clearance;

/* For the listener.  It calls the first before it judges an event, and the second if that passes. */
extern void clearance_renew(Clearance *clearance);
extern void clearance_add(Clearance *clearance, const Message *event, bool on_any_channel);

/* For either of the two, after its peek.  Cannot fail. */
extern bool clearance_covers(const Clearance *clearance, const Message *event);

static inline void
clearance_reset(Clearance *clearance)
{
	clearance->used = 0;
}

static inline void
clearance_copy(Clearance *to, const Clearance *from)
{
	if ((to->used = from->used) > 0)
		memcpy(to, from, offsetof(Clearance, entries) + from->used);
}

#endif
