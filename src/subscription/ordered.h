/*
 * ordered.h
 *	  Takes from the log of an ordered subscription.
 */
#ifndef FASTNOTIFY_ORDERED_H
#define FASTNOTIFY_ORDERED_H

#include "subscription/taking.h"

extern void order_begin(Take *take);
extern void take_in_order(Take *take, uint64 upto);
extern uint64 order_limit(const Take *take, uint64 key);

#endif
