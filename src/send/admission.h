/*
 * admission.h
 *	  Enforces fastnotify.max_queue_size.
 */
#ifndef FASTNOTIFY_ADMISSION_H
#define FASTNOTIFY_ADMISSION_H

#include "base/module.h"
#include "send/route.h"

extern const Module admission_module;
extern void admit(const Routing *routing);
extern void admission_finish(void);
extern uint64 max_transaction_footprint(void);
extern double queue_usage(void);

#endif
