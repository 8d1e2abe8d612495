/*
 * queue_size.h
 *	  The size of all backlog, against fastnotify.max_queue_size.
 */
#ifndef FASTNOTIFY_QUEUE_SIZE_H
#define FASTNOTIFY_QUEUE_SIZE_H

#include "base/module.h"

extern const Module queue_size_module;

extern uint64 queue_size_at_most(void);
extern uint64 queue_size(void);
extern uint64 queue_room(void);
extern double queue_usage(void);

extern bool queue_reserve(uint64 size);
extern void queue_unreserve(uint64 size);

#endif
