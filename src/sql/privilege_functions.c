/*
 * privilege_functions.c
 *	  The SQL functions that manage privileges on channels.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/dbcommands.h"
#include "commands/trigger.h"
#include "replication/logicalworker.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "base/settings.h"
#include "privilege/mark.h"
#include "privilege/privilege.h"
#include "sql/arguments.h"
#include "tables/guard.h"
#include "watch/watch.h"

SQL_FUNCTION(fastnotify_protect);
SQL_FUNCTION(fastnotify_unprotect);
SQL_FUNCTION(fastnotify_grant);
SQL_FUNCTION(fastnotify_revoke);
SQL_FUNCTION(fastnotify_has_privilege);
SQL_FUNCTION(fastnotify_rule_written);
SQL_FUNCTION(fastnotify_rule_deleted);

static void
require_manager(void)
{
	if (!has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("must be owner of database \"%s\" to manage privileges on channels",
							   get_database_name(MyDatabaseId))));
}

static void
require_role(Oid role)
{
	if (role != ACL_ID_PUBLIC && !SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role)))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("role with OID %u does not exist", role)));
}

static Privilege
privilege_argument(NullableDatum value)
{
	Span name = datum_span(value);
	Privilege privilege =
		privilege_from_name(cstring_span(asc_tolower(name.data, Min(name.length, NAMEDATALEN))));

	require_argument(value, "privilege");
	if (privilege == PRIVILEGE_NONE)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("unrecognized privilege type: \"%.*s\"", (int) name.length, name.data),
				 errhint("The privileges on a channel are \"listen\" and \"notify\".")));
	return privilege;
}

/*
 * Checks a call that changes the rules, and returns the row that protects what it names.  A rule
 * whose name a restore has made too long can only be removed.
 */
static RuleRow
rule_arguments(const char *function, NullableDatum channel, NullableDatum prefix, bool removes)
{
	RuleRow row = {0};

	require_preload();
	PreventCommandIfReadOnly(function);
	require_manager();
	require_argument(prefix, "prefix");
	row.is_prefix = DatumGetBool(prefix.value);
	row.name = datum_span(channel);
	if (!removes || row.name.length <= MAX_SHORT_NAME)
		row.name = row.is_prefix ? prefix_span(channel) : name_span(channel, "channel name");
	return row;
}

static RuleRow
grant_arguments(const char *function, FunctionCallInfo fcinfo)
{
	RuleRow row = rule_arguments(function, fcinfo->args[1], fcinfo->args[3], false);

	row.privilege = privilege_argument(fcinfo->args[0]);
	require_argument(fcinfo->args[2], "grantee");
	row.grantee = PG_GETARG_OID(2);
	return row;
}

Datum
fastnotify_protect(PG_FUNCTION_ARGS)
{
	RuleRow row = rule_arguments("fastnotify_protect()", fcinfo->args[0], fcinfo->args[1], false);

	rule_table_add(&row);
	PG_RETURN_VOID();
}

Datum
fastnotify_unprotect(PG_FUNCTION_ARGS)
{
	RuleRow row = rule_arguments("fastnotify_unprotect()", fcinfo->args[0], fcinfo->args[1], true);

	rule_table_remove(&row);
	PG_RETURN_VOID();
}

Datum
fastnotify_grant(PG_FUNCTION_ARGS)
{
	RuleRow row = grant_arguments("fastnotify_grant()", fcinfo);

	require_role(row.grantee);
	change_grant(rule_table_add, &row);
	PG_RETURN_VOID();
}

/* The grant may be the only row that protects the channel, so one without a grant is left. */
static void
remove_grant(const RuleRow *row)
{
	if (rule_table_remove(row))
		rule_table_add(&(RuleRow){row->name, row->is_prefix});
}

Datum
fastnotify_revoke(PG_FUNCTION_ARGS)
{
	RuleRow row = grant_arguments("fastnotify_revoke()", fcinfo);

	change_grant(remove_grant, &row);
	PG_RETURN_VOID();
}

Datum
fastnotify_has_privilege(PG_FUNCTION_ARGS)
{
	Oid role = PG_GETARG_OID(0);
	Span channel = name_span(fcinfo->args[1], "channel name");
	Privilege privilege = privilege_argument(fcinfo->args[2]);

	require_preload();
	require_role(role);
	PG_RETURN_BOOL(privilege_has(role, channel, privilege));
}

/* The table's constraint, which a restore's rows pass.  It also works without preloading. */
Datum
fastnotify_rule_written(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("fastnotify_rule_written()");
	require_manager();
	mark_note_insertion();
	PG_RETURN_BOOL(true);
}

/* The table's trigger, which refuses UPDATE and DELETE on a server that does not preload the library. */
Datum
fastnotify_rule_deleted(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("function \"%s\" was not called by trigger manager",
							   "fastnotify_rule_deleted")));
	if (!IsLogicalWorker())
		guard_refuse_change(TABLE_RULES);
	return PointerGetDatum(NULL);
}
