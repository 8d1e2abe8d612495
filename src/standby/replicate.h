/*
 * replicate.h
 *	  The primary's side of replication: writes notifications and the list to WAL.
 */
#ifndef FASTNOTIFY_REPLICATE_H
#define FASTNOTIFY_REPLICATE_H

#include "base/module.h"

extern const Module replicate_module;

extern const Participant replicate_participant;

/* For the worker. */
extern bool replicate_is_on(void);
extern bool replicate_follow_setting(void);
extern const char *replicate_wanted_list(void);
extern const char *replicate_list(void);
extern void replicate_repeat_list(void);

#endif
