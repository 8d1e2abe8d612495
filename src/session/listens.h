/*
 * listens.h
 *	  What a transaction does to the listens of this backend.
 */
#ifndef FASTNOTIFY_LISTENS_H
#define FASTNOTIFY_LISTENS_H

#include "base/message.h"
#include "base/module.h"

extern const Participant listens_participant;

extern const char *listens_group_for(const ChannelKey *key);
extern void listens_stage_listen(const ChannelKey *key, int kind, const char *group);
extern void listens_stage_unlisten(const ChannelKey *key, int kinds);

#endif
