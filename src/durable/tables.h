/*
 * tables.h
 *	  Finds, reads and writes the tables of durable subscriptions.
 */
#ifndef FASTNOTIFY_TABLES_H
#define FASTNOTIFY_TABLES_H

#include "access/genam.h"
#include "access/htup_details.h"
#include "utils/rel.h"

typedef enum DurableRelation
{
	TABLE_LOG_0,
	TABLE_LOG_1,
	TABLE_SUBSCRIPTIONS,
	TABLE_CHANNELS,
	INDEX_LOG_0,
	INDEX_LOG_1,
	INDEX_SUBSCRIPTIONS,
	INDEX_CHANNELS_BY_SUBSCRIPTION,
	INDEX_CHANNELS_BY_NAME
} DurableRelation;

#define NUM_TABLES (TABLE_CHANNELS + 1)
#define NUM_RELATIONS (INDEX_CHANNELS_BY_NAME + 1)

/* A scan in the order of an index. */
typedef struct TableScan
{
	Relation index;
	SysScanDesc scan;
} TableScan;

/* A setting of a dump's session, which makes it leave out the headers of the logs. */
#define DUMP_HAS_GAP "fastnotify_dump.has_gap"

extern Oid durable_relation_oid(DurableRelation which);
extern Oid durable_table_lock(DurableRelation which, LOCKMODE mode);
extern Relation durable_table_try_open(DurableRelation which, LOCKMODE mode);
extern Relation durable_table_open(DurableRelation which, LOCKMODE mode);
extern void durable_tables_include_in_dumps(void);
extern void durable_table_insert(Relation table, Datum *values, bool *nulls);

extern TableScan table_scan_begin(Relation table, DurableRelation index, Snapshot snapshot,
								  int nkeys, ScanKey keys);
extern void table_scan_end(TableScan *scan);

static inline HeapTuple
table_scan_next(TableScan *scan)
{
	return systable_getnext_ordered(scan->scan, ForwardScanDirection);
}

#endif
