/*
 * arguments.c
 *	  Checks that the SQL functions share.
 */
#include "postgres.h"

#include "arguments.h"
#include "fastnotify.h"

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

/* A name is never truncated, since two long ones could then collide. */
Span
name_span(NullableDatum value, const char *what)
{
	Span name = datum_span(value);

	if (name.length == 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s cannot be empty", what)));
	if (name.length > MAX_CHANNEL_LENGTH)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s too long", what),
						errdetail("It has %zu bytes, and the limit is %d.", name.length,
								  MAX_CHANNEL_LENGTH)));
	return name;
}

void
require_argument(NullableDatum value, const char *what)
{
	if (value.isnull)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s cannot be null", what)));
}

/* The conditions under which core refuses UNLISTEN. */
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
