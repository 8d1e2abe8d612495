/*
 * install.h
 *	  Creates and drops the triggers of a watched table.
 *
 * The caller must own the table, and must have locked it against writers.
 */
#ifndef FASTNOTIFY_INSTALL_H
#define FASTNOTIFY_INSTALL_H

#include "watch/definition.h"

extern void install_watch(const Watch *definition);
extern bool remove_watch(Oid table);
extern void install_truncate_triggers(Oid table);
extern void remove_truncate_triggers(Oid table);

extern Oid table_owner(Oid table);
extern bool owns_table(Oid table);
extern void require_table_owner(Oid table);

#endif
