/*
 * log.c
 *	  The rows of the two tables that hold notifications and acknowledgements.
 *
 * Rows are only ever inserted.  Space comes back when reclaim.c truncates a table.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "storage/bufmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/prefetch.h"
#include "durable/log.h"

/* Columns, numbered from zero. */
enum
{
	LOG_SUBSCRIPTION,
	LOG_SINCE,
	LOG_UPTO,
	LOG_SENT_AT,
	LOG_SENDER_XID,
	LOG_SENDER_PID,
	LOG_KIND,
	LOG_RECIPIENTS,
	LOG_CONDITIONS,
	LOG_MESSAGES,
	LOG_COLUMNS
};

/* About what a row takes in the table and its index, without its last three columns. */
#define ROW_OVERHEAD 120

/* A row with several messages is no longer than this. */
#define MAX_PREFETCHED 2048

/* Returns the bytes that a table takes, with its long values but without its indexes. */
uint64
log_size(Relation table)
{
	uint64 size = (uint64) RelationGetNumberOfBlocks(table) * BLCKSZ;

	if (OidIsValid(table->rd_rel->reltoastrelid))
	{
		Relation toast = table_open(table->rd_rel->reltoastrelid, AccessShareLock);

		size += log_size(toast);
		table_close(toast, AccessShareLock);
	}
	return size;
}

/* Returns about how many bytes a row takes. */
uint64
log_row_size(const LogRow *row)
{
	Datum values[] = {row->recipients, row->conditions, row->messages};
	uint64 size = ROW_OVERHEAD;

	for (int i = 0; i < lengthof(values); i++)
		if (values[i] != 0)
			size += toast_datum_size(values[i]);
	return size;
}

void
log_insert(Relation table, const LogRow *row)
{
	Datum values[LOG_COLUMNS] = {Int64GetDatum(row->subscription),
								 Int64GetDatum(row->since),
								 Int64GetDatum(row->upto),
								 TimestampTzGetDatum(row->sent_at),
								 Int64GetDatum(U64FromFullTransactionId(row->sender_xid)),
								 Int32GetDatum(row->sender_pid),
								 CharGetDatum(row->kind),
								 row->recipients,
								 row->conditions,
								 row->messages};
	bool nulls[LOG_COLUMNS] = {0};

	for (int i = LOG_RECIPIENTS; i < LOG_COLUMNS; i++)
		nulls[i] = values[i] == 0;
	stored_table_insert(table, values, nulls);
}

static void
report_corruption(void)
{
	ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("the log of durable subscriptions has an invalid row")));
}

/* Fills in a row, which points into the tuple. */
void
log_row_from_tuple(Relation table, HeapTuple tuple, LogRow *row)
{
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	heap_deform_tuple(tuple, RelationGetDescr(table), values, nulls);
	for (int i = 0; i < LOG_COLUMNS; i++)
		if (nulls[i])
		{
			if (i < LOG_RECIPIENTS)
				report_corruption();
			values[i] = 0;
		}
	*row = (LogRow){DatumGetChar(values[LOG_KIND]),
					DatumGetInt64(values[LOG_SUBSCRIPTION]),
					DatumGetInt64(values[LOG_SINCE]),
					DatumGetInt64(values[LOG_UPTO]),
					DatumGetTimestampTz(values[LOG_SENT_AT]),
					FullTransactionIdFromU64(DatumGetInt64(values[LOG_SENDER_XID])),
					DatumGetInt32(values[LOG_SENDER_PID]),
					values[LOG_RECIPIENTS],
					values[LOG_CONDITIONS],
					values[LOG_MESSAGES]};
}

/* Begins a scan with the first so many of these conditions. */
static TableScan
begin_scan(Relation table, int nkeys, RowKind kind, uint64 subscription, uint64 after, uint64 last)
{
	ScanKeyData keys[4];

	ScanKeyInit(&keys[0], LOG_KIND + 1, BTEqualStrategyNumber, F_CHAREQ, CharGetDatum(kind));
	ScanKeyInit(&keys[1], LOG_SUBSCRIPTION + 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(subscription));
	ScanKeyInit(&keys[2], LOG_UPTO + 1, BTGreaterStrategyNumber, F_INT8GT, Int64GetDatum(after));
	if (nkeys > 3)
		ScanKeyInit(&keys[3], LOG_UPTO + 1, BTLessEqualStrategyNumber, F_INT8LE,
					Int64GetDatum(last));
	return table_scan_begin(table, INDEX_MAIN, SnapshotSelf, nkeys, keys);
}

/* Scans the rows of a kind: all, or those of one subscription whose "upto" is above "after". */
TableScan
log_scan_begin(Relation table, RowKind kind, const uint64 *subscription, uint64 after)
{
	return subscription != NULL ? begin_scan(table, 3, kind, *subscription, after, 0)
								: begin_scan(table, 1, kind, 0, 0, 0);
}

