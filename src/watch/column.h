/*
 * column.h
 *	  Writes the values of one column as JSON, or as part of a channel's name.
 */
#ifndef FASTNOTIFY_COLUMN_H
#define FASTNOTIFY_COLUMN_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "fmgr.h"
#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

/* How a column's values are written. */
typedef enum ColumnKind
{
	COLUMN_INTEGER,
	COLUMN_BOOLEAN,
	COLUMN_FLOAT,
	COLUMN_NUMERIC,
	COLUMN_TEXT,
	COLUMN_STRING, /* by an output function that follows no setting */
	COLUMN_DATETIME,
	COLUMN_JSON,
	COLUMN_OTHER /* by to_json(), under fixed settings */
} ColumnKind;

typedef struct Column
{
	TupleDesc descriptor;
	AttrNumber number;
	Oid type; /* not a domain */
	int16 length;
	bool by_value;
	ColumnKind kind;
	char *label;	 /* the name as a JSON string, a colon and a space */
	FmgrInfo output; /* the type's output function */
	Oid owner;		 /* of the table */

	/* For COLUMN_OTHER: */
	bool has_warned;
	FmgrInfo to_json;
} Column;

extern void column_init(Column *column, TupleDesc descriptor, AttrNumber number, Oid owner);
extern bool columns_are_unchanged(const Column *columns, int count, HeapTuple old_row,
								  HeapTuple new_row);
extern bool columns_include(const Column *columns, int count, AttrNumber number);
extern bool column_append_json(Column *column, HeapTuple row, StringInfo json);
extern const char *column_name_part(Column *column, HeapTuple row);

#endif
