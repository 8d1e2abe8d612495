/*
 * options.h
 *	  What fastnotify_configure() sets for a durable subscription.
 */
#ifndef FASTNOTIFY_OPTIONS_H
#define FASTNOTIFY_OPTIONS_H

#include "durable/log.h"

extern bool options_equal(const Options *a, const Options *b);
extern Options options_read(const Logs *logs, uint64 id);
extern void options_write(DurableDatabase *database, uint64 id, const Options *options);

#endif
