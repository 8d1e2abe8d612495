/*
 * reserve.h
 *	  Keeps some disk space back, so that a full disk can be emptied.
 */
#ifndef FASTNOTIFY_RESERVE_H
#define FASTNOTIFY_RESERVE_H

#include "durable/state.h"

#define RESERVE_SIZE (4 * 1024 * 1024)

extern bool reserve_keep(DurableDatabase *database);
extern void reserve_require(DurableDatabase *database);
extern void reserve_spend_if_disk_is_short(DurableDatabase *database);
extern bool reserve_spend_if_disk_is_full(DurableDatabase *database);
extern void reserve_after_transaction(void);
extern void reserve_remove(void);

#endif
