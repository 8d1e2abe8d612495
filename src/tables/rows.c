/*
 * rows.c
 *	  Reads and writes the rows of the extension's tables.
 *
 * They are used as the server uses its catalogs, without the executor.  So no privilege or
 * trigger applies, and a READ ONLY transaction can write.  Scans use no MVCC snapshot: they
 * see the latest state, and take no predicate locks that could fail a SERIALIZABLE sender.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "tables/rows.h"

static void
insert_into_index(Relation table, Oid index_oid, HeapTuple tuple, Datum *values, bool *nulls)
{
	Relation index = index_open(index_oid, RowExclusiveLock);
	Datum keys[INDEX_MAX_KEYS];
	bool null_keys[INDEX_MAX_KEYS];

	if (!index_is_plain(index))
		report_damage(
			stored_table_of(RelationGetRelid(table)),
			psprintf("Its index \"%s\" cannot be maintained.", RelationGetRelationName(index)));
	for (int i = 0; i < index->rd_index->indnatts; i++)
	{
		keys[i] = values[index->rd_index->indkey.values[i] - 1];
		null_keys[i] = nulls[index->rd_index->indkey.values[i] - 1];
	}
	if (index->rd_index->indisready)
		index_insert(index, keys, null_keys, &tuple->t_self, table, UNIQUE_CHECK_NO, false, NULL);

	/* The lock is kept, like the table's, which makes it much cheaper to take for the next row. */
	index_close(index, NoLock);
}

/*
 * Inserts a row.  The caller keeps unique keys unique.  Logical decoding sees only the rules: a
 * subscriber has durable subscriptions of its own.
 */
void
stored_table_insert(Relation table, const Datum *values, const bool *nulls)
{
	StoredTable which = stored_table_named(RelationGetRelationName(table));
	int count = stored_table_columns(which);
	List *indexes = RelationGetIndexList(table);
	bool needs_snapshot = !ActiveSnapshotSet();
	Datum all_values[MAX_COLUMNS];
	bool all_nulls[MAX_COLUMNS];
	HeapTuple tuple;
	ListCell *cell;

	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		all_values[i] = i < count ? values[i] : 0;
		all_nulls[i] = i >= count || nulls[i];
	}
	tuple = heap_form_tuple(RelationGetDescr(table), all_values, all_nulls);

	/* The server wants a snapshot in case a long value is stored, and a commit has none active. */
	if (needs_snapshot)
		PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
	heap_insert(table, tuple, GetCurrentCommandId(true),
				which == TABLE_RULES ? 0 : HEAP_INSERT_NO_LOGICAL, NULL);
	foreach(cell, indexes)
		insert_into_index(table, lfirst_oid(cell), tuple, all_values, all_nulls);
	if (needs_snapshot)
		PopActiveSnapshot();
	list_free(indexes);
	heap_freetuple(tuple);
}

/* Tells whether a table has no row, not even one that an open transaction is adding or removing. */
bool
stored_table_is_empty(StoredTable which)
{
	Relation table = stored_table_try_open(which, AccessShareLock);
	SnapshotData dirty;
	SysScanDesc scan;
	bool is_empty;

	if (table == NULL)
		return true;
	InitDirtySnapshot(dirty);
	scan = systable_beginscan(table, InvalidOid, false, &dirty, 0, NULL);
	is_empty = systable_getnext(scan) == NULL;
	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return is_empty;
}

/* Starts a scan.  The keys name columns of the table, and may be changed. */
TableScan
table_scan_begin(Relation table, StoredIndex index, Snapshot snapshot, int nkeys, ScanKey keys)
{
	TableScan scan = {index_open(stored_index_oid(table, index), AccessShareLock)};

	scan.scan = systable_beginscan_ordered(table, scan.index, snapshot, nkeys, keys);
	return scan;
}

void
table_scan_end(TableScan *scan)
{
	systable_endscan_ordered(scan->scan);
	index_close(scan->index, AccessShareLock);
}
