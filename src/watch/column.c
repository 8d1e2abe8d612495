/*
 * column.c
 *	  Writes the values of one column as JSON, or as part of a channel's name.
 *
 * The JSON is what to_json() gives.  But a key must read the same whoever writes the row,
 * so the writer's settings have no say: times are in UTC, and all else is in the default
 * style.  The common types are written directly, which is also much faster.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "common/shortest_dec.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/datum.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/message.h"
#include "watch/column.h"

/* No value is this many times larger in its stored form than it is as text. */
#define MAX_SHRINKAGE 16

static ColumnKind
kind_of(Oid type)
{
	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			return COLUMN_INTEGER;
		case BOOLOID:
			return COLUMN_BOOLEAN;
		case FLOAT4OID:
		case FLOAT8OID:
			return COLUMN_FLOAT;
		case NUMERICOID:
			return COLUMN_NUMERIC;
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			return COLUMN_TEXT;
		case NAMEOID:
		case UUIDOID:
			return COLUMN_STRING;
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return COLUMN_DATETIME;
		case JSONOID:
		case JSONBOID:
			return COLUMN_JSON;
		default:
			return type_is_enum(type) ? COLUMN_STRING : COLUMN_OTHER;
	}
}

/* Sets up a column, allocating in the current memory context. */
void
column_init(Column *column, TupleDesc descriptor, AttrNumber number, Oid owner)
{
	Form_pg_attribute attribute = TupleDescAttr(descriptor, number - 1);
	StringInfoData label;
	Oid output;
	bool is_varlena;

	*column = (Column){.descriptor = descriptor,
					   .number = number,
					   .type = getBaseType(attribute->atttypid),
					   .length = attribute->attlen,
					   .by_value = attribute->attbyval};
	column->kind = kind_of(column->type);

	initStringInfo(&label);
	escape_json(&label, NameStr(attribute->attname));
	appendStringInfoString(&label, ": ");
	column->label = pstrdup(label.data);
	pfree(label.data);

	getTypeOutputInfo(column->type, &output, &is_varlena);
	fmgr_info(output, &column->output);
	if (column->kind == COLUMN_OTHER)
		conversion_init(&column->conversion, column->type, owner);
	else
		column->conversion.owner = owner;
}

static inline NullableDatum
value_in(const Column *column, HeapTuple row)
{
	NullableDatum value;

	value.value = heap_getattr(row, column->number, column->descriptor, &value.isnull);
	return value;
}

/* Tells whether two rows have the same bytes here.  Equal values can also differ in them. */
bool
column_is_unchanged(const Column *column, HeapTuple old_row, HeapTuple new_row)
{
	NullableDatum a = value_in(column, old_row);
	NullableDatum b = value_in(column, new_row);

	if (a.isnull || b.isnull)
		return a.isnull == b.isnull;
	return datumIsEqual(a.value, b.value, column->by_value, column->length);
}

/* Returns a value's size without compression and header, and does not fetch it for that. */
static inline size_t
size_of(const Column *column, NullableDatum value)
{
	if (value.isnull)
		return 0;
	return column->length == -1 ? toast_raw_datum_size(value.value) - VARHDRSZ : column->length;
}

size_t
column_size(const Column *column, HeapTuple row)
{
	return size_of(column, value_in(column, row));
}

/* Tells whether a value's text is sure to be longer than the limit. */
static inline bool
is_surely_longer(const Column *column, NullableDatum value, size_t limit)
{
	return size_of(column, value) > (column->kind == COLUMN_TEXT ? limit : limit * MAX_SHRINKAGE);
}

static inline int64
integer_of(const Column *column, Datum value)
{
	if (column->type == INT8OID)
		return DatumGetInt64(value);
	return column->type == INT4OID ? DatumGetInt32(value) : DatumGetInt16(value);
}

/* Appends a number.  JSON has none for NaN and the infinities, so those become strings. */
static void
append_number(StringInfo json, const char *number)
{
	if (isdigit((unsigned char) number[number[0] == '-']))
		appendStringInfoString(json, number);
	else
		escape_json(json, number);
}

/* Appends a value, or returns false if it cannot be converted. */
static bool
append_value(Column *column, Datum value, StringInfo json)
{
	static const int utc = 0;
	char buffer[MAXDATELEN + 1];
	const char *text;

	StaticAssertDecl(sizeof(buffer) >= Max(MAXINT8LEN + 1, DOUBLE_SHORTEST_DECIMAL_LEN),
					 "the buffer must hold any number");
	switch (column->kind)
	{
		case COLUMN_INTEGER:
			appendBinaryStringInfo(json, buffer, pg_lltoa(integer_of(column, value), buffer));
			break;
		case COLUMN_BOOLEAN:
			appendStringInfoString(json, DatumGetBool(value) ? "true" : "false");
			break;
		case COLUMN_FLOAT:
			if (column->type == FLOAT4OID)
				float_to_shortest_decimal_buf(DatumGetFloat4(value), buffer);
			else
				double_to_shortest_decimal_buf(DatumGetFloat8(value), buffer);
			append_number(json, buffer);
			break;
		case COLUMN_NUMERIC:
			append_number(json, OutputFunctionCall(&column->output, value));
			break;
		case COLUMN_TEXT:
		case COLUMN_STRING:
			escape_json(json, OutputFunctionCall(&column->output, value));
			break;
		case COLUMN_DATETIME:
			escape_json(json, JsonEncodeDateTime(buffer, value, column->type, &utc));
			break;
		case COLUMN_JSON:
			appendStringInfoString(json, OutputFunctionCall(&column->output, value));
			break;
		case COLUMN_OTHER:
			if ((text = conversion_to_json(&column->conversion, value)) == NULL)
				return false;
			appendStringInfoString(json, text);
			break;
	}
	return true;
}

/* Appends the name and the value.  Returns false if that fails, or is too long for a payload. */
bool
column_append_json(Column *column, HeapTuple row, StringInfo json)
{
	NullableDatum value = value_in(column, row);

	if (is_surely_longer(column, value, MAX_PAYLOAD_LENGTH))
		return false;
	appendStringInfoString(json, column->label);
	if (value.isnull)
		appendStringInfoString(json, "null");
	else if (!append_value(column, value.value, json))
		return false;
	return json->len <= MAX_PAYLOAD_LENGTH;
}

/* Returns the value as text, or NULL if it is null or far too long for a name. */
const char *
column_name_part(Column *column, HeapTuple row)
{
	NullableDatum value = value_in(column, row);
	char *text;

	if (value.isnull || is_surely_longer(column, value, MAX_PAYLOAD_LENGTH))
		return NULL;
	switch (column->kind)
	{
		case COLUMN_BOOLEAN:
			return DatumGetBool(value.value) ? "true" : "false";
		case COLUMN_FLOAT:
		case COLUMN_DATETIME:
		case COLUMN_OTHER:
			return conversion_to_text(&column->conversion, &column->output, value.value);
		default:
			text = OutputFunctionCall(&column->output, value.value);
			if (column->type == BPCHAROID)
				text[bpchartruelen(text, strlen(text))] = '\0';
			return text;
	}
}
