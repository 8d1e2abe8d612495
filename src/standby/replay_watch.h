/*
 * replay_watch.h
 *	  Tells the reader how far replay has come, as soon as it has.
 */
#ifndef FASTNOTIFY_REPLAY_WATCH_H
#define FASTNOTIFY_REPLAY_WATCH_H

#include "access/xlogdefs.h"

extern void replay_watch_shmem_request(void);
extern void replay_watch_shmem_init(void);
extern void replay_watch_install(void);

extern XLogRecPtr replay_position(TimeLineID *timeline);
extern XLogRecPtr replay_last_list(void);
extern bool replay_has_met_ours(void);

extern void replay_set_watching(bool watching);
extern void replay_wake_watcher(void);

#endif
