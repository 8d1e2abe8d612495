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

#include "fastnotify.h"
#include "sql/arguments.h"
#include "store/frames.h"
#include "store/reading.h"
#include "subscription/changes.h"

/* One fetch stops after about this many bytes, whatever its max_count. */
#define MAX_FETCH_SIZE ((uint64) 64 * 1024 * 1024)

/* An id is a Cursor in hexadecimal. */
#define ID_LENGTH (2 * sizeof(Cursor))

PG_FUNCTION_INFO_V1(fastnotify_subscribe);
PG_FUNCTION_INFO_V1(fastnotify_unsubscribe);
PG_FUNCTION_INFO_V1(fastnotify_fetch);
PG_FUNCTION_INFO_V1(fastnotify_wait);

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

/* Fills "reading", and returns false if that is empty. */
static bool
peek_at(const SubscriptionRef *ref, uint64 position, uint64 max_count)
{
	PeekResult result;

	if (!ref->committed)
		return false;
	result = inbox_peek(ref->inbox, &(Peek){ref->since, position, max_count, MAX_FETCH_SIZE});
	if (result == PEEK_GONE)
		report_gap(NameStr(ref->name));
	if (result == PEEK_BEYOND)
		report_bad_id((NullableDatum){PointerGetDatum(format_id((Cursor){ref->token, position}))});
	return reading.count > 0;
}

/* A 32-bit id can only be compared with a snapshot while it is recent. */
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

/* Turns "reading" into rows.  Returns whether the fetch goes on. */
static bool
put_rows(Fetch *fetch)
{
	FullTransactionId next_xid = ReadNextFullTransactionId();

	for (int i = 0; i < reading.nslices; i++)
	{
		FrameReader reader;

		frames_begin_read(&reader, reading.slices[i].parcel, reading.slices[i].first);
		for (uint32 rest = reading.slices[i].count; rest > 0; rest--)
		{
			const Message *message = frames_next_message(&reader);

			CHECK_FOR_INTERRUPTS();
			if (fetch->bytes >= MAX_FETCH_SIZE || !snapshot_sees(reader.frame.stamp.xid, next_xid))
				return false;
			if (fetch->first_commit == 0)
				fetch->first_commit = reader.frame.stamp.time;
			fetch->cursor.position++;
			fetch->rows_left--;
			fetch->bytes += message_bytes(message);
			put_row(fetch, message, reader.frame.stamp.time);
		}
	}
	return fetch->rows_left > 0;
}

Datum
fastnotify_fetch(PG_FUNCTION_ARGS)
{
	SubscriptionRef ref;
	Cursor after = begin_reading(fcinfo, "fastnotify_fetch()", &ref);
	Fetch fetch = {(ReturnSetInfo *) fcinfo->resultinfo, after};
	bool more = true;

	require_argument(fcinfo->args[2], "max_count");
	if (PG_GETARG_INT32(2) < 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("max_count cannot be negative")));
	fetch.rows_left = PG_GETARG_INT32(2);
	InitMaterializedSRF(fcinfo, 0);

	/* After an error, the transaction's abort releases the reading. */
	while (more && peek_at(&ref, fetch.cursor.position, fetch.rows_left))
	{
		more = put_rows(&fetch);
		reading_release();
	}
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
	static uint32 wait_event;
	SubscriptionRef ref;
	Cursor after = begin_reading(fcinfo, "fastnotify_wait()", &ref);
	TimestampTz start = GetCurrentTimestamp();
	bool arrived;

	require_argument(fcinfo->args[2], "timeout");
	if (wait_event == 0)
		wait_event = named_wait_event("FastnotifyWait");

	ConditionVariablePrepareToSleep(subscription_signal(ref.inbox));
	while (!(arrived = peek_at(&ref, after.position, 1)))
	{
		double remaining = interval_milliseconds(PG_GETARG_INTERVAL_P(2)) -
						   (GetCurrentTimestamp() - start) / 1000.0;

		if (remaining <= 0)
			break;

		/* Waiting is a use, so wake up in time to keep the subscription from expiring. */
		remaining = Min(remaining + 1, fastnotify_settings.subscription_idle_timeout * 250.0);
		ConditionVariableTimedSleep(subscription_signal(ref.inbox), (long) remaining, wait_event);
		subscription_touch(ref.inbox);
	}
	ConditionVariableCancelSleep();
	reading_release();
	PG_RETURN_BOOL(arrived);
}
