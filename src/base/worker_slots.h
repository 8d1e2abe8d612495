/*
 * worker_slots.h
 *	  Counts the free slots of max_worker_processes.
 */
#ifndef FASTNOTIFY_WORKER_SLOTS_H
#define FASTNOTIFY_WORKER_SLOTS_H

#include "base/module.h"

extern const Module worker_slots_module;

extern void worker_slots_locate(void);
extern bool worker_slots_are_free(int wanted);

#endif
