/*
 * unordered.h
 *	  Takes from the log of a subscription that is not ordered.
 */
#ifndef FASTNOTIFY_UNORDERED_H
#define FASTNOTIFY_UNORDERED_H

#include "subscription/taking.h"

extern void take_in_any_order(Take *take);

#endif
