/*
 * conversion.c
 *	  Calls the conversions of values that follow settings, or that a user has written.
 *
 * They run as the table's owner and under fixed settings, so that the writer has no say in an
 * event.  A user's cast to json can fail for a value that the table takes, so that runs in a
 * subtransaction.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "watch/conversion.h"
#include "watch/notes.h"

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

/* Notes what a type and its parts need. */
static void
examine_type(Conversion *conversion, Oid type)
{
	Oid cast;

	check_stack_depth();
	type = getBaseType(type);
	conversion->has_money |= type == MONEYOID;
	conversion->has_cast |=
		type >= FirstNormalObjectId &&
		find_coercion_pathway(JSONOID, type, COERCION_EXPLICIT, &cast) == COERCION_PATH_FUNC;

	if (type_is_array(type))
		examine_type(conversion, get_element_type(type));
	else if (type_is_range(type))
		examine_type(conversion, get_range_subtype(type));
	else if (type_is_multirange(type))
		examine_type(conversion, get_multirange_range(type));
	else if (get_typtype(type) == TYPTYPE_COMPOSITE)
	{
		TupleDesc fields = lookup_rowtype_tupdesc(type, -1);

		for (int i = 0; i < fields->natts; i++)
			if (!TupleDescAttr(fields, i)->attisdropped)
				examine_type(conversion, TupleDescAttr(fields, i)->atttypid);
		ReleaseTupleDesc(fields);
	}
}

/* Sets up the conversions of a type, allocating in the current memory context. */
void
conversion_init(Conversion *conversion, Oid type, Oid owner)
{
	List *arguments = list_make1(makeNullConst(type, -1, InvalidOid));

	*conversion = (Conversion){type, owner};
	examine_type(conversion, type);
	fmgr_info(F_TO_JSON, &conversion->to_json);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSON, JSONOID, arguments, InvalidOid, InvalidOid,
											 COERCE_EXPLICIT_CALL),
					   &conversion->to_json);
}

static void
fix_setting(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

/*
 * Calls a function as the owner and under the fixed settings.  The end of the transaction or
 * subtransaction restores the role and the settings after an error.
 */
static Datum
call_as_owner(const Conversion *conversion, FmgrInfo *function, Datum value)
{
	Oid user;
	int security;
	int level;
	Datum result;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(conversion->owner, security | SECURITY_RESTRICTED_OPERATION);
	level = NewGUCNestLevel();
	for (int i = 0; i < lengthof(fixed_settings); i++)
		fix_setting(fixed_settings[i].name, fixed_settings[i].value);

	/* Changing a locale is slow. */
	if (conversion->has_money)
		fix_setting("lc_monetary", "C");
	result = FunctionCall1(function, value);
	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, security);
	return result;
}

char *
conversion_to_text(const Conversion *conversion, FmgrInfo *output, Datum value)
{
	return DatumGetCString(call_as_owner(conversion, output, value));
}

/* Warns of a cast's error.  That may show the value, which the writer may have no right to read. */
static void
report_failure(const Conversion *conversion, const ErrorData *error)
{
	if (note_warning(conversion->type, CAUSE_FAILED_CAST))
		ereport(WARNING, (errcode(error->sqlerrcode),
						  errmsg("could not convert a value of type %s in a watched table to JSON",
								 format_type_be(conversion->type)),
						  errdetail("The event tells clients to read the table instead."),
						  errdetail_log("%s", error->message)));
}

/* Returns what to_json() gives, or NULL if a user's cast fails. */
char *
conversion_to_json(Conversion *conversion, Datum value)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;
	char *volatile json = NULL;

	if (!conversion->has_cast)
		return TextDatumGetCString(call_as_owner(conversion, &conversion->to_json, value));

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		json = TextDatumGetCString(call_as_owner(conversion, &conversion->to_json, value));
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;

	if (error == NULL)
		return json;
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	report_failure(conversion, error);
	return NULL;
}
