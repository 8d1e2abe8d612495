/*
 * startup.h
 *	  Loads the databases that have durable subscriptions, after a start or a promotion.
 */
#ifndef FASTNOTIFY_DURABLE_STARTUP_H
#define FASTNOTIFY_DURABLE_STARTUP_H

#include "base/module.h"

extern const Module durable_startup_module;

extern void startup_request_worker(void);
extern PGDLLEXPORT void fastnotify_durable_startup_main(Datum arg);

#endif
