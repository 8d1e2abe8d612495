/*
 * lanes.c
 *	  Notifications that have been set aside, as the log stores them.
 *
 * The log's only index is on (kind, subscription, upto).  So the rows and the states of a lane
 * have its key in "subscription", and name their subscription among their values.
 */
#include "postgres.h"

#include "catalog/pg_conversion.h"
#include "catalog/pg_namespace.h"
#include "mb/pg_wchar.h"

#include "base/compat.h"
#include "durable/lanes.h"

/* The values of a lane's row, and of its state.  They share the first three. */
enum
{
	VALUE_SUBSCRIPTION,
	VALUE_RUN, /* the "loaded_at" of the database when it was written; see lane_count.c */
	VALUE_FAILURES,
	VALUE_VACANT, /* how many positions just before a row have nothing for its subscription */
	NUM_ROW_VALUES,
	VALUE_IS_EMPTY = VALUE_VACANT,
	VALUE_SUSPECT_UPTO,
	NUM_STATE_VALUES
};

/* Returns a channel in UTF-8, or as it is if that cannot be had.  May set *buffer, to be freed. */
static Span
in_utf8(Span channel, char **buffer)
{
	int encoding = GetDatabaseEncoding();
	Size size = MAX_CONVERSION_GROWTH * channel.length + 1;
	bool is_ascii = true;
	Oid conversion;

	if (encoding == PG_UTF8)
		return channel;
	for (size_t i = 0; i < channel.length; i++)
		is_ascii &= !IS_HIGHBIT_SET(channel.data[i]);
	if (is_ascii ||
		!OidIsValid(conversion = FindDefaultConversion(PG_CATALOG_NAMESPACE, encoding, PG_UTF8)))
		return channel;
	*buffer = palloc(size);
	if (pg_do_encoding_conversion_buf(conversion, encoding, PG_UTF8, (unsigned char *) channel.data,
									  channel.length, (unsigned char *) *buffer, size,
									  true) != channel.length)
		return channel;
	return cstring_span(*buffer);
}

/* Lets each bit of a number affect all others.  No two numbers give the same result. */
static inline uint64
scramble(uint64 number)
{
	for (int i = 0; i < 2; i++)
		number = (number ^ number >> 32) * UINT64CONST(0x9E3779B97F4A7C15);
	return number ^ number >> 32;
}

/*
 * Returns the key of the lane that a notification belongs in.  It is positive as a bigint.  Two
 * channels that had the same key would be kept in order as if they were one.
 *
 * Keys are in dumps, so they must not depend on the database's encoding, nor on the byte order, as
 * the server's hash functions do.
 */
uint64
lane_key(uint64 id, bool is_ordered, const SourceItem *item)
{
	char *buffer = NULL;
	uint64 key = scramble(id);
	Span name;

	if (!is_ordered)
		return (key + item->position) & PG_INT64_MAX;
	name = in_utf8(item->channel, &buffer);
	for (size_t start = 0; start < name.length; start += sizeof(uint64))
	{
		uint64 word = 0;

		for (size_t i = start; i < Min(start + sizeof(uint64), name.length); i++)
			word = word << 8 | (unsigned char) name.data[i];
		key = scramble(scramble(key ^ word));
	}
	if (buffer != NULL)
		pfree(buffer);
	return key & PG_INT64_MAX;
}

static int64
value_of(const LogRow *row, int which)
{
	int64 values[NUM_STATE_VALUES] = {0};

	log_read_values(row, values, NUM_STATE_VALUES);
	return values[which];
}

/* Reads a state.  Its error points into the row. */
Lane
lane_from_row(const LogRow *row)
{
	int64 values[NUM_STATE_VALUES] = {0};
	Lane lane = {row->subscription, .version = row->upto, .head = row->since, .due = row->sent_at};

	log_read_values(row, values, NUM_STATE_VALUES);
	lane.subscription = values[VALUE_SUBSCRIPTION];
	lane.is_empty = values[VALUE_IS_EMPTY] != 0;
	lane.failures = values[VALUE_FAILURES];
	lane.suspect_upto = values[VALUE_SUSPECT_UPTO];
	if (row->messages != 0)
	{
		MessageReader reader = log_read_messages(&(LogRow){.upto = 1, .messages = row->messages});
		Span unused;

		log_next_message(&reader, &unused, &lane.error);
	}
	return lane;
}

