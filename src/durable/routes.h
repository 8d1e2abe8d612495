/*
 * routes.h
 *	  Tells a sender which durable subscriptions want a channel.
 */
#ifndef FASTNOTIFY_ROUTES_H
#define FASTNOTIFY_ROUTES_H

#include "base/module.h"
#include "durable/catalog.h"

extern const Module routes_module;

extern void routes_invalidate(void);
extern bool routes_refresh(void);
extern bool routes_have_table(void);
extern const Matches *routes_find(Span channel);

#endif
