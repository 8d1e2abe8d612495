/*
 * view_rows.c
 *	  Builds the rows of the statistics views.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "mb/pg_wchar.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "base/compat.h"
#include "base/settings.h"
#include "courier/office.h"
#include "sql/view_rows.h"

void
view_begin(View *view, FunctionCallInfo fcinfo)
{
	require_preload();
	offices_await_rounds();
	InitMaterializedSRF(fcinfo, 0);
	view->result = (ReturnSetInfo *) fcinfo->resultinfo;
	view->sees_all = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
	view->ncolumns = 0;
	view->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify view row", ALLOCSET_DEFAULT_SIZES);
	view->caller = MemoryContextSwitchTo(view->row_context);
}

bool
view_may_see(const View *view, Oid role)
{
	return view->sees_all || has_privs_of_role(GetUserId(), role);
}

/*
 * Stores the row.  Columns that were not added are null.  Those that the SQL function
 * does not declare are left out, so the library also serves an extension that has not
 * been updated.
 */
void
view_end_row(View *view)
{
	while (view->ncolumns < view->result->setDesc->natts)
		column_if(view, false, 0);
	tuplestore_putvalues(view->result->setResult, view->result->setDesc, view->values, view->nulls);
	view->ncolumns = 0;
	MemoryContextReset(view->row_context);
	CHECK_FOR_INTERRUPTS();
}

Datum
view_end(View *view)
{
	MemoryContextSwitchTo(view->caller);
	MemoryContextDelete(view->row_context);
	return (Datum) 0;
}

void
column_if(View *view, bool known, Datum value)
{
	Assert(view->ncolumns < MAX_VIEW_COLUMNS);
	view->values[view->ncolumns] = value;
	view->nulls[view->ncolumns++] = !known;
}

void
column(View *view, Datum value)
{
	column_if(view, true, value);
}

void
column_text(View *view, const char *string)
{
	column_if(view, string != NULL, string != NULL ? CStringGetTextDatum(string) : 0);
}

/* Adds a time, which is null if it is zero. */
void
column_time(View *view, TimestampTz time)
{
	column_if(view, time != 0, TimestampTzGetDatum(time));
}

void
column_interval(View *view, bool known, int64 microseconds)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = microseconds;
	column_if(view, known, IntervalPGetDatum(interval));
}

static void
column_array(View *view, const List *list, Oid type)
{
	Datum *elements = palloc(list_length(list) * sizeof(Datum));
	int count = 0;
	ListCell *cell;

	foreach(cell, list)
		elements[count++] =
			type == INT4OID ? Int32GetDatum(lfirst_int(cell)) : CStringGetTextDatum(lfirst(cell));
	column(view, PointerGetDatum(construct_array(elements, count, type,
												 type == INT4OID ? sizeof(int32) : -1,
												 type == INT4OID, TYPALIGN_INT)));
}

void
column_int_array(View *view, const List *integers)
{
	column_array(view, integers, INT4OID);
}

void
column_text_array(View *view, const List *strings)
{
	column_array(view, strings, TEXTOID);
}

static void
columns_object(View *view, Oid oid, const char *name)
{
	column(view, ObjectIdGetDatum(oid));
	column_if(view, name != NULL,
			  name != NULL ? DirectFunctionCall1(namein, CStringGetDatum(name)) : 0);
}

void
columns_database(View *view, Oid dbid)
{
	columns_object(view, dbid, get_database_name(dbid));
}

void
columns_role(View *view, Oid role)
{
	columns_object(view, role, GetUserNameFromId(role, true));
}

/* Returns a name as valid text, which one from a database with another encoding may not be. */
const char *
readable_name(const char *name)
{
	StringInfoData escaped;

	if (pg_verifymbstr(name, strlen(name), true))
		return name;
	initStringInfo(&escaped);
	for (; *name != '\0'; name++)
		appendStringInfo(&escaped, IS_HIGHBIT_SET(*name) ? "\\x%02x" : "%c", (uint8) *name);
	return escaped.data;
}
