/*
 * column.c
 *	  Writes the values of a row as JSON, or as the name of its channel.
 *
 * The JSON is what to_json() gives.  But a key must read the same whoever writes the row,
 * so the writer's settings have no say: times are in UTC, and all else is in the default
 * style.  Fixing the settings is slow, so the common types are written directly.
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
#include "parser/parse_coerce.h"
#include "utils/bytea.h"
#include "utils/datetime.h"
#include "utils/float.h"
#include "utils/guc.h"
#include "utils/json.h"
#include "utils/resowner.h"
#include "utils/typcache.h"

#include "tables/lookup.h"
#include "watch/internal.h"

/* No value is this many times larger in its stored form than it is as text. */
#define MAX_SHRINKAGE 16

/* The next three tell of types whose output functions follow no setting, at present. */
static inline bool
is_number(Oid type)
{
	return type == INT4OID || type == INT8OID || type == INT2OID || type == NUMERICOID ||
		   ((type == FLOAT4OID || type == FLOAT8OID) && extra_float_digits > 0);
}

static inline bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == UUIDOID;
}

static bool
is_plain(Oid type)
{
	long offset;

	if (type == TIMESTAMPTZOID &&
		(!pg_get_timezone_offset(session_timezone, &offset) || offset != 0))
		return false;
	return is_number(type) || is_string(type) || type == BOOLOID || type == JSONBOID ||
		   type == JSONOID || type == INETOID || type == TIMEOID ||
		   ((type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID) &&
			DateStyle == USE_ISO_DATES) ||
		   (type == INTERVALOID && IntervalStyle == INTSTYLE_POSTGRES) ||
		   (type == BYTEAOID && bytea_output == BYTEA_OUTPUT_HEX) || type_is_enum(type) ||
		   (type_is_range(type) && is_plain(get_range_subtype(type)));
}

/* Adds who controls the casts that to_json() calls for a type, and tells if all parts are plain. */
static bool
examine_type(Oid type, List **authors)
{
	bool all_plain = true;
	Oid cast;

	check_stack_depth();
	type = getBaseType(type);
	if (type_is_array(type))
		return examine_type(get_element_type(type), authors);
	if (get_typtype(type) == TYPTYPE_COMPOSITE)
	{
		TupleDesc fields = lookup_rowtype_tupdesc(type, -1);

		for (int i = 0; i < fields->natts; i++)
			if (!TupleDescAttr(fields, i)->attisdropped)
				all_plain &= examine_type(TupleDescAttr(fields, i)->atttypid, authors);
		ReleaseTupleDesc(fields);
		return all_plain;
	}
	if (type < FirstNormalObjectId ||
		find_coercion_pathway(JSONOID, type, COERCION_EXPLICIT, &cast) != COERCION_PATH_FUNC)
		return is_plain(type);
	*authors = lappend_oid(*authors,
						   GetSysCacheOid1(TYPEOID, Anum_pg_type_typowner, ObjectIdGetDatum(type)));
	*authors = lappend_oid(*authors,
						   GetSysCacheOid1(PROCOID, Anum_pg_proc_proowner, ObjectIdGetDatum(cast)));
	return false;
}

static void
fix_setting(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

/*
 * Calls a function as a role and under fixed settings.  The end of the transaction or
 * subtransaction restores the role and the settings after an error.
 */
static Datum
call_as(Oid role, FmgrInfo *function, Oid type, Datum value)
{
	int level = NewGUCNestLevel();
	int security;
	Oid user;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(role, security | SECURITY_RESTRICTED_OPERATION);
	fix_setting("bytea_output", "hex");
	fix_setting("DateStyle", "ISO");
	fix_setting("extra_float_digits", "1");
	fix_setting("IntervalStyle", "postgres");
	fix_setting("quote_all_identifiers", "off");
	fix_setting("search_path", "pg_catalog, pg_temp");
	fix_setting("TimeZone", "UTC");

	/* Changing a locale is slower still, and only these types can have money in them. */
	if (type == MONEYOID || type == MONEYARRAYOID || type >= FirstNormalObjectId)
		fix_setting("lc_monetary", "C");
	value = FunctionCall1(function, value);
	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, security);
	return value;
}

