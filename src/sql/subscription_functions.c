/*
 * subscription_functions.c
 *	  The SQL functions for subscriptions.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "port/pg_bswap.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "base/compat.h"
#include "base/message.h"
#include "base/settings.h"
#include "base/wait_events.h"
#include "sql/arguments.h"
#include "store/reading.h"
#include "subscription/changes.h"
#include "subscription/subscription.h"

/* One fetch stops after about this many bytes, whatever its max_count. */
#define MAX_FETCH_SIZE ((uint64) 64 * 1024 * 1024)

/* It copies about this many out of the inbox at a time. */
#define BATCH_SIZE (256 * 1024)

/* An id is a Cursor in hexadecimal. */
#define ID_LENGTH (2 * sizeof(Cursor))

SQL_FUNCTION(fastnotify_subscribe);
SQL_FUNCTION(fastnotify_unsubscribe);
SQL_FUNCTION(fastnotify_fetch);
SQL_FUNCTION(fastnotify_wait);

/* The state of a fetch. */
typedef struct Fetch
{
	ReturnSetInfo *result;
	Cursor cursor;
	uint64 rows_left;
	uint64 bytes;
	TimestampTz first_commit; /* zero until there is a row */
} Fetch;

static text *
format_id(Cursor cursor)
{
	Cursor big_endian = {pg_hton64(cursor.token), pg_hton64(cursor.position)};
	char digits[ID_LENGTH];

	hex_encode((const char *) &big_endian, sizeof(Cursor), digits);
	return cstring_to_text_with_len(digits, ID_LENGTH);
}

static void
report_bad_id(NullableDatum value)
{
	ereport(ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 value.isnull ? errmsg("id cannot be null")
						  : errmsg("invalid id \"%.80s\"", TextDatumGetCString(value.value)),
			 errhint("Pass an id that fastnotify_subscribe() or fastnotify_fetch() returned.")));
}

static Cursor
parse_id(NullableDatum value)
{
	Span id = datum_span(value);
	Cursor big_endian;

	if (id.length != ID_LENGTH ||
		strspn(pnstrdup(id.data, id.length), "0123456789abcdef") != ID_LENGTH)
		report_bad_id(value);
	hex_decode(id.data, ID_LENGTH, (char *) &big_endian);
	return (Cursor){pg_ntoh64(big_endian.token), pg_ntoh64(big_endian.position)};
}

static List *
channel_list(NullableDatum value)
{
	List *channels = NIL;
	ArrayIterator iterator;
	NullableDatum element;

	require_argument(value, "channels");
	iterator = array_create_iterator(DatumGetArrayTypeP(value.value), 0, NULL);
	while (array_iterate(iterator, &element.value, &element.isnull))
		channels = lappend(channels, name_string(element, "channel name"));
	if (channels == NIL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("a subscription needs at least one channel")));
	return channels;
}

Datum
fastnotify_subscribe(PG_FUNCTION_ARGS)
{
	char *name;
	List *channels;

	require_listening_allowed("fastnotify_subscribe()");
	name = name_string(fcinfo->args[0], "subscription name");
	channels = channel_list(fcinfo->args[1]);
	require_argument(fcinfo->args[2], "resume");
	PG_RETURN_TEXT_P(format_id(subscribe(name, channels, PG_GETARG_BOOL(2))));
}

Datum
fastnotify_unsubscribe(PG_FUNCTION_ARGS)
{
	require_listening_allowed("fastnotify_unsubscribe()");
	PG_RETURN_BOOL(unsubscribe(name_string(fcinfo->args[0], "subscription name")));
}

/* Takes the arguments that fetching and waiting share: a name and an id. */
static Cursor
begin_reading(FunctionCallInfo fcinfo, const char *function, SubscriptionRef *ref)
{
	char *name;
	Cursor cursor;

	require_listening_allowed(function);
	name = name_string(fcinfo->args[0], "subscription name");
	cursor = parse_id(fcinfo->args[1]);
	subscription_for_reading(name, cursor.token, ref);
	return cursor;
}

/* Fills the batch, and returns false if that is empty. */
static bool
peek_at(const SubscriptionRef *ref, const Peek *peek, Batch *batch)
{
	PeekResult result;

	if (!ref->committed)
		return false;
	result = inbox_peek(ref->inbox, peek, batch);
	if (result == PEEK_GONE)
		report_gap(NameStr(ref->name));
	if (result == PEEK_BEYOND)
		report_bad_id(
			(NullableDatum){PointerGetDatum(format_id((Cursor){ref->token, peek->position}))});
	return batch->count > 0;
}

