/*
 * shape.h
 *	  What the extension's tables must look like.
 */
#ifndef FASTNOTIFY_SHAPE_H
#define FASTNOTIFY_SHAPE_H

#include "utils/relcache.h"

/* The schema that has the tables, from version 1.2 on. */
#define DATA_SCHEMA "fastnotify_data"

typedef enum StoredTable
{
	TABLE_LOG_0,
	TABLE_LOG_1,
	TABLE_SUBSCRIPTIONS,
	TABLE_CHANNELS,
	TABLE_RULES,
	NO_TABLE
} StoredTable;

#define NUM_TABLES NO_TABLE

/* The first so many are those of durable subscriptions. */
#define NUM_DURABLE_TABLES TABLE_RULES

/* Most tables have only the first. */
typedef enum StoredIndex
{
	INDEX_MAIN,
	INDEX_CHANNELS_BY_NAME
} StoredIndex;

#define MAX_INDEXES 2

/* A table's row fits into arrays of this size, also if it ends in some dropped columns. */
#define MAX_COLUMNS 16

extern const char *stored_table_name(StoredTable which);
extern StoredTable stored_table_named(const char *name);
extern int stored_table_columns(StoredTable which);

extern void report_damage(StoredTable which, const char *detail);
extern bool index_is_plain(Relation index);
extern void shape_check_usable(StoredTable which, Relation table, Oid indexes[MAX_INDEXES]);
extern void shape_check_unaltered(StoredTable which, Relation table, Oid extension, Oid schema);

#endif
