/*
 * bulk.c
 *	  Announces rows that come or go all at once, and so fire no row trigger.
 *
 * Only the rows themselves tell which channels a template has led to, so they are read.  The
 * scans see all that has committed, whatever the transaction's snapshot is, because that is
 * what TRUNCATE, DROP and ATTACH act on.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "watch/bulk.h"

/* A partition with more than this is announced by one event for each channel, not each row. */
#define MAX_ANNOUNCED_ROWS 100000
#define MAX_ANNOUNCED_BYTES (64 * 1024 * 1024)

typedef struct Walk Walk;

/* A pass over the rows of a table and its partitions. */
struct Walk
{
	/* Takes a row, in a memory context that is then reset.  Returns false to end the pass. */
	bool (*visit)(Walk *walk, const EventSource *source, HeapTuple row);

	Place place; /* scratch space */
	RowEvent event;
	Reset reset;
	HTAB *channels; /* those that have been reset */
	uint64 rows;
	uint64 bytes;
};

/*
 * Returns the tables that hold a table's rows.  Children by plain inheritance do not count.
 * A partition that is being detached does, since its rows have not been announced as gone.
 */
List *
leaf_tables(Oid table)
{
	char kind = get_rel_relkind(table);
	List *leaves = NIL;
	ListCell *cell;

	check_stack_depth();
	if (kind != RELKIND_PARTITIONED_TABLE)
		return kind == RELKIND_RELATION ? list_make1_oid(table) : NIL;
	foreach(cell,
			find_inheritance_children_extended(table, false, ShareRowExclusiveLock, NULL, NULL))
		leaves = list_concat(leaves, leaf_tables(lfirst_oid(cell)));
	return leaves;
}

static bool
walk_leaf(Walk *walk, const Watch *definition, Oid leaf)
{
	MemoryContext leaf_context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify leaf", ALLOCSET_DEFAULT_SIZES);
	MemoryContext row_context =
		AllocSetContextCreate(leaf_context, "fastnotify row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(leaf_context);
	Relation table = table_open(leaf, NoLock);
	EventSource *source = source_open(definition, table);
	SysScanDesc scan = systable_beginscan(table, InvalidOid, false, SnapshotSelf, 0, NULL);
	bool goes_on = true;
	HeapTuple row;

	place_init(&walk->place);
	while (goes_on && (row = systable_getnext(scan)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(row_context);
		goes_on = walk->visit(walk, source, row);
		MemoryContextSwitchTo(leaf_context);
		MemoryContextReset(row_context);
	}
	systable_endscan(scan);
	table_close(table, NoLock);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(leaf_context);
	return goes_on;
}

/* Visits the rows, and tells whether that came to their end. */
static bool
walk_rows(Walk *walk, const Watch *definition, Oid table)
{
	bool goes_on = true;
	ListCell *cell;

	/* Fetching a long value needs a snapshot, and DETACH CONCURRENTLY ends without one. */
	PushActiveSnapshot(GetTransactionSnapshot());
	foreach(cell, leaf_tables(table))
		goes_on = goes_on && walk_leaf(walk, definition, lfirst_oid(cell));
	PopActiveSnapshot();
	return goes_on;
}

static bool
reset_channel(Walk *walk, const EventSource *source, HeapTuple row)
{
	StringInfo channel = &walk->place.channel;
	bool found = true;

	source_find_channel(source, row, channel);
	if (channel->len > 0)
		hash_search(walk->channels, channel->data, HASH_ENTER, &found);
	if (!found)
		event_send_reset(source, channel, walk->reset);
	return source->placeholders != NULL;
}

/* Resets the channel of a template that has no placeholder. */
static void
reset_only_channel(const Watch *definition, Oid table, Reset reset)
{
	Relation relation = table_open(table, NoLock);
	EventSource *source = source_open(definition, relation);
	StringInfoData channel;

	initStringInfo(&channel);
	source_find_channel(source, NULL, &channel);
	event_send_reset(source, &channel, reset);
	table_close(relation, NoLock);
}

/* Sends one event on each channel that has rows of this table or partition. */
void
bulk_reset(const Watch *definition, Oid table, Reset reset)
{
	HASHCTL names = {
		.keysize = NAMEDATALEN, .entrysize = NAMEDATALEN, .hcxt = CurrentMemoryContext};
	Walk walk = {.visit = reset_channel, .reset = reset};

	if (!definition->is_enabled)
		return;
	if (placeholder_count(definition) == 0)
	{
		reset_only_channel(definition, table, reset);
		return;
	}
	walk.channels =
		hash_create("fastnotify channels", 64, &names, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	walk_rows(&walk, definition, table);
	hash_destroy(walk.channels);
}

static bool
measure_row(Walk *walk, const EventSource *source, HeapTuple row)
{
	for (int i = 0; i < source->key_count; i++)
		walk->bytes += column_size(&source->key[i], row);
	for (int i = 0; i < source->row_count && walk->event != EVENT_DELETE; i++)
		walk->bytes += column_size(&source->row[i], row);
	return ++walk->rows <= MAX_ANNOUNCED_ROWS && walk->bytes <= MAX_ANNOUNCED_BYTES;
}

static bool
announce_row(Walk *walk, const EventSource *source, HeapTuple row)
{
	source_locate(source, row, &walk->place);
	event_send_row(source, walk->event, &walk->place, row);
	return true;
}

static void
announce_partition(const Watch *definition, Oid table, RowEvent event)
{
	if (!definition->is_enabled)
		return;
	if (walk_rows(&(Walk){.visit = measure_row, .event = event}, definition, table))
		walk_rows(&(Walk){.visit = announce_row, .event = event}, definition, table);
	else
		bulk_reset(definition, table, RESET_RELOAD);
}

/* Announces that a partition's rows have become rows of the watched table. */
void
bulk_arrival(const Watch *definition, Oid table)
{
	announce_partition(definition, table, EVENT_INSERT);
}

/* Announces that the rows of the watched table, or of one of its partitions, are leaving. */
void
bulk_departure(const Watch *definition, Oid table)
{
	if (table == definition->root)
		bulk_reset(definition, table, RESET_EMPTY);
	else
		announce_partition(definition, table, EVENT_DELETE);
}
