/*
 * tables.c
 *	  Finds, reads and writes the tables of durable subscriptions.
 *
 * They are used as the server uses its catalogs, without the executor.  So no privilege or
 * trigger applies, and a READ ONLY transaction can write.  Scans use no MVCC snapshot: they
 * see the latest state, and take no predicate locks that could fail a SERIALIZABLE sender.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/config_tables.h"
#include "durable/tables.h"

static const char *const relation_names[NUM_RELATIONS] = {
	[TABLE_LOG_0] = "fastnotify_durable_log_0",
	[TABLE_LOG_1] = "fastnotify_durable_log_1",
	[TABLE_SUBSCRIPTIONS] = "fastnotify_durable_subscriptions",
	[TABLE_CHANNELS] = "fastnotify_durable_channels",
	[INDEX_LOG_0] = "fastnotify_durable_log_0_key",
	[INDEX_LOG_1] = "fastnotify_durable_log_1_key",
	[INDEX_SUBSCRIPTIONS] = "fastnotify_durable_subscriptions_pkey",
	[INDEX_CHANNELS_BY_SUBSCRIPTION] = "fastnotify_durable_channels_pkey",
	[INDEX_CHANNELS_BY_NAME] = "fastnotify_durable_channels_name",
};

/*
 * The rows of a log that are dumped; see RowKind.  A dump from a server that is running without
 * the library lacks the headers, which is a gap.  So does one that has DUMP_HAS_GAP set.
 */
#define LOG_FILTER                                                                                 \
	"WHERE kind <> 'n' AND (kind <> 'h' OR EXISTS (SELECT FROM pg_catalog.pg_settings "            \
	"WHERE name = 'fastnotify.max_durable_backlog') AND "                                          \
	"pg_catalog.current_setting('" DUMP_HAS_GAP "', true) IS NULL)"

/* All are invalid unless the extension is installed, at a version that has the tables. */
static Oid relation_oids[NUM_RELATIONS];

static uint64 invalidations = 1;
static uint64 looked_up_at; /* the value of "invalidations" for which the OIDs hold */
static bool is_looking_up;

static void
on_relation_change(Datum arg, Oid relid)
{
	bool matters = is_looking_up || !OidIsValid(relid) || !OidIsValid(relation_oids[0]);

	for (int i = 0; i < NUM_RELATIONS; i++)
		matters |= relid == relation_oids[i];
	invalidations += matters;
}

static void
look_up_relations(void)
{
	static bool callback_set;
	uint64 started_at = invalidations;
	Oid schema = InvalidOid;
	Oid extension;
	bool found;

	if (!callback_set)
		CacheRegisterRelcacheCallback(on_relation_change, 0);
	callback_set = is_looking_up = true;

	extension = extension_find(&schema);
	found = OidIsValid(extension);
	for (int i = 0; found && i < NUM_RELATIONS; i++)
	{
		relation_oids[i] = i < NUM_TABLES ? extension_table(extension, schema, relation_names[i])
										  : get_relname_relid(relation_names[i], schema);
		found = OidIsValid(relation_oids[i]);
	}
	if (!found)
		memset(relation_oids, 0, sizeof(relation_oids));
	looked_up_at = started_at;
	is_looking_up = false;
}

/* Returns the OID of a table or index, which is invalid if the database lacks them. */
Oid
durable_relation_oid(DurableRelation which)
{
	while (looked_up_at != invalidations)
		look_up_relations();
	return relation_oids[which];
}

/* Locks a table and returns its OID, which is invalid if the database lacks it. */
Oid
durable_table_lock(DurableRelation which, LOCKMODE mode)
{
	Oid relid;

	while (OidIsValid(relid = durable_relation_oid(which)))
	{
		LockRelationOid(relid, mode);
		if (relid == durable_relation_oid(which))
			break;
		UnlockRelationOid(relid, mode);
	}
	return relid;
}

/* Opens a table, or returns NULL if the database lacks it. */
Relation
durable_table_try_open(DurableRelation which, LOCKMODE mode)
{
	Oid relid = durable_table_lock(which, mode);

	return OidIsValid(relid) ? table_open(relid, NoLock) : NULL;
}

Relation
durable_table_open(DurableRelation which, LOCKMODE mode)
{
	Relation table = durable_table_try_open(which, mode);

	if (table == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("extension \"%s\" has no table \"%s\" in this database",
							   "fastnotify", relation_names[which])));
	return table;
}

/* Makes pg_dump copy the tables, unless it does already. */
void
durable_tables_include_in_dumps(void)
{
	for (int i = 0; i < NUM_TABLES; i++)
	{
		config_table_add(durable_relation_oid(i),
						 i == TABLE_LOG_0 || i == TABLE_LOG_1 ? LOG_FILTER : "");
		CommandCounterIncrement();
	}
}

static void
insert_into_index(Relation table, Oid index_oid, HeapTuple tuple, Datum *values, bool *nulls)
{
	Relation index = index_open(index_oid, RowExclusiveLock);
	Datum keys[INDEX_MAX_KEYS];
	bool null_keys[INDEX_MAX_KEYS];

	if (index->rd_rel->relam != BTREE_AM_OID ||
		!heap_attisnull(index->rd_indextuple, Anum_pg_index_indexprs, NULL) ||
		!heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot maintain index \"%s\" on table \"%s\"",
							   RelationGetRelationName(index), RelationGetRelationName(table)),
						errhint("Drop the index.")));
	for (int i = 0; i < index->rd_index->indnatts; i++)
	{
		keys[i] = values[index->rd_index->indkey.values[i] - 1];
		null_keys[i] = nulls[index->rd_index->indkey.values[i] - 1];
	}
	if (index->rd_index->indisready)
		index_insert(index, keys, null_keys, &tuple->t_self, table, UNIQUE_CHECK_NO, false, NULL);
	index_close(index, RowExclusiveLock);
}

/*
 * Inserts a row, which logical decoding does not see.  The caller keeps unique keys unique.
 * The server wants a snapshot in case a long value is stored, and a commit has none active.
 */
void
durable_table_insert(Relation table, Datum *values, bool *nulls)
{
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(table), values, nulls);
	List *indexes = RelationGetIndexList(table);
	bool needs_snapshot = !ActiveSnapshotSet();
	ListCell *cell;

	if (needs_snapshot)
		PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
	heap_insert(table, tuple, GetCurrentCommandId(true), HEAP_INSERT_NO_LOGICAL, NULL);
	foreach(cell, indexes)
		insert_into_index(table, lfirst_oid(cell), tuple, values, nulls);
	if (needs_snapshot)
		PopActiveSnapshot();
	list_free(indexes);
	heap_freetuple(tuple);
}

/* Starts a scan.  The keys name columns of the table, and may be changed. */
TableScan
table_scan_begin(Relation table, DurableRelation index, Snapshot snapshot, int nkeys, ScanKey keys)
{
	TableScan scan = {index_open(durable_relation_oid(index), AccessShareLock)};

	scan.scan = systable_beginscan_ordered(table, scan.index, snapshot, nkeys, keys);
	return scan;
}

void
table_scan_end(TableScan *scan)
{
	systable_endscan_ordered(scan->scan);
	index_close(scan->index, AccessShareLock);
}
