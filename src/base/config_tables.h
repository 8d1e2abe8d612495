/*
 * config_tables.h
 *	  Makes pg_dump copy the extension's tables, from their first use on.
 */
#ifndef FASTNOTIFY_CONFIG_TABLES_H
#define FASTNOTIFY_CONFIG_TABLES_H

#include "access/htup.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

extern HeapTuple copy_extension_row(Relation catalog, Snapshot snapshot);
extern void config_table_add(Oid table, const char *filter);

#endif
