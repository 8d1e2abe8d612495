/*
 * view_rows.h
 *	  Builds the rows of the statistics views.
 */
#ifndef FASTNOTIFY_VIEW_ROWS_H
#define FASTNOTIFY_VIEW_ROWS_H

#include "datatype/timestamp.h"
#include "funcapi.h"

#define MAX_VIEW_COLUMNS 32

typedef struct View
{
	ReturnSetInfo *result;
	MemoryContext caller;
	MemoryContext row_context; /* current while rows are built; reset after each */
	bool sees_all;
	int ncolumns; /* filled in so far */
	Datum values[MAX_VIEW_COLUMNS];
	bool nulls[MAX_VIEW_COLUMNS];
} View;

extern void view_begin(View *view, FunctionCallInfo fcinfo);
extern bool view_may_see(const View *view, Oid role);
extern const char *readable_name(const char *name);
extern void view_end_row(View *view);
extern Datum view_end(View *view);

/* Each of these adds the next column, or two for an object's OID and name. */
extern void column(View *view, Datum value);
extern void column_if(View *view, bool known, Datum value);
extern void column_text(View *view, const char *string);
extern void column_time(View *view, TimestampTz time);
extern void column_interval(View *view, bool known, int64 microseconds);
extern void column_int_array(View *view, const List *integers);
extern void column_text_array(View *view, const List *strings);
extern void columns_database(View *view, Oid dbid);
extern void columns_role(View *view, Oid role);

#endif
