/*
 * count.h
 *	  Counts the backlogs that a database had when it was loaded.
 */
#ifndef FASTNOTIFY_COUNT_H
#define FASTNOTIFY_COUNT_H

#include "durable/state.h"

extern bool count_step(DurableDatabase *database);
extern void count_before_sending(DurableDatabase *database, uint64 size);

#endif