/* Scans those of one subscription whose "upto" is above "after", and not above "last". */
TableScan
log_scan_between(Relation table, RowKind kind, uint64 subscription, uint64 after, uint64 last)
{
	return begin_scan(table, 4, kind, subscription, after, last);
}

/* Scans the rows of a kind that have a higher value than this in "subscription". */
TableScan
log_scan_above(Relation table, RowKind kind, uint64 subscription)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], LOG_KIND + 1, BTEqualStrategyNumber, F_CHAREQ, CharGetDatum(kind));
	ScanKeyInit(&keys[1], LOG_SUBSCRIPTION + 1, BTGreaterStrategyNumber, F_INT8GT,
				Int64GetDatum(subscription));
	return table_scan_begin(table, INDEX_MAIN, SnapshotSelf, lengthof(keys), keys);
}

/* Fills in the first row that such a scan finds, without its last three fields. */
static bool
first_row(Relation table, RowKind kind, const uint64 *subscription, uint64 after, LogRow *row)
{
	TableScan scan = log_scan_begin(table, kind, subscription, after);
	HeapTuple tuple = table_scan_next(&scan);

	if (tuple != NULL)
		log_row_from_tuple(table, tuple, row);
	table_scan_end(&scan);
	return tuple != NULL;
}

/* Returns the highest "upto" among a subscription's rows of a kind, or zero. */
uint64
log_end(const Logs *logs, RowKind kind, uint64 subscription)
{
	LogRow row = {0};

	for (int i = 0; i < NUM_LOGS; i++)
	{
		TableScan scan = log_scan_begin(logs->tables[i], kind, &subscription, row.upto);
		HeapTuple tuple = systable_getnext_ordered(scan.scan, BackwardScanDirection);

		if (tuple != NULL)
			log_row_from_tuple(logs->tables[i], tuple, &row);
		table_scan_end(&scan);
	}
	return row.upto;
}

bool
log_has_header(Relation table)
{
	LogRow row;

	return first_row(table, ROW_HEADER, NULL, 0, &row);
}

/* Inserts a header, and the row that says that it was written here.  Dumps leave that out. */
void
log_insert_header(Relation table, uint64 position)
{
	log_insert(table, &(LogRow){ROW_HEADER, 0, LOG_FORMAT_VERSION, position});
	log_insert(table, &(LogRow){ROW_NATIVE});
}

/* Tells whether a log has a header that was written here, and not restored. */
bool
logs_are_native(const Logs *logs)
{
	LogRow row;

	return first_row(logs->tables[0], ROW_NATIVE, NULL, 0, &row) ||
		   first_row(logs->tables[1], ROW_NATIVE, NULL, 0, &row);
}

/* Tells whether a row says that a subscription has a gap, as long as it has this token. */
bool
log_has_gap(const Logs *logs, uint64 id, uint64 token)
{
	LogRow row;

	for (int i = 0; i < NUM_LOGS; i++)
		if (first_row(logs->tables[i], ROW_GAP, &id, token - 1, &row) && row.upto == token)
			return true;
	return false;
}

static char *
put_text(char *place, Span text)
{
	SET_VARSIZE(place, VARHDRSZ + text.length);
	memcpy(VARDATA(place), text.data, text.length);
	return place + INTALIGN(VARHDRSZ + text.length);
}

/* Returns how many bytes a message takes in a row. */
Size
log_message_size(const Message *message)
{
	return INTALIGN(VARHDRSZ + message->channel_length) +
		   INTALIGN(VARHDRSZ + message_payload(message).length);
}

/* Makes an array for so many elements, which take "size" bytes. */
static ArrayType *
make_array(Oid type, int count, Size size)
{
	ArrayType *array = palloc0(ARR_OVERHEAD_NONULLS(1) + size);

	SET_VARSIZE(array, ARR_OVERHEAD_NONULLS(1) + size);
	array->ndim = 1;
	array->elemtype = type;
	ARR_DIMS(array)[0] = count;
	ARR_LBOUND(array)[0] = 1;
	return array;
}

/* Makes the column "messages" of two texts. */
Datum
log_make_pair(Span first, Span second)
{
	ArrayType *array = make_array(
		TEXTOID, 2, INTALIGN(VARHDRSZ + first.length) + INTALIGN(VARHDRSZ + second.length));

	put_text(put_text(ARR_DATA_PTR(array), first), second);
	return PointerGetDatum(array);
}

/* Makes the column "conditions" of a row that keeps further values there. */
Datum
log_make_values(const int64 *values, int count)
{
	ArrayType *array = make_array(INT8OID, count + 1, (count + 1) * sizeof(int64));

	*(int64 *) ARR_DATA_PTR(array) = LOG_VALUES_VERSION;
	memcpy(ARR_DATA_PTR(array) + sizeof(int64), values, count * sizeof(int64));
	return PointerGetDatum(array);
}

