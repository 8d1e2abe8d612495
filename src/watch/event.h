/*
 * event.h
 *	  Sends the events of a watched table, or says why it cannot.
 */
#ifndef FASTNOTIFY_EVENT_H
#define FASTNOTIFY_EVENT_H

#include "watch/source.h"

typedef enum RowEvent
{
	EVENT_INSERT,
	EVENT_UPDATE,
	EVENT_DELETE
} RowEvent;

/* The events that make clients forget all rows of a table on a channel. */
typedef enum Reset
{
	RESET_EMPTY,	  /* none are left */
	RESET_RELOAD,	  /* clients must read them again */
	RESET_PAUSED,	  /* likewise, and changes go unannounced from now on */
	RESET_RELOAD_ONCE /* likewise, when no events of rows can follow, so one is enough */
} Reset;

extern void event_outlive_table(EventSource *source);
extern void event_send_row(const EventSource *source, RowEvent event, const Place *place,
						   HeapTuple row, HeapTuple old_row);
extern void event_send_reset(const EventSource *source, Span channel, Reset reset);

#endif
