/*
 * channels.c
 *	  Finds the channels on which a table has rows, and sends one reset on each.
 *
 * Only the rows tell which channels a template leads to.  A scan keeps writers out and sees all that
 * has committed, whatever the transaction's snapshot is, so no older event follows what is sent here.
 */
#include "postgres.h"

#include "parser/parse_relation.h"

#include "watch/internal.h"

/* Returns a key's entry, which is zeroes if new.  A set starts empty, and grows in this context. */
void *
set_enter(OrderedSet *set, Span key, Size entry_size)
{
	Span known = span_map_find(&set->by_key, key);
	void *entry;

	if (known.data != NULL)
		return *(void **) memcpy(&entry, known.data, sizeof(entry));
	entry = palloc0(entry_size);
	set->by_key.context = CurrentMemoryContext;
	span_map_add(&set->by_key, key, (Span){(const char *) &entry, sizeof(entry)});
	set->entries = lappend(set->entries, entry);
	return entry;
}

/*
 * Adds a notice, in place of an earlier one of that watch and channel.  But RESET_EMPTY is kept
 * apart from the others, since it also goes out under a name that the table no longer has.
 */
void
notices_add(OrderedSet *notices, const Watch *watch, const char *channel, Reset reset)
{
	char *key = psprintf("%u %d %s", watch->origin, reset == RESET_EMPTY, channel);
	Notice *notice = set_enter(notices, cstring_span(key), sizeof(Notice));

	*notice = (Notice){notice->channel != NULL ? notice->channel : pstrdup(channel), watch, reset};
	pfree(key);
}

/* Tells whether the template's columns are as they were opened.  An event trigger can retype one. */
static bool
can_read_channels(const Watch *watch)
{
	foreach_ptr(Column, column, watch->placeholders)
		if (TupleDescAttr(watch->table->rd_att, column->number - 1)->attisdropped ||
			getBaseType(attnumTypeId(watch->table, column->number)) != column->type)
			return false;
	return has_channels(watch) && watch->table->rd_rel->relkind == RELKIND_RELATION &&
		   !RELATION_IS_OTHER_TEMP(watch->table);
}

/* Adds the channels of the rows in an opened watch's own table. */
void
notices_read(OrderedSet *notices, Watch *watch, Reset reset, bool even_if_empty)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext row_context;
	SysScanDesc scan;
	HeapTuple row;

	if (even_if_empty && placeholder_count(watch) == 0)
	{
		notices_add(notices, watch, linitial(watch->literals), reset);
		return;
	}

	/* An event trigger can drop the table.  Another session's temporary one cannot be read. */
	if ((watch->table = try_table_open(watch->relid, ShareRowExclusiveLock)) == NULL)
		return;
	if (can_read_channels(watch))
	{
		/* Fetching a long value needs a snapshot, and DETACH CONCURRENTLY ends without one. */
		PushActiveSnapshot(GetTransactionSnapshot());
		row_context = AllocSetContextCreate(caller, "fastnotify row", ALLOCSET_DEFAULT_SIZES);
		scan = systable_beginscan(watch->table, InvalidOid, false, SnapshotSelf, 0, NULL);
		while ((row = systable_getnext(scan)) != NULL)
		{
			Span channel;

			CHECK_FOR_INTERRUPTS();
			MemoryContextReset(row_context);
			MemoryContextSwitchTo(row_context);
			channel = channel_of(watch, row);
			MemoryContextSwitchTo(caller);
			if (channel.length > 0)
				notices_add(notices, watch, channel.data, reset);
			if (placeholder_count(watch) == 0)
				break;
		}
		systable_endscan(scan);
		MemoryContextDelete(row_context);
		PopActiveSnapshot();
	}
	table_close(watch->table, NoLock);
}

void
notices_send(const OrderedSet *notices)
{
	foreach_ptr(Notice, notice, notices->entries)
	{
		CHECK_FOR_INTERRUPTS();
		event_send_reset(notice->watch, cstring_span(notice->channel), notice->reset);
	}
}

/* Sends a reset now on each channel that has rows of a watch's locked table, or of its partitions. */
void
reset_channels(const Watch *watch, Reset reset)
{
	OrderedSet notices = {0};

	foreach_oid(relid, table_and_partitions(watch->relid, ShareRowExclusiveLock))
		notices_read(&notices, watch_open(watch, relid, true), reset, relid == watch->root);
	notices_send(&notices);
}
