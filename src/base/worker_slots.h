/*
 * worker_slots.h
 *	  Counts the free slots of max_worker_processes.
 */
#ifndef FASTNOTIFY_WORKER_SLOTS_H
#define FASTNOTIFY_WORKER_SLOTS_H

extern bool worker_slots_are_free(int wanted);

#endif
