/*
 * install.h
 *	  Creates and drops the triggers of a watched table, which the caller has locked.
 */
#ifndef FASTNOTIFY_INSTALL_H
#define FASTNOTIFY_INSTALL_H

#include "watch/definition.h"

extern List *table_and_partitions(Oid table, LOCKMODE lockmode);
extern void install_watch(const Watch *definition, const Watch *replaced);
extern bool is_installed(const Watch *definition);
extern void drop_trigger(Oid trigger);
extern void fit_truncate_trigger(Oid table);
extern bool can_be_watched(Oid relation);
extern void require_table_owner(Oid table);

#endif
