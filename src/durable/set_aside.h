/*
 * set_aside.h
 *	  Moves what takers have to pass over into lanes, and records rollbacks.
 */
#ifndef FASTNOTIFY_SET_ASIDE_H
#define FASTNOTIFY_SET_ASIDE_H

#include "durable/state.h"

extern void set_aside_request(DurableSubscription *subscription, uint64 upto, bool is_much);
extern void set_aside_postpone(DurableSubscription *subscription);
extern bool set_aside_begin(DurableSubscription *subscription);
extern void set_aside_step(void);
extern bool set_aside_step_in_worker(DurableDatabase *database);
extern void set_aside_at_end(bool committed);

#endif
