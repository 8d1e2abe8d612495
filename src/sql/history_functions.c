/*
 * history_functions.c
 *	  The SQL functions for the history of durable subscriptions.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "durable/history.h"
#include "sql/arguments.h"
#include "sql/execute_privilege.h"
#include "sql/subscription_arguments.h"
#include "subscription/read.h"
#include "subscription/replay.h"
#include "subscription/seek.h"
#include "subscription/subscribe.h"

SQL_FUNCTION(fastnotify_read);
SQL_FUNCTION(fastnotify_position);
SQL_FUNCTION(fastnotify_seek);

/* Finds a durable subscription for a caller that could fetch from it. */
static Reader *
history_reader(FunctionCallInfo fcinfo, const char *name, const uint64 *token)
{
	Reader *reader;

	require_execute(fcinfo, "fastnotify_fetch", (Oid[]){TEXTOID, TEXTOID, INT4OID}, 3);
	reader = subscription_viewer(name, token);
	require_durable(reader);
	return reader;
}

static ChannelChoice
choice_argument(ArrayType *array)
{
	Datum *values;
	bool *nulls;
	Span *names;
	int count;

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &values, &nulls, &count);
	names = palloc(count * sizeof(Span));
	for (int i = 0; i < count; i++)
		names[i] = name_span((NullableDatum){values[i], nulls[i]}, "channel name");
	return (ChannelChoice){names, count};
}

Datum
fastnotify_read(PG_FUNCTION_ARGS)
{
	char *name = subscription_name(fcinfo, "fastnotify_read()");
	Cursor after = parse_id(fcinfo->args[1]);
	Reader *reader = history_reader(fcinfo, name, &after.token);
	uint64 max_count = max_count_argument(fcinfo->args[3]);
	ChannelChoice choice = {0};

	if (!PG_ARGISNULL(2))
		choice = choice_argument(PG_GETARG_ARRAYTYPE_P(2));
	InitMaterializedSRF(fcinfo, 0);
	replay_rows(reader, after.position, PG_ARGISNULL(2) ? NULL : &choice, max_count,
				&(RowSink){put_notification, fcinfo->resultinfo});
	return (Datum) 0;
}

Datum
fastnotify_position(PG_FUNCTION_ARGS)
{
	char *name = subscription_name(fcinfo, "fastnotify_position()");
	const Source *source = &history_reader(fcinfo, name, NULL)->source;

	read_check_rights(source);
	return format_id((Cursor){source->token, history_position(source)});
}

Datum
fastnotify_seek(PG_FUNCTION_ARGS)
{
	char *name = subscription_name(fcinfo, "fastnotify_seek()");
	bool by_time = PG_ARGISNULL(1);
	Definition definition;
	Cursor id = {0};
	Reader *reader;

	if (by_time == PG_ARGISNULL(2))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("exactly one of after and since must be given")));
	if (!by_time)
		id = parse_id(fcinfo->args[1]);
	require_subscribe_privilege(fcinfo);
	(void) subscription_to_configure(name, &definition);

	/* Unlike a change of options, a seek is refused during a gap. */
	reader = subscription_viewer(name, by_time ? NULL : &id.token);
	id.token = reader->source.token;
	id.position = by_time ? seek_to_time(reader, &definition, PG_GETARG_TIMESTAMPTZ(2))
						  : seek_to_position(reader, &definition, id.position);
	return format_id(id);
}
