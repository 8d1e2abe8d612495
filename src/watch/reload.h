/*
 * reload.h
 *	  Tells clients to reload when a command changes what their copies should hold.
 */
#ifndef FASTNOTIFY_RELOAD_H
#define FASTNOTIFY_RELOAD_H

#include "watch/channels.h"

/* What is about to happen to a column's values, or with column 0 to all rows. */
typedef enum Fate
{
	FATE_REMOVED,	 /* they can no longer be read */
	FATE_RECOMPUTED, /* they change if the table's file does */
	FATE_RESPELLED	 /* the same bytes read differently, since their type has changed */
} Fate;

/* The statement that reloads_run() is running, or NULL.  Tables are noted only during that call. */
extern const Node *running_statement;

extern void reloads_run(void (*run)(void *arg), void *arg, const Node *statement);
extern void reloads_note_table(Oid table, Oid new_trigger);
extern void reloads_note_tree(Oid table, LOCKMODE lockmode);
extern void reloads_note_values(Oid table, AttrNumber column, Fate fate);

#endif
