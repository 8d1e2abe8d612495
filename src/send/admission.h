/*
 * admission.h
 *	  Enforces fastnotify.max_queue_size.
 */
#ifndef FASTNOTIFY_ADMISSION_H
#define FASTNOTIFY_ADMISSION_H

#include "base/module.h"
#include "send/route.h"

extern const Module admission_module;
extern void admit(const Routing *routing, uint64 needed);
extern void admission_finish(void);
extern bool transaction_could_fit(uint64 messages_size);

#endif
