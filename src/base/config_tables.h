/*
 * config_tables.h
 *	  Makes pg_dump copy the extension's tables, from their first use on.
 */
#ifndef FASTNOTIFY_CONFIG_TABLES_H
#define FASTNOTIFY_CONFIG_TABLES_H

extern Oid extension_find(Oid *schema);
extern Oid extension_table(Oid extension, Oid schema, const char *name);
extern void config_table_add(Oid table, const char *filter);

#endif
