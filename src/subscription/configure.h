/*
 * configure.h
 *	  Sets the options of a durable subscription.
 */
#ifndef FASTNOTIFY_CONFIGURE_H
#define FASTNOTIFY_CONFIGURE_H

#include "durable/state.h"
#include "subscription/reader.h"

extern Options reader_options(const Reader *reader);
extern void reader_await_count(const Reader *reader, bool for_lanes);
extern void configure(Reader *reader, const Definition *definition, Options options);

#endif
