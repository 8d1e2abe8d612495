/*
 * channels.c
 *	  Finds the channels on which a table has rows, and sends one event on each.
 *
 * Only the rows tell which channels a template leads to.  A scan keeps writers out and sees all that
 * has committed, whatever the transaction's snapshot is, so no older event follows what is sent here.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "watch/channels.h"
#include "watch/install.h"

static uint32
hash_name(const void *key, Size size)
{
	return channel_hash(InvalidOid, cstring_span(*(const char *const *) key));
}

static int
compare_names(const void *a, const void *b, Size size)
{
	return strcmp(*(const char *const *) a, *(const char *const *) b);
}

void
channels_add(Channels *channels, const EventSource *source, const char *name, bool has_rows_now)
{
	HASHCTL names = {.keysize = sizeof(name),
					 .entrysize = sizeof(Channel),
					 .hash = hash_name,
					 .match = compare_names,
					 .hcxt = CurrentMemoryContext};
	Channel *channel;
	bool found;

	if (channels->by_name == NULL)
		channels->by_name = hash_create("fastnotify channels", 16, &names,
										HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	channel = hash_search(channels->by_name, &name, HASH_ENTER, &found);
	if (!found)
	{
		channel->name = pstrdup(name);
		channels->list = lappend(channels->list, channel);
	}
	if (!found || has_rows_now)
	{
		channel->source = source;
		channel->has_rows_now = has_rows_now;
	}
}

/* Adds the channels on which a table itself has rows, under the watch of the source that sends. */
void
channels_read(Channels *channels, const EventSource *sender, Oid relid, bool has_rows_now)
{
	Relation table = try_table_open(relid, ShareRowExclusiveLock);
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext row_context;
	EventSource *source;
	StringInfoData channel;
	SysScanDesc scan;
	HeapTuple row;

	/* An event trigger can drop the table.  Another session's temporary one cannot be read. */
	if (table == NULL)
		return;
	source = source_open(sender->definition, table);
	if (table->rd_rel->relkind == RELKIND_RELATION && !RELATION_IS_OTHER_TEMP(table) &&
		source->placeholders != NULL)
	{
		/* Fetching a long value needs a snapshot, and DETACH CONCURRENTLY ends without one. */
		PushActiveSnapshot(GetTransactionSnapshot());
		row_context = AllocSetContextCreate(caller, "fastnotify row", ALLOCSET_DEFAULT_SIZES);
		initStringInfo(&channel);
		scan = systable_beginscan(table, InvalidOid, false, SnapshotSelf, 0, NULL);
		while ((row = systable_getnext(scan)) != NULL)
		{
			CHECK_FOR_INTERRUPTS();
			MemoryContextSwitchTo(row_context);
			source_find_channel(source, row, &channel);
			MemoryContextSwitchTo(caller);
			MemoryContextReset(row_context);
			if (channel.len > 0)
				channels_add(channels, sender, channel.data, has_rows_now);
			if (placeholder_count(source->definition) == 0)
				break;
		}
		systable_endscan(scan);
		MemoryContextDelete(row_context);
		PopActiveSnapshot();
	}
	table_close(table, NoLock);
}

/* Adds the channels of rows that are leaving.  If all leave, a fixed channel is told in any case. */
void
channels_read_leaving(Channels *channels, const EventSource *sender, Oid table)
{
	if (table == sender->definition->root && placeholder_count(sender->definition) == 0)
		channels_add(channels, sender, linitial(sender->definition->literals), false);
	else
		channels_read(channels, sender, table, false);
}

/* Sends an event on each channel, and another kind on those that were not found to have rows now. */
void
channels_send(const Channels *channels, Reset reset, Reset if_left)
{
	ListCell *cell;

	foreach(cell, channels->list)
	{
		const Channel *channel = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		event_send_reset(channel->source, cstring_span(channel->name),
						 channel->has_rows_now ? reset : if_left);
	}
}

/* Sends one event now on each channel that has rows of a locked table or of its partitions. */
void
reset_channels(const Watch *definition, Oid relid, Reset reset)
{
	Relation table = table_open(relid, NoLock);
	Channels channels = {0};
	EventSource *source = source_open(definition, table);
	ListCell *cell;

	foreach(cell, table_and_partitions(relid, ShareRowExclusiveLock))
		channels_read_leaving(&channels, source, lfirst_oid(cell));
	channels_send(&channels, reset, reset);
	table_close(table, NoLock);
}