/* Returns what to_json() gives, or NULL if a user's cast fails or must not run. */
static char *
convert_to_json(const Watch *watch, Column *column, Datum value)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;
	char *volatile json = NULL;
	List *authors = NIL;
	List *volatile roles = NIL;

	if (examine_type(column->type, &authors))
		return TextDatumGetCString(FunctionCall1(&column->to_json, value));
	if (authors == NIL)
		return TextDatumGetCString(call_as(watch->owner, &column->to_json, column->type, value));

	foreach_oid(author, authors)
		if (!superuser_arg(author))
			roles = list_append_unique_oid(roles, author);
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	XactReadOnly = true;
	PG_TRY();
	{
		if (list_length(roles) > 1)
			ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
							errmsg("casts to json, and their types, belong to several roles")));
		json = TextDatumGetCString(call_as(roles != NIL ? linitial_oid(roles) : watch->owner,
										   &column->to_json, column->type, value));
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

	if (error == NULL)
		return json;
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);

	/* The reason may show the value, which the writer may have no right to read. */
	if (column->warned_in != proc_local_xid(MyProc))
		ereport(WARNING, (errcode(error->sqlerrcode),
						  errmsg("could not convert a value of type %s in a watched table to JSON",
								 format_type_be(column->type)),
						  errdetail("The event tells clients to read the table instead."),
						  errdetail_log("%s", error->message)));
	column->warned_in = proc_local_xid(MyProc);
	return NULL;
}

/* Appends a value, or returns false if it cannot be converted. */
static bool
append_value(const Watch *watch, Column *column, Datum value, StringInfo json)
{
	Oid type = column->type;
	char buffer[MAXDATELEN + 1];
	const char *text;

	if (is_number(type) || is_string(type))
	{
		/* JSON has no number for NaN and the infinities, so those become strings. */
		text = OutputFunctionCall(&column->output, value);
		if (is_string(type) || !isdigit((unsigned char) text[text[0] == '-']))
			escape_json(json, text);
		else
			appendStringInfoString(json, text);
	}
	else if (type == BOOLOID)
		appendStringInfoString(json, DatumGetBool(value) ? "true" : "false");
	else if (type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID)
		escape_json(json, JsonEncodeDateTime(buffer, value, type, &(int){0}));
	else if ((text = convert_to_json(watch, column, value)) != NULL)
		appendStringInfoString(json, text);
	else
		return false;
	return true;
}

/* Gets a column's value.  Returns false, without fetching it, if it is far too long for a payload. */
static inline bool
get_value(const Watch *watch, const Column *column, HeapTuple row, NullableDatum *value)
{
	TupleDesc descriptor = RelationGetDescr(watch->table);

	value->value = heap_getattr(row, column->number, descriptor, &value->isnull);
	return value->isnull || TupleDescAttr(descriptor, column->number - 1)->attlen != -1 ||
		   toast_raw_datum_size(value->value) - VARHDRSZ <=
			   MAX_PAYLOAD_LENGTH * (is_string(column->type) ? 1 : MAX_SHRINKAGE);
}

/* Appends some columns as a JSON object.  Returns false, halfway, if that cannot be sent. */
bool
append_columns(const Watch *watch, const List *columns, HeapTuple row, StringInfo json)
{
	appendStringInfoCharMacro(json, '{');
	foreach_ptr(Column, column, columns)
	{
		NullableDatum value;

		if (foreach_current_index(column) > 0)
			appendBinaryStringInfo(json, ", ", 2);
		appendStringInfoString(json, column->label);
		if (!get_value(watch, column, row, &value))
			return false;
		if (value.isnull)
			appendStringInfoString(json, "null");
		else if (!append_value(watch, column, value.value, json) || json->len > MAX_PAYLOAD_LENGTH)
			return false;
	}
	appendStringInfoCharMacro(json, '}');
	return true;
}

/* Returns a value as it stands for a placeholder. */
static const char *
name_part(const Watch *watch, Column *column, Datum value)
{
	if (column->type == BOOLOID)
		return DatumGetBool(value) ? "true" : "false";
	if (column->type == BPCHAROID)
		return TextDatumGetCString(DirectFunctionCall1(rtrim1, value));
	if (is_plain(column->type))
		return OutputFunctionCall(&column->output, value);
	return DatumGetCString(call_as(watch->owner, &column->output, column->type, value));
}

/* Fills in the template.  The result ends in a zero, and is empty if the row gives no valid name. */
Span
channel_of(const Watch *watch, HeapTuple row)
{
	StringInfoData channel;

	if (!has_channels(watch))
		return cstring_span("");
	initStringInfo(&channel);
	appendStringInfoString(&channel, linitial(watch->literals));
	foreach_ptr(Column, column, watch->placeholders)
	{
		const char *literal = list_nth(watch->literals, foreach_current_index(column) + 1);
		bool is_last = column == llast(watch->placeholders);
		NullableDatum value;

		if (!get_value(watch, column, row, &value) || value.isnull)
			return cstring_span("");

		/* A value must not pass for the separator that follows it, and for the next value. */
		for (const char *next = name_part(watch, column, value.value);
			 *next != '\0' && channel.len <= MAX_CHANNEL_LENGTH; next++)
			if (!is_last && (*next == literal[0] || *next == '%'))
				appendStringInfo(&channel, "%%%02X", *next);
			else
				appendStringInfoCharMacro(&channel, *next);
		appendStringInfoString(&channel, literal);
	}
	return channel_length_fits(channel.len) ? (Span){channel.data, channel.len} : cstring_span("");
}
