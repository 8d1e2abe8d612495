/*
 * drops.h
 *	  Announces the rows of watched tables and partitions that are about to be dropped.
 */
#ifndef FASTNOTIFY_WATCH_DROPS_H
#define FASTNOTIFY_WATCH_DROPS_H

#include "nodes/parsenodes.h"

extern void announce_drop(const DropStmt *statement);
extern void announce_drop_owned(const DropOwnedStmt *statement);

#endif
