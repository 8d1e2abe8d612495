/*
 * arguments.c
 *	  What the SQL functions share: checks of their calls, and results.
 */
#include "postgres.h"

#include "funcapi.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/tuplestore.h"

#include "base/compat.h"
#include "base/settings.h"
#include "sql/arguments.h"
#include "tables/lookup.h"

/* A text value; NULL is empty. */
Span
datum_span(NullableDatum value)
{
	text *string;

	if (value.isnull)
		return (Span){"", 0};
	string = DatumGetTextPP(value.value);
	return (Span){VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string)};
}

/* Refuses a name that is empty or too long.  None is truncated, since two could then collide. */
static pg_noinline void
report_length(Span name, const char *what, int limit, bool update_helps)
{
	if (name.length == 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s cannot be empty", what)));
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s too long", what),
					errdetail("It has %zu bytes, and the limit is %d.", name.length, limit),
					update_helps ? errhint("After %s, the limit is %d.",
										   "ALTER EXTENSION fastnotify UPDATE", MAX_CHANNEL_LENGTH)
								 : 0));
}

/* This is a function of its own to keep it out of the way of short names. */
static pg_noinline void
check_unusual_length(Span name, const char *what)
{
	if (name.length == 0 || !channel_length_fits(name.length))
		report_length(name, what, channel_length_limit(), name.length <= MAX_CHANNEL_LENGTH);
}

/* Returns the name of a channel or prefix, checked. */
Span
name_span(NullableDatum value, const char *what)
{
	Span name = datum_span(value);

	if (unlikely(name.length == 0 || name.length > MAX_SHORT_NAME))
		check_unusual_length(name, what);
	return name;
}

/* Likewise for a prefix, which may be empty. */
Span
prefix_span(NullableDatum value)
{
	require_argument(value, "prefix");
	return datum_span(value).length == 0 ? cstring_span("") : name_span(value, "prefix");
}

/* Returns the name of a subscription or worker group, checked. */
char *
name_string(NullableDatum value, const char *what)
{
	Span name = datum_span(value);

	if (name.length == 0 || name.length > MAX_SHORT_NAME)
		report_length(name, what, MAX_SHORT_NAME, false);
	return pnstrdup(name.data, name.length);
}

void
require_argument(NullableDatum value, const char *what)
{
	if (value.isnull)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s cannot be null", what)));
}

/* Raises an error under the conditions in which core refuses UNLISTEN. */
void
require_listening_allowed(const char *function)
{
	require_preload();
	PreventCommandIfParallelMode(function);
	if (InSecurityRestrictedOperation())
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("cannot execute %s within security-restricted operation", function)));
}

void
require_client(const char *function)
{
	require_listening_allowed(function);
	if (MyBackendType != B_BACKEND || whereToSendOutput != DestRemote)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot execute %s within a background process", function),
						errhint("A subscription needs no client; see fastnotify_subscribe().")));
}

/* Returns a list of strings from a function that returns a set of text. */
Datum
return_names(FunctionCallInfo fcinfo, const List *names)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach(cell, names)
	{
		Datum name = CStringGetTextDatum(lfirst(cell));
		bool isnull = false;

		tuplestore_putvalues(result->setResult, result->setDesc, &name, &isnull);
	}
	return (Datum) 0;
}

/*
 * Returns an argument that was added after 1.0.  Until the extension is updated, its SQL
 * function does not pass it, and it then has this default.
 */
NullableDatum
optional_argument(FunctionCallInfo fcinfo, int number, NullableDatum otherwise)
{
	return number < PG_NARGS() ? fcinfo->args[number] : otherwise;
}
