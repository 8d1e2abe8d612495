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
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "base/compat.h"
#include "sql/arguments.h"
#include "sql/execute_privilege.h"
#include "sql/subscription_arguments.h"
#include "subscription/fetch.h"
#include "subscription/subscribe.h"
#include "subscription/take.h"
#include "subscription/wait.h"

/* An id is a Cursor in hexadecimal. */
#define ID_LENGTH (2 * sizeof(Cursor))

SQL_FUNCTION(fastnotify_subscribe);
SQL_FUNCTION(fastnotify_subscribe_durable);
SQL_FUNCTION(fastnotify_unsubscribe);
SQL_FUNCTION(fastnotify_add_channel);
SQL_FUNCTION(fastnotify_remove_channel);
SQL_FUNCTION(fastnotify_fetch);
SQL_FUNCTION(fastnotify_take);
SQL_FUNCTION(fastnotify_wait);

static const NullableDatum null_argument = {.isnull = true};

Datum
format_id(Cursor cursor)
{
	Cursor big_endian = {pg_hton64(cursor.token), pg_hton64(cursor.position)};
	char digits[ID_LENGTH];

	hex_encode((const char *) &big_endian, sizeof(Cursor), digits);
	return PointerGetDatum(cstring_to_text_with_len(digits, ID_LENGTH));
}

Cursor
parse_id(NullableDatum value)
{
	Span id = datum_span(value);
	Cursor big_endian;

	if (id.length != ID_LENGTH ||
		strspn(pnstrdup(id.data, id.length), "0123456789abcdef") != ID_LENGTH)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 value.isnull ? errmsg("id cannot be null")
							  : errmsg("invalid id \"%.80s\"", TextDatumGetCString(value.value)),
				 errhint("Pass an id that a function of this subscription has returned.")));
	hex_decode(id.data, ID_LENGTH, (char *) &big_endian);
	return (Cursor){pg_ntoh64(big_endian.token), pg_ntoh64(big_endian.position)};
}

/* Checks the call, and returns its first argument. */
char *
subscription_name(FunctionCallInfo fcinfo, const char *function)
{
	require_listening_allowed(function);
	return name_string(fcinfo->args[0], "subscription name");
}

static void
require_prefix_privilege(FunctionCallInfo fcinfo)
{
	if (!may_execute(fcinfo, "fastnotify_listen_prefix", (Oid[]){TEXTOID}, 1))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied to subscribe to a prefix"),
						errdetail("Only roles with the %s privilege on function %s may do so.",
								  "EXECUTE", "fastnotify_listen_prefix")));
}

/* Makes the key of a channel, or of a prefix, which may be empty. */
static ChannelKey *
make_key(NullableDatum value, bool is_prefix)
{
	Span name = is_prefix ? prefix_span(value) : name_span(value, "channel name");

	return channel_key_make(MyDatabaseId, name, is_prefix);
}

static List *
keys_of_array(NullableDatum value, bool is_prefix)
{
	List *keys = NIL;
	ArrayIterator iterator;
	NullableDatum element;

	if (value.isnull)
		return NIL;
	iterator = array_create_iterator(DatumGetArrayTypeP(value.value), 0, NULL);
	while (array_iterate(iterator, &element.value, &element.isnull))
		keys = lappend(keys, make_key(element, is_prefix));
	return keys;
}

static Datum
subscribe_to(SubscribeRequest *request, List *keys, bool may_be_empty)
{
	if (keys == NIL && !may_be_empty)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("a subscription needs at least one channel")));
	request->keys = keys;
	return format_id(subscribe(request));
}

Datum
fastnotify_subscribe(PG_FUNCTION_ARGS)
{
	SubscribeRequest request = {subscription_name(fcinfo, "fastnotify_subscribe()")};
	NullableDatum durable = optional_argument(fcinfo, 3, null_argument);
	NullableDatum prefixes = optional_argument(fcinfo, 4, null_argument);
	List *channel_keys = keys_of_array(fcinfo->args[1], false);
	List *prefix_keys = keys_of_array(prefixes, true);

	require_argument(fcinfo->args[2], "resume");
	request.resume = PG_GETARG_BOOL(2);
	if (!durable.isnull)
		request.durability = DatumGetBool(durable.value) ? DURABILITY_ON : DURABILITY_OFF;
	request.may_create_durable =
		request.durability == DURABILITY_ON &&
		may_execute(fcinfo, "fastnotify_subscribe_durable", (Oid[]){TEXTOID, TEXTARRAYOID}, 2);
	if (prefix_keys != NIL)
		require_prefix_privilege(fcinfo);
	return subscribe_to(&request, list_concat(channel_keys, prefix_keys),
						request.resume && PG_ARGISNULL(1) && prefixes.isnull);
}

