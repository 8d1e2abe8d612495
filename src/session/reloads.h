/*
 * reloads.h
 *	  Tells this backend's client to read a table again, after events of it were withheld.
 */
#ifndef FASTNOTIFY_RELOADS_H
#define FASTNOTIFY_RELOADS_H

#include "base/message.h"

extern void reloads_note_gap(const Message *gap);
extern Message *reload_before(const Message *event);
extern bool reloads_are_owed(void);
extern void reloads_forget(void);

#endif