static ArrayType *
array_of_values(const LogRow *row)
{
	ArrayType *array = row->conditions != 0 ? DatumGetArrayTypeP(row->conditions) : NULL;

	if (array == NULL || ARR_NDIM(array) != 1 || ARR_HASNULL(array) ||
		*(const int64 *) ARR_DATA_PTR(array) != LOG_VALUES_VERSION)
		report_corruption();
	return array;
}

/* Returns all such values, which may point into the row, and their number. */
const int64 *
log_all_values(const LogRow *row, int *count)
{
	ArrayType *array = array_of_values(row);

	*count = ARR_DIMS(array)[0] - 1;
	return (const int64 *) ARR_DATA_PTR(array) + 1;
}

/* Reads up to so many such values, and leaves those that the row lacks as they are. */
void
log_read_values(const LogRow *row, int64 *values, int count)
{
	ArrayType *array = array_of_values(row);

	memcpy(values, ARR_DATA_PTR(array) + sizeof(int64),
		   Min(count, ARR_DIMS(array)[0] - 1) * sizeof(int64));
	if (PointerGetDatum(array) != row->conditions)
		pfree(array);
}

/* Makes the array of channels and payloads, whose elements take "size" bytes. */
Datum
log_make_messages(const Message *const *messages, int count, Size size)
{
	ArrayType *array = make_array(TEXTOID, 2 * count, size);
	char *place = ARR_DATA_PTR(array);

	for (int i = 0; i < count; i++)
		place =
			put_text(put_text(place, message_channel(messages[i])), message_payload(messages[i]));
	Assert(place == (char *) array + VARSIZE(array));
	return PointerGetDatum(array);
}

/* Returns an array of pairs, and sets their number. */
static ArrayType *
array_of_pairs(Datum value, uint64 *count)
{
	ArrayType *array = value != 0 ? DatumGetArrayTypeP(value) : NULL;

	if (array == NULL || ARR_NDIM(array) != 1 || ARR_HASNULL(array) || ARR_DIMS(array)[0] % 2 != 0)
		report_corruption();
	*count = ARR_DIMS(array)[0] / 2;
	return array;
}

/* Starts on a row's messages, of which there is one for each of its positions. */
MessageReader
log_read_messages(const LogRow *row)
{
	uint64 count;
	ArrayType *array = array_of_pairs(row->messages, &count);

	if (row->upto - row->since != count)
		report_corruption();

	/* Each text's place depends on the length of the one before, so the loads could not overlap. */
	prefetch(array, Min(VARSIZE(array), MAX_PREFETCHED));
	return (MessageReader){ARR_DATA_PTR(array),
						   PointerGetDatum(array) != row->messages ? array : NULL};
}

static Span
next_text(MessageReader *reader)
{
	const char *text = reader->next;

	reader->next += INTALIGN(VARSIZE_ANY(text));
	return (Span){VARDATA_ANY(text), VARSIZE_ANY_EXHDR(text)};
}

void
log_next_message(MessageReader *reader, Span *channel, Span *payload)
{
	*channel = next_text(reader);
	*payload = next_text(reader);
}

/* Returns the bitmap of a row's recipients, which is empty if it names just one. */
Span
log_recipients(const LogRow *row)
{
	const bytea *bits = row->recipients != 0 ? DatumGetByteaPP(row->recipients) : NULL;

	return bits != NULL ? (Span){VARDATA_ANY(bits), VARSIZE_ANY_EXHDR(bits)} : (Span){"", 0};
}

/* Returns the subscriptions that get a row if a change has committed, and their number. */
const Match *
log_conditions(const LogRow *row, uint64 *count)
{
	*count = 0;
	return row->conditions != 0
			   ? (const Match *) ARR_DATA_PTR(array_of_pairs(row->conditions, count))
			   : NULL;
}

bool
log_change_committed(const Logs *logs, Match condition)
{
	LogRow row;

	for (int i = 0; i < NUM_LOGS; i++)
		if (first_row(logs->tables[i], ROW_CHANGE, &condition.id, condition.change - 1, &row) &&
			row.upto == condition.change)
			return true;
	return false;
}

/* Tells whether a row of messages is for a subscription that began before it. */
bool
log_row_is_for(const Logs *logs, const LogRow *row, uint64 id, int32 bit)
{
	Span bits = log_recipients(row);
	const Match *conditions;
	uint64 count;

	if (row->subscription == id || (bit / 8 < bits.length && (bits.data[bit / 8] >> (bit % 8) & 1)))
		return true;
	conditions = log_conditions(row, &count);
	for (uint64 i = 0; i < count; i++)
		if (conditions[i].id == id && log_change_committed(logs, conditions[i]))
			return true;
	return false;
}
