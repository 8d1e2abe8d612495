/*
 * bulk.h
 *	  Announces rows that come or go all at once, and so fire no row trigger.
 *
 * The caller must have locked the table against writers.  Its partitions are locked here.
 */
#ifndef FASTNOTIFY_BULK_H
#define FASTNOTIFY_BULK_H

#include "watch/event.h"

extern List *leaf_tables(Oid table);
extern void bulk_reset(const Watch *definition, Oid table, Reset reset);
extern void bulk_arrival(const Watch *definition, Oid table);
extern void bulk_departure(const Watch *definition, Oid table);

#endif
