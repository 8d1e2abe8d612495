/*
 * failure_functions.c
 *	  The SQL functions for the options and the failed rows of durable subscriptions.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "base/compat.h"
#include "sql/arguments.h"
#include "sql/execute_privilege.h"
#include "sql/subscription_arguments.h"
#include "subscription/configure.h"
#include "subscription/failures.h"
#include "subscription/subscribe.h"

/* A longer error is cut, so that a lane's state is never stored out of line. */
#define MAX_ERROR_LENGTH 1000

#define MAX_DELAY_DAYS 366
#define MAX_RETAIN_DAYS 36600

SQL_FUNCTION(fastnotify_configure);
SQL_FUNCTION(fastnotify_retry);
SQL_FUNCTION(fastnotify_discard);
SQL_FUNCTION(fastnotify_failed);

/* Returns an interval in microseconds. */
static int64
delay_argument(Datum value, const char *what, int max_days)
{
	double milliseconds = interval_milliseconds(DatumGetIntervalP(value));

	if (milliseconds < 0 || milliseconds > (double) max_days * SECS_PER_DAY * 1000)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%s must be between 0 and %d days", what, max_days)));
	return (int64) (milliseconds * 1000 + 0.5);
}

Datum
fastnotify_configure(PG_FUNCTION_ARGS)
{
	char *name = subscription_name(fcinfo, "fastnotify_configure()");
	Definition definition;
	Options options;
	Reader *reader;

	require_subscribe_privilege(fcinfo);
	reader = subscription_to_configure(name, &definition);
	options = reader_options(reader);
	if (!PG_ARGISNULL(1))
		options.is_ordered = PG_GETARG_BOOL(1);
	if (!PG_ARGISNULL(2))
		options.retries.delay = delay_argument(PG_GETARG_DATUM(2), "retry_delay", MAX_DELAY_DAYS);
	if (!PG_ARGISNULL(3) && (options.retries.max_attempts = PG_GETARG_INT32(3)) < 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("max_attempts cannot be negative")));
	if (!PG_ARGISNULL(4))
		options.retain = delay_argument(PG_GETARG_DATUM(4), "retain", MAX_RETAIN_DAYS);
	if (!PG_ARGISNULL(5))
		options.is_history_only = PG_GETARG_BOOL(5);
	configure(reader, &definition, options);
	PG_RETURN_VOID();
}

/*
 * Checks a call that is for those who may take, and finds its subscription.  With "position", the
 * second argument is an id, and that of its row is set.
 */
static Reader *
durable_reader(FunctionCallInfo fcinfo, const char *function, uint64 *position)
{
	char *name = subscription_name(fcinfo, function);
	Cursor id = position != NULL ? parse_id(fcinfo->args[1]) : (Cursor){0};
	Reader *reader;

	require_execute(fcinfo, "fastnotify_take", (Oid[]){TEXTOID, INT4OID}, 2);
	reader = subscription_reader(name, position != NULL ? &id.token : NULL);
	require_durable(reader);
	if (position != NULL)
		*position = Min(id.position - 1, PG_INT64_MAX - 1);
	return reader;
}

Datum
fastnotify_retry(PG_FUNCTION_ARGS)
{
	uint64 position;
	Reader *reader = durable_reader(fcinfo, "fastnotify_retry()", &position);
	int64 delay = PG_ARGISNULL(2) ? 0 : delay_argument(PG_GETARG_DATUM(2), "delay", MAX_DELAY_DAYS);
	Span error = {0};

	if (!PG_ARGISNULL(3))
	{
		error = datum_span(fcinfo->args[3]);
		error.length = pg_mbcliplen(error.data, error.length, MAX_ERROR_LENGTH);
	}
	PG_RETURN_BOOL(failure_retry(reader, position, PG_ARGISNULL(2) ? NULL : &delay, error));
}

Datum
fastnotify_discard(PG_FUNCTION_ARGS)
{
	uint64 position;
	Reader *reader = durable_reader(fcinfo, "fastnotify_discard()", &position);

	PG_RETURN_BOOL(failure_discard(reader, position));
}

static Datum
text_or_null(Span span)
{
	return span.data != NULL ? PointerGetDatum(cstring_to_text_with_len(span.data, span.length))
							 : 0;
}

static void
put_failed(Cursor id, const SourceItem *item, const Verdict *state, void *arg)
{
	const ReturnSetInfo *result = arg;
	bool is_dead = state->due == NEVER_DUE;
	Datum values[] = {format_id(id),
					  text_or_null(item->channel),
					  text_or_null(item->payload),
					  Int32GetDatum(state->failures),
					  text_or_null(state->error),
					  TimestampTzGetDatum(state->due),
					  BoolGetDatum(is_dead)};
	bool nulls[lengthof(values)] = {[2] = values[2] == 0, [4] = values[4] == 0, [5] = is_dead};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

Datum
fastnotify_failed(PG_FUNCTION_ARGS)
{
	Reader *reader = durable_reader(fcinfo, "fastnotify_failed()", NULL);

	InitMaterializedSRF(fcinfo, 0);
	failures_list(reader, put_failed, fcinfo->resultinfo);
	return (Datum) 0;
}
