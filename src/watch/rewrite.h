/*
 * rewrite.h
 *	  Tells clients to reload when ALTER TABLE changes the values or the key of watched rows.
 */
#ifndef FASTNOTIFY_WATCH_REWRITE_H
#define FASTNOTIFY_WATCH_REWRITE_H

#include "nodes/parsenodes.h"

/* The second takes what the first has returned. */
extern List *rewrites_before(AlterTableStmt *statement);
extern void rewrites_after(const List *rewrites);

#endif
