/*
 * load.h
 *	  Builds a database's shared state from its tables.
 */
#ifndef FASTNOTIFY_LOAD_H
#define FASTNOTIFY_LOAD_H

#include "durable/state.h"

extern DurableDatabase *durable_database(void);
extern void durable_database_unlock(void);
extern uint64 durable_random(void);
extern void durable_record_gaps(const DurableDatabase *database, uint64 id);
extern void durable_repair_headers(const DurableDatabase *database);

#endif