/* Tells whether the snapshot sees a sender's writes.  An id too old to compare is visible. */
static bool
snapshot_sees(FullTransactionId xid, FullTransactionId next_xid)
{
	return !FullTransactionIdIsValid(xid) ||
		   (int64) (U64FromFullTransactionId(next_xid) - U64FromFullTransactionId(xid)) >
			   PG_INT32_MAX / 2 ||
		   !XidInMVCCSnapshot(XidFromFullTransactionId(xid), GetActiveSnapshot());
}

static void
put_row(Fetch *fetch, const Message *message, TimestampTz commit_time)
{
	Span channel = message_channel(message);
	Span payload = message_payload(message);
	Datum values[] = {PointerGetDatum(format_id(fetch->cursor)),
					  PointerGetDatum(cstring_to_text_with_len(channel.data, channel.length)),
					  PointerGetDatum(cstring_to_text_with_len(payload.data, payload.length)),
					  Int32GetDatum(pg_ntoh32(message->pid)), TimestampTzGetDatum(commit_time)};
	bool nulls[lengthof(values)] = {0};

	tuplestore_putvalues(fetch->result->setResult, fetch->result->setDesc, values, nulls);
	for (int i = 0; i < 3; i++)
		pfree(DatumGetPointer(values[i]));
}

/* Turns a batch into rows.  Returns whether the fetch goes on. */
static bool
put_rows(Fetch *fetch, const Batch *batch)
{
	FullTransactionId next_xid = ReadNextFullTransactionId();

	CHECK_FOR_INTERRUPTS();
	foreach_notification(notification, batch)
	{
		const Message *message = notification_message(notification);

		if (fetch->bytes >= MAX_FETCH_SIZE || !snapshot_sees(notification->commit.xid, next_xid))
			return false;
		if (fetch->first_commit == 0)
			fetch->first_commit = notification->commit.time;
		fetch->cursor.position++;
		fetch->rows_left--;
		fetch->bytes += message_bytes(message);
		put_row(fetch, message, notification->commit.time);
	}
	return fetch->rows_left > 0;
}

Datum
fastnotify_fetch(PG_FUNCTION_ARGS)
{
	SubscriptionRef ref;
	Cursor after = begin_reading(fcinfo, "fastnotify_fetch()", &ref);
	Fetch fetch = {(ReturnSetInfo *) fcinfo->resultinfo, after};
	Batch batch = {0};
	Peek peek;

	require_argument(fcinfo->args[2], "max_count");
	if (PG_GETARG_INT32(2) < 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("max_count cannot be negative")));
	fetch.rows_left = PG_GETARG_INT32(2);
	InitMaterializedSRF(fcinfo, 0);

	peek = (Peek){after.position, fetch.rows_left, BATCH_SIZE};
	while (peek_at(&ref, &peek, &batch) && put_rows(&fetch, &batch))
		peek = (Peek){fetch.cursor.position, fetch.rows_left, BATCH_SIZE, .continues = true};
	if (ref.committed)
		acknowledge(&ref, after.position, fetch.first_commit);
	return (Datum) 0;
}

static double
interval_milliseconds(const Interval *interval)
{
	double days = (double) interval->month * DAYS_PER_MONTH + interval->day;

	return days * SECS_PER_DAY * 1000 + interval->time / 1000.0;
}

Datum
fastnotify_wait(PG_FUNCTION_ARGS)
{
	static NamedWait wait = {"FastnotifyWait"};
	SubscriptionRef ref;
	Cursor after = begin_reading(fcinfo, "fastnotify_wait()", &ref);
	TimestampTz start = GetCurrentTimestamp();
	Batch batch = {0};
	bool arrived;

	require_argument(fcinfo->args[2], "timeout");

	ConditionVariablePrepareToSleep(subscription_signal(ref.inbox.number));
	while (!(arrived = peek_at(&ref, &(Peek){after.position, 1, 1}, &batch)))
	{
		double remaining = interval_milliseconds(PG_GETARG_INTERVAL_P(2)) -
						   (GetCurrentTimestamp() - start) / 1000.0;

		if (remaining <= 0)
			break;

		/* Waiting is a use, so wake up in time to keep the subscription from expiring. */
		remaining = Min(remaining + 1, fastnotify_settings.subscription_idle_timeout * 250.0);
		ConditionVariableTimedSleep(subscription_signal(ref.inbox.number), (long) remaining,
									wait_event_of(&wait));
		subscription_touch(ref.inbox.number);
	}
	ConditionVariableCancelSleep();
	PG_RETURN_BOOL(arrived);
}