Lane
lane_read(const Logs *logs, uint64 key)
{
	LogRow row;

	return log_find_last(logs, ROW_LANE_STATE, key, PG_INT64_MAX, &row)
			   ? lane_from_row(&row)
			   : (Lane){key, .is_empty = true};
}

bool
lane_row_is_from_run(const LogRow *row, uint64 run)
{
	return (uint64) value_of(row, VALUE_RUN) == run;
}

/* Returns a lane as it was when the database was loaded.  No space has been reclaimed since. */
Lane
lane_read_before_run(const Logs *logs, uint64 key, uint64 run)
{
	LogRow row;

	for (uint64 last = PG_INT64_MAX; log_find_last(logs, ROW_LANE_STATE, key, last, &row);
		 last = row.upto - 1)
		if (!lane_row_is_from_run(&row, run))
			return lane_from_row(&row);
	return (Lane){key, .is_empty = true};
}

/* Finds the lane whose head has this position. */
bool
lane_find_by_head(const Logs *logs, uint64 id, uint64 position, Lane *lane)
{
	LogRow entry;

	if (!log_find_last(logs, ROW_LIST_HEADS, id, position + 1, &entry) ||
		entry.upto != position + 1)
		return false;
	*lane = lane_read(logs, entry.since);
	return !lane->is_empty && lane->head == position;
}

/* Visits a lane's rows from a position on, for as long as the visitor wants more. */
void
lane_visit_rows(const Logs *logs, uint64 key, uint64 from, LaneRowVisitor visit, void *arg)
{
	bool goes_on = true;
	const LogRow *row;
	LogMerge merge;

	log_merge_begin(&merge, logs, ROW_LANE_MESSAGE, key, from);
	while (goes_on && (row = log_merge_next(&merge)) != NULL)
	{
		SourceItem item = {row->since, .sender_pid = row->sender_pid, .commit_time = row->sent_at,
						   .sender_xid = row->sender_xid};
		MessageReader reader = log_read_messages(row);

		log_next_message(&reader, &item.channel, &item.payload);
		goes_on = visit(&item, value_of(row, VALUE_FAILURES), arg);
		if (reader.copy != NULL)
			pfree(reader.copy);
	}
	log_merge_end(&merge);
}

static bool
copy_first(const SourceItem *item, int32 failures, void *copy)
{
	*(SourceItem **) copy = source_item_copy(item);
	return false;
}

/* Returns a lane's head.  That is NULL only after the restore of a dump that was not whole. */
SourceItem *
lane_copy_head(const Logs *logs, const Lane *lane)
{
	SourceItem *head = NULL;

	lane_visit_rows(logs, lane->key, lane->head, copy_first, &head);
	return head;
}

/* Returns the lowest position from which a fetch comes to a lane's head first, as far as is known. */
uint64
lane_acknowledged_before(const Logs *logs, const Lane *lane)
{
	const LogRow *row;
	LogMerge merge;
	uint64 vacant;

	log_merge_begin(&merge, logs, ROW_LANE_MESSAGE, lane->key, lane->head);
	row = log_merge_next(&merge);
	vacant = row != NULL ? value_of(row, VALUE_VACANT) : 0;
	log_merge_end(&merge);
	return lane->head - vacant;
}

/* Tells whether a lane belongs in a list, and sets the value by which it is sorted there. */
bool
lane_list_value(const Lane *lane, LaneList list, int64 *value)
{
	*value = list == LIST_HEADS ? (int64) lane->head + 1 : lane->due;
	return !lane->is_empty && *value != NEVER_DUE &&
		   (list == LIST_HEADS || (list == LIST_FAILED) == (lane->failures > 0));
}

