/*
 * reloads.h
 *	  Tells this backend's client to read a table again, after events of it were withheld.
 */
#ifndef FASTNOTIFY_RELOADS_H
#define FASTNOTIFY_RELOADS_H

#include "base/message.h"

/* The events that make clients forget all rows of a table on a channel. */
typedef enum Reset
{
	RESET_EMPTY,	  /* none are left */
	RESET_RELOAD,	  /* clients must read them again */
	RESET_PAUSED,	  /* likewise, and changes go unannounced from now on */
	RESET_RELOAD_ONCE /* likewise, when no events of rows can follow, so one is enough */
} Reset;

extern char *reset_payload(Span table, Reset reset);
extern void reloads_note_gap(const Message *gap);
extern Message *reload_before(const Message *event);
extern bool reloads_are_owed(void);
extern void reloads_forget(void);

#endif
