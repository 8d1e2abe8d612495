/*
 * column.c
 *	  Writes the values of one column as JSON, or as part of a channel's name.
 *
 * The JSON is what to_json() gives.  But a key must read the same whoever writes the row,
 * so the writer's settings have no say: times are in UTC, and all else is in the default
 * style.  The common types are written directly, which is also much faster.
 *
 * A cast to json is chosen by the owner of its type, and written by the owner of its function.
 * Neither may gain the rights of the table's owner by that, or keep the values.  So it runs as its
 * author, in a read-only subtransaction that is always rolled back.  That also lets the write go
 * through if the cast fails.  Other sessions cannot add a cast while a statement is writing, because
 * watch.c locks the tables that it concerns.  But the writer can, in a trigger on some other table,
 * so the type is examined anew for each value.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "common/shortest_dec.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/message.h"
#include "watch/column.h"

/* No value is this many times larger in its stored form than it is as text. */
#define MAX_SHRINKAGE 16

static const struct
{
	const char *name;
	const char *value;
} fixed_settings[] = {
	{"bytea_output", "hex"},
	{"DateStyle", "ISO"},
	{"extra_float_digits", "1"},
	{"IntervalStyle", "postgres"},
	{"quote_all_identifiers", "off"},
	{"search_path", "pg_catalog, pg_temp"},
	{"TimeZone", "UTC"},
};

/* What a type and all of its parts need. */
typedef struct Needs
{
	bool has_money;
	bool has_cast; /* a user's cast to json */
	List *authors; /* the roles that control those casts, other than superusers */
} Needs;

static void
add_author(Needs *needs, SysCacheId cache, AttrNumber owner_column, Oid object)
{
	Oid role = GetSysCacheOid1(cache, owner_column, ObjectIdGetDatum(object));

	if (!superuser_arg(role))
		needs->authors = list_append_unique_oid(needs->authors, role);
}

static void
examine_type(Needs *needs, Oid type)
{
	Oid cast;

	check_stack_depth();
	type = getBaseType(type);
	needs->has_money |= type == MONEYOID;
	if (type >= FirstNormalObjectId && !type_is_array(type) && !type_is_rowtype(type) &&
		find_coercion_pathway(JSONOID, type, COERCION_EXPLICIT, &cast) == COERCION_PATH_FUNC)
	{
		needs->has_cast = true;
		add_author(needs, TYPEOID, Anum_pg_type_typowner, type);
		add_author(needs, PROCOID, Anum_pg_proc_proowner, cast);
	}

	if (type_is_array(type))
		examine_type(needs, get_element_type(type));
	else if (type_is_range(type))
		examine_type(needs, get_range_subtype(type));
	else if (type_is_multirange(type))
		examine_type(needs, get_multirange_range(type));
	else if (get_typtype(type) == TYPTYPE_COMPOSITE)
	{
		TupleDesc fields = lookup_rowtype_tupdesc(type, -1);

		for (int i = 0; i < fields->natts; i++)
			if (!TupleDescAttr(fields, i)->attisdropped)
				examine_type(needs, TupleDescAttr(fields, i)->atttypid);
		ReleaseTupleDesc(fields);
	}
}

static Needs
needs_of(Oid type)
{
	Needs needs = {0};

	examine_type(&needs, type);
	return needs;
}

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
			return COLUMN_OTHER;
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
					   .by_value = attribute->attbyval,
					   .owner = owner};
	column->kind = kind_of(column->type);

	initStringInfo(&label);
	escape_json(&label, NameStr(attribute->attname));
	appendStringInfoString(&label, ": ");
	column->label = pstrdup(label.data);
	pfree(label.data);

	getTypeOutputInfo(column->type, &output, &is_varlena);
	fmgr_info(output, &column->output);
	if (column->kind != COLUMN_OTHER)
		return;

	/* to_json() learns the type of its argument from the expression that calls it. */
	fmgr_info(F_TO_JSON, &column->to_json);
	column->to_json.fn_expr = (Node *) makeFuncExpr(
		F_TO_JSON, JSONOID, list_make1(makeNullConst(column->type, -1, InvalidOid)), InvalidOid,
		InvalidOid, COERCE_EXPLICIT_CALL);
}

static inline NullableDatum
value_in(const Column *column, HeapTuple row)
{
	NullableDatum value;

	value.value = heap_getattr(row, column->number, column->descriptor, &value.isnull);
	return value;
}