Datum
fastnotify_subscribe_durable(PG_FUNCTION_ARGS)
{
	SubscribeRequest request = {subscription_name(fcinfo, "fastnotify_subscribe_durable()"),
								.durability = DURABILITY_ON, .may_create_durable = true};

	return subscribe_to(&request, keys_of_array(fcinfo->args[1], false), false);
}

Datum
fastnotify_unsubscribe(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(unsubscribe(subscription_name(fcinfo, "fastnotify_unsubscribe()")));
}

/* Changing a part of a subscription is for those who could subscribe anew. */
void
require_subscribe_privilege(FunctionCallInfo fcinfo)
{
	static const Oid types[] = {TEXTOID, TEXTARRAYOID, BOOLOID, BOOLOID, TEXTARRAYOID};

	require_execute(fcinfo, "fastnotify_subscribe", types, lengthof(types));
}

/* Returns the channel to add or remove. */
static ChannelKey *
key_argument(FunctionCallInfo fcinfo)
{
	require_subscribe_privilege(fcinfo);
	require_argument(fcinfo->args[2], "prefix");
	return make_key(fcinfo->args[1], PG_GETARG_BOOL(2));
}

Datum
fastnotify_add_channel(PG_FUNCTION_ARGS)
{
	char *name = subscription_name(fcinfo, "fastnotify_add_channel()");
	ChannelKey *key = key_argument(fcinfo);

	if (key->is_prefix)
		require_prefix_privilege(fcinfo);
	PG_RETURN_BOOL(subscription_add_channel(name, key));
}

Datum
fastnotify_remove_channel(PG_FUNCTION_ARGS)
{
	char *name = subscription_name(fcinfo, "fastnotify_remove_channel()");

	PG_RETURN_BOOL(subscription_remove_channel(name, key_argument(fcinfo)));
}

/* Adds a row to the result.  That of a fetch lacks the last column. */
void
put_notification(Cursor id, const SourceItem *item, int attempts, void *arg)
{
	const ReturnSetInfo *result = arg;
	Datum values[] = {
		format_id(id),
		PointerGetDatum(cstring_to_text_with_len(item->channel.data, item->channel.length)),
		PointerGetDatum(cstring_to_text_with_len(item->payload.data, item->payload.length)),
		Int32GetDatum(item->sender_pid),
		TimestampTzGetDatum(item->commit_time),
		Int32GetDatum(attempts)};
	bool nulls[lengthof(values)] = {0};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

uint64
max_count_argument(NullableDatum value)
{
	require_argument(value, "max_count");
	if (DatumGetInt32(value.value) < 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("max_count cannot be negative")));
	return DatumGetInt32(value.value);
}

Datum
fastnotify_fetch(PG_FUNCTION_ARGS)
{
	char *name = subscription_name(fcinfo, "fastnotify_fetch()");
	Cursor after = parse_id(fcinfo->args[1]);
	Reader *reader = subscription_reader(name, &after.token);
	uint64 max_count = max_count_argument(fcinfo->args[2]);

	InitMaterializedSRF(fcinfo, 0);
	fetch_rows(reader, after.position, max_count, &(RowSink){put_notification, fcinfo->resultinfo});
	return (Datum) 0;
}

Datum
fastnotify_take(PG_FUNCTION_ARGS)
{
	char *name = subscription_name(fcinfo, "fastnotify_take()");
	uint64 max_count = max_count_argument(fcinfo->args[1]);

	InitMaterializedSRF(fcinfo, 0);
	take_rows(subscription_reader(name, NULL), max_count,
			  &(RowSink){put_notification, fcinfo->resultinfo});
	return (Datum) 0;
}

double
interval_milliseconds(const Interval *interval)
{
	double days = (double) interval->month * DAYS_PER_MONTH + interval->day;

	return days * SECS_PER_DAY * 1000 + interval->time / 1000.0;
}

Datum
fastnotify_wait(PG_FUNCTION_ARGS)
{
	char *name = subscription_name(fcinfo, "fastnotify_wait()");
	bool to_take = PG_ARGISNULL(1);
	Cursor after = {0};
	Reader *reader;

	if (!to_take)
		after = parse_id(fcinfo->args[1]);
	reader = subscription_viewer(name, to_take ? NULL : &after.token);
	require_argument(fcinfo->args[2], "timeout");
	PG_RETURN_BOOL(wait_for_rows(reader, to_take ? NULL : &after.position,
								 interval_milliseconds(PG_GETARG_INTERVAL_P(2)),
								 fcinfo->flinfo->fn_expr));
}
