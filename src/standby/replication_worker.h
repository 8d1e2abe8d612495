/*
 * replication_worker.h
 *	  The background worker: a standby's follower, and the keeper of a primary's list.
 */
#ifndef FASTNOTIFY_REPLICATION_WORKER_H
#define FASTNOTIFY_REPLICATION_WORKER_H

#include "base/module.h"

extern const Module replication_worker_module;
extern const Participant replication_worker_participant;
extern void replication_worker_note_setting(const char *value, void *extra);

#endif
