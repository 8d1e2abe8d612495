/*
 * truncate.h
 *	  Locks a log against all others, and truncates it, without ever waiting in a queue.
 */
#ifndef FASTNOTIFY_TRUNCATE_H
#define FASTNOTIFY_TRUNCATE_H

#include "durable/state.h"

extern bool commit_would_wait_for_standby(void);
extern bool truncate_try_to_lock(DurableDatabase *database, Relation table);
extern void truncate_in_place(Relation table);
extern void truncate_log(Relation table);

#endif