/* Tells whether two rows have the same bytes in these columns.  Equal values can differ in them. */
bool
columns_are_unchanged(const Column *columns, int count, HeapTuple old_row, HeapTuple new_row)
{
	for (const Column *column = columns; count-- > 0; column++)
	{
		NullableDatum a = value_in(column, old_row);
		NullableDatum b = value_in(column, new_row);

		/* The first comparison saves fetching a long value that the update has left alone. */
		if (a.isnull != b.isnull ||
			(!a.isnull && !datumIsEqual(a.value, b.value, column->by_value, column->length) &&
			 !datum_image_eq(a.value, b.value, column->by_value, column->length)))
			return false;
	}
	return true;
}

bool
columns_include(const Column *columns, int count, AttrNumber number)
{
	for (int i = 0; i < count; i++)
		if (columns[i].number == number)
			return true;
	return false;
}

/* Tells, without fetching it, whether a value's text is sure to be too long for a payload. */
static inline bool
is_surely_too_long(const Column *column, NullableDatum value)
{
	return !value.isnull && column->length == -1 &&
		   toast_raw_datum_size(value.value) - VARHDRSZ >
			   MAX_PAYLOAD_LENGTH * (column->kind == COLUMN_TEXT ? 1 : MAX_SHRINKAGE);
}

static inline int64
integer_of(const Column *column, Datum value)
{
	if (column->type == INT8OID)
		return DatumGetInt64(value);
	return column->type == INT4OID ? DatumGetInt32(value) : DatumGetInt16(value);
}

static void
fix_setting(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

/*
 * Calls a function as a role and under the fixed settings.  The end of the transaction or
 * subtransaction restores the role and the settings after an error.
 */
static Datum
call_as(Oid role, const Needs *needs, FmgrInfo *function, Datum value)
{
	Oid user;
	int security;
	int level;
	Datum result;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(role, security | SECURITY_RESTRICTED_OPERATION);
	level = NewGUCNestLevel();
	for (int i = 0; i < lengthof(fixed_settings); i++)
		fix_setting(fixed_settings[i].name, fixed_settings[i].value);

	/* Changing a locale is slow. */
	if (needs->has_money)
		fix_setting("lc_monetary", "C");
	result = FunctionCall1(function, value);
	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, security);
	return result;
}

/* Warns of a failure.  Its reason may show the value, which the writer may have no right to read. */
static void
report_failure(Column *column, int sqlstate, const char *reason)
{
	if (!column->has_warned)
		ereport(WARNING, (errcode(sqlstate),
						  errmsg("could not convert a value of type %s in a watched table to JSON",
								 format_type_be(column->type)),
						  errdetail("The event tells clients to read the table instead."),
						  errdetail_log("%s", reason)));
	column->has_warned = true;
}

/* Returns what to_json() gives, or NULL if a user's cast fails or must not run. */
static char *
convert_to_json(Column *column, Datum value)
{
	Needs needs = needs_of(column->type);
	Oid role = needs.authors != NIL ? linitial_oid(needs.authors) : column->owner;
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;
	char *volatile json = NULL;

	/* A label follows no setting, and fixing those is slow. */
	if (!needs.has_cast && type_is_enum(column->type))
		return TextDatumGetCString(FunctionCall1(&column->to_json, value));
	if (!needs.has_cast)
		return TextDatumGetCString(call_as(role, &needs, &column->to_json, value));
	if (list_length(needs.authors) > 1)
	{
		report_failure(column, ERRCODE_INSUFFICIENT_PRIVILEGE,
					   _("Its casts to json, and their types, belong to more than one role."));
		return NULL;
	}

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	XactReadOnly = true;
	PG_TRY();
	{
		json = TextDatumGetCString(call_as(role, &needs, &column->to_json, value));
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;

	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	if (error != NULL)
		report_failure(column, error->sqlerrcode, error->message);
	return json;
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
			if ((text = convert_to_json(column, value)) == NULL)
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

	if (is_surely_too_long(column, value))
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
	Needs needs;
	char *text;

	if (value.isnull || is_surely_too_long(column, value))
		return NULL;
	switch (column->kind)
	{
		case COLUMN_BOOLEAN:
			return DatumGetBool(value.value) ? "true" : "false";
		case COLUMN_FLOAT:
		case COLUMN_DATETIME:
		case COLUMN_OTHER:
			if (type_is_enum(column->type))
				return OutputFunctionCall(&column->output, value.value);
			needs = needs_of(column->type);
			return DatumGetCString(call_as(column->owner, &needs, &column->output, value.value));
		default:
			text = OutputFunctionCall(&column->output, value.value);
			if (column->type == BPCHAROID)
				text[bpchartruelen(text, strlen(text))] = '\0';
			return text;
	}
}