/* Tells whether a list's entry for a lane, which has this value, is still in force. */
bool
lane_is_listed_at(const Lane *lane, LaneList list, int64 value)
{
	int64 current;

	return lane_list_value(lane, list, &current) && current == value;
}

static uint64
insert(Relation table, const LogRow *row)
{
	uint64 size = log_row_size(row);

	log_insert(table, row);
	return size;
}

/*
 * Adds a row to a lane, whatever its state says.  The subscription has no row between "start" and this
 * one.  Returns about how many bytes it has taken.
 */
uint64
lane_insert_row(Relation table, const DurableSubscription *subscription, uint64 key,
				const SourceItem *item, int32 failures, uint64 start)
{
	int64 values[NUM_ROW_VALUES] = {subscription->progress, subscription->loaded_at, failures,
									item->position - start};

	return insert(table, &(LogRow){ROW_LANE_MESSAGE, key, item->position, item->position + 1,
								   item->commit_time, item->sender_xid, item->sender_pid,
								   .conditions = log_make_values(values, NUM_ROW_VALUES),
								   .messages = log_make_pair(item->channel, item->payload)});
}

/* Likewise for the state that follows "old", with the entries that it needs in the lists. */
uint64
lane_insert_state(Relation table, const DurableSubscription *subscription, const Lane *old,
				  const Lane *lane)
{
	int64 values[NUM_STATE_VALUES] = {subscription->progress, subscription->loaded_at,
									  lane->failures, lane->is_empty, lane->suspect_upto};
	LogRow row = {ROW_LANE_STATE, lane->key,
				  lane->head,	  old->version + 1,
				  lane->due,	  .conditions = log_make_values(values, NUM_STATE_VALUES)};
	uint64 size;

	if (lane->error.data != NULL)
		row.messages = log_make_pair(cstring_span(""), lane->error);
	size = insert(table, &row);
	for (LaneList list = 0; list < NUM_LISTS; list++)
	{
		int64 value;

		if (lane_list_value(lane, list, &value) && !lane_is_listed_at(old, list, value))
			size += insert(
				table, &(LogRow){lane_list_kind(list), subscription->progress, lane->key, value});
	}
	return size;
}

/* Tells whether a subscription may have lanes. */
bool
lanes_exist(const Logs *logs, uint64 id)
{
	return log_end(logs, ROW_LIST_HEADS, id) != 0;
}

/* Returns the subscription of a row of any of the lanes' kinds, or zero for another kind. */
uint64
lane_row_subscription(const LogRow *row)
{
	if (row->kind == ROW_LANE_MESSAGE || row->kind == ROW_LANE_STATE)
		return value_of(row, VALUE_SUBSCRIPTION);
	for (LaneList list = 0; list < NUM_LISTS; list++)
		if (row->kind == lane_list_kind(list))
			return row->subscription;
	return 0;
}

/*
 * Tells whether such a row must be copied into the log that is kept, before the other is truncated.
 * An empty lane needs its state as long as that log has an older state or a finished row of it,
 * which would otherwise count again.
 */
bool
lane_row_is_needed(const Logs *logs, Relation kept, const LogRow *row)
{
	bool is_entry = row->kind != ROW_LANE_MESSAGE && row->kind != ROW_LANE_STATE;
	Lane lane = lane_read(logs, is_entry ? row->since : row->subscription);

	if (row->kind == ROW_LANE_MESSAGE)
		return !lane.is_empty && row->since >= lane.head;
	if (row->kind == ROW_LANE_STATE)
		return row->upto == lane.version &&
			   (!lane.is_empty || log_has_kind(kept, ROW_LANE_STATE, lane.key) ||
				log_has_kind(kept, ROW_LANE_MESSAGE, lane.key));
	for (LaneList list = 0; list < NUM_LISTS; list++)
		if (row->kind == lane_list_kind(list))
			return lane_is_listed_at(&lane, list, row->upto);
	return false;
}
