/*
 * pause.h
 *	  Remembers the channels that had rows when a watch stopped, until it resumes.
 */
#ifndef FASTNOTIFY_PAUSE_H
#define FASTNOTIFY_PAUSE_H

#include "base/module.h"
#include "watch/channels.h"

extern const Participant pause_participant;

extern void pause_begin(Oid table, const EventSource *source, const Channels *channels);
extern bool pause_end(Oid table, const EventSource *source, Channels *channels);
extern void pause_forget_table(Oid table);

#endif
