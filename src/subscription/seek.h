/*
 * seek.h
 *	  Moves what a durable subscription has acknowledged, back or forward.
 */
#ifndef FASTNOTIFY_SEEK_H
#define FASTNOTIFY_SEEK_H

#include "durable/catalog.h"
#include "subscription/reader.h"

/* The caller of these has the lock on the subscription's name.  They return the new position. */
extern uint64 seek_to_position(Reader *reader, const Definition *definition, uint64 after);
extern uint64 seek_to_time(Reader *reader, const Definition *definition, TimestampTz since);

#endif
