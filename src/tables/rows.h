/*
 * rows.h
 *	  Reads and writes the rows of the extension's tables.
 */
#ifndef FASTNOTIFY_ROWS_H
#define FASTNOTIFY_ROWS_H

#include "access/genam.h"

#include "tables/lookup.h"

/* A scan in the order of an index. */
typedef struct TableScan
{
	Relation index;
	SysScanDesc scan;
} TableScan;

extern void stored_table_insert(Relation table, const Datum *values, const bool *nulls);
extern bool stored_table_is_empty(StoredTable which);

extern TableScan table_scan_begin(Relation table, StoredIndex index, Snapshot snapshot, int nkeys,
								  ScanKey keys);
extern void table_scan_end(TableScan *scan);

static inline HeapTuple
table_scan_next(TableScan *scan)
{
	return systable_getnext_ordered(scan->scan, ForwardScanDirection);
}

#endif
