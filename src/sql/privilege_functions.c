/*
 * privilege_functions.c
 *	  The SQL functions that manage privileges on channels.
 *
 * They do not lock each other out.  Two that add the same row at once add it twice, which
 * does no harm: the view shows it once, and removing it removes both.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/config_tables.h"
#include "base/settings.h"
#include "privilege/privilege.h"
#include "sql/arguments.h"

/*
 * The commands take a RuleRow as $1 to $4, and the table's name for each "%1$s".  They run
 * under the caller's search path, so their operators are qualified.
 */
#define EQUALS " OPERATOR(pg_catalog.=) "
#define SAME_RULE "channel" EQUALS "$1 AND is_prefix" EQUALS "$2"
#define SAME_GRANT SAME_RULE " AND privilege" EQUALS "$3 AND grantee::pg_catalog.oid" EQUALS "$4"

static const char *const add_protection =
	"INSERT INTO %1$s SELECT $1, $2"
	" WHERE NOT EXISTS (SELECT FROM %1$s WHERE " SAME_RULE " AND grantee IS NULL)";
static const char *const add_grant = "INSERT INTO %1$s SELECT $1, $2, $3, $4"
									 " WHERE NOT EXISTS (SELECT FROM %1$s WHERE " SAME_GRANT ")";
static const char *const remove_rule = "DELETE FROM %1$s WHERE " SAME_RULE;
static const char *const remove_grant = "DELETE FROM %1$s WHERE " SAME_GRANT;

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

/* Checks a call that changes the rules, and returns the row that protects what it names. */
static RuleRow
rule_arguments(const char *function, NullableDatum channel, NullableDatum prefix)
{
	RuleRow row = {0};

	require_preload();
	PreventCommandIfReadOnly(function);
	require_manager();
	require_argument(prefix, "prefix");
	row.is_prefix = DatumGetBool(prefix.value);
	row.name = row.is_prefix ? prefix_span(channel) : name_span(channel, "channel name");
	return row;
}

static RuleRow
grant_arguments(const char *function, FunctionCallInfo fcinfo)
{
	RuleRow row = rule_arguments(function, fcinfo->args[1], fcinfo->args[3]);

	row.privilege = privilege_argument(fcinfo->args[0]);
	require_argument(fcinfo->args[2], "grantee");
	row.grantee = PG_GETARG_OID(2);
	return row;
}

static char *
table_name(void)
{
	Relation table = rule_table_open();
	char *name;

	if (table == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("table \"%s\" of extension \"%s\" does not exist", RULE_TABLE_NAME,
							   "fastnotify")));
	name = quote_qualified_identifier(get_namespace_name(RelationGetNamespace(table)),
									  RULE_TABLE_NAME);
	rule_table_close(table);
	return name;
}

/*
 * Runs a command, and tells whether it changed a row.  It sees the latest rules at any
 * isolation level, as the checks do; otherwise a revoke could leave a grant in force.
 */
static bool
run_command(const char *command, const RuleRow *row)
{
	Oid types[] = {TEXTOID, BOOLOID, TEXTOID, OIDOID};
	Datum values[] = {
		PointerGetDatum(cstring_to_text_with_len(row->name.data, row->name.length)),
		BoolGetDatum(row->is_prefix),
		CStringGetTextDatum(row->privilege != PRIVILEGE_NONE ? privilege_name(row->privilege) : ""),
		ObjectIdGetDatum(row->grantee)};
	char *sql = psprintf(command, table_name());
	SPIPlanPtr plan;
	bool changed;

	SPI_connect();
	if ((plan = SPI_prepare(sql, lengthof(types), types)) == NULL ||
		SPI_execute_snapshot(plan, values, NULL, GetLatestSnapshot(), InvalidSnapshot, false, true,
							 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	changed = SPI_processed > 0;
	SPI_finish();
	return changed;
}

Datum
fastnotify_protect(PG_FUNCTION_ARGS)
{
	RuleRow row = rule_arguments("fastnotify_protect()", fcinfo->args[0], fcinfo->args[1]);

	run_command(add_protection, &row);
	PG_RETURN_VOID();
}

Datum
fastnotify_unprotect(PG_FUNCTION_ARGS)
{
	RuleRow row = rule_arguments("fastnotify_unprotect()", fcinfo->args[0], fcinfo->args[1]);

	run_command(remove_rule, &row);
	PG_RETURN_VOID();
}

Datum
fastnotify_grant(PG_FUNCTION_ARGS)
{
	RuleRow row = grant_arguments("fastnotify_grant()", fcinfo);

	require_role(row.grantee);
	run_command(add_grant, &row);
	PG_RETURN_VOID();
}

/* The grant may be the only row that protects the channel, so one without a grant is left. */
Datum
fastnotify_revoke(PG_FUNCTION_ARGS)
{
	RuleRow row = grant_arguments("fastnotify_revoke()", fcinfo);

	if (run_command(remove_grant, &row))
		run_command(add_protection, &row);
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

/* The table's constraint.  Like its trigger, it works without preloading. */
Datum
fastnotify_rule_written(PG_FUNCTION_ARGS)
{
	Relation table;

	PreventCommandIfReadOnly("fastnotify_rule_written()");
	require_manager();
	if ((table = rule_table_open()) != NULL)
	{
		config_table_add(RelationGetRelid(table), "");
		rule_table_close(table);
	}
	rule_table_invalidate();
	PG_RETURN_BOOL(true);
}

Datum
fastnotify_rule_deleted(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("function \"%s\" was not called by trigger manager",
							   "fastnotify_rule_deleted")));
	require_manager();
	rule_table_invalidate();
	return PointerGetDatum(NULL);
}
