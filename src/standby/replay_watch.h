/*
 * replay_watch.h
 *	  Tells the follower how far replay has come, as soon as it has.
 */
#ifndef FASTNOTIFY_REPLAY_WATCH_H
#define FASTNOTIFY_REPLAY_WATCH_H

#include "access/xlogdefs.h"

#include "base/module.h"

extern const Module replay_watch_module;

extern XLogRecPtr replay_position(TimeLineID *timeline);
extern XLogRecPtr replay_last_list(void);
extern bool replay_has_met_ours(void);

extern void replay_set_watching(bool watching);
extern void replay_wake_watcher(void);

#endif
