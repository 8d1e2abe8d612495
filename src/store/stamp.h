/*
 * stamp.h
 *	  Places in the one order of transactions.
 */
#ifndef FASTNOTIFY_STAMP_H
#define FASTNOTIFY_STAMP_H

#include "base/module.h"

extern const Module stamp_module;

extern uint64 stamp_take(void);
extern uint64 stamp_next(void);

#endif
