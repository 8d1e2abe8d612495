/*
 * wait_events.h
 *	  Names for the library's waits.
 */
#ifndef FASTNOTIFY_WAIT_EVENTS_H
#define FASTNOTIFY_WAIT_EVENTS_H

#include "base/compat.h"

/* A module keeps one static variable for each of its waits, with only the name set. */
typedef struct NamedWait
{
	const char *name;
	uint32 event; /* zero until it has been looked up */
} NamedWait;

/* Returns the wait's event number.  The first call in a process can raise an error. */
static inline uint32
wait_event_of(NamedWait *wait)
{
	if (unlikely(wait->event == 0))
		wait->event = named_wait_event(wait->name);
	return wait->event;
}

#endif
