/*
 * unplanned.c
 *	  Makes expressions that the server evaluates without a plan call the stand-ins.
 *
 * Those that a utility statement brings along are changed in a copy of it.  Those that the
 * server reads from its catalogs, such as constraints and defaults, pass no hook, and the
 * stand-in must not be stored there: it has to go with the extension.  If they call
 * pg_notify() by way of an SQL function, that can still be made to run as a plan.  What
 * remains is left to bypass.c.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_language.h"
#include "nodes/nodeFuncs.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"

#include "base/compat.h"
#include "base/installed.h"
#include "base/utility_call.h"
#include "sql/plan_rewrite.h"
#include "sql/stand_ins.h"
#include "sql/unplanned.h"

/* Tells whether a function name that has not been resolved yet can only mean the built-in. */
static bool
names_builtin(const List *name)
{
	CatCList *namesakes;
	bool is_alone;

	if (strcmp(strVal(llast(name)), "pg_notify") != 0)
		return false;
	if (list_length(name) > 1)
		return list_length(name) == 2 && strcmp(strVal(linitial(name)), "pg_catalog") == 0;

	namesakes = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum("pg_notify"));
	is_alone = namesakes->n_members == 1;
	ReleaseSysCacheList(namesakes);
	return is_alone;
}

/* Adds the calls of pg_notify() in a raw expression to a list. */
static bool
find_raw_calls(Node *node, void *calls)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncCall) && names_builtin(((FuncCall *) node)->funcname))
		*(List **) calls = lappend(*(List **) calls, node);
	return raw_expression_tree_walker(node, find_raw_calls, calls);
}

/* Likewise, in an expression that has been analyzed. */
static bool
find_analyzed_calls(Node *node, void *calls)
{
	if (node == NULL)
		return false;
	if ((IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid == F_PG_NOTIFY) ||
		(IsA(node, OpExpr) && ((OpExpr *) node)->opfuncid == F_PG_NOTIFY))
		*(List **) calls = lappend(*(List **) calls, node);
	return expression_tree_walker(node, find_analyzed_calls, calls);
}

/* Returns the calls of pg_notify() that a utility statement evaluates, and does not store. */
static List *
find_calls(Node *statement)
{
	List *calls = NIL;
	ListCell *cell;

	if (statement == NULL)
		return NIL;
	switch (nodeTag(statement))
	{
		case T_CallStmt:
			find_analyzed_calls((Node *) ((CallStmt *) statement)->funcexpr, &calls);
			break;
		case T_ExecuteStmt:
			find_raw_calls((Node *) ((ExecuteStmt *) statement)->params, &calls);
			break;
		case T_CopyStmt:
			find_raw_calls(((CopyStmt *) statement)->whereClause, &calls);
			break;
		case T_AlterTableStmt:
			foreach(cell, ((AlterTableStmt *) statement)->cmds)
			{
				const AlterTableCmd *command = lfirst(cell);

				if (command->subtype == AT_AlterColumnType)
					find_raw_calls(((ColumnDef *) command->def)->raw_default, &calls);
			}
			break;

		/* These can enclose an EXECUTE. */
		case T_ExplainStmt:
			return find_calls(((ExplainStmt *) statement)->query);
		case T_CreateTableAsStmt:
			return find_calls(((CreateTableAsStmt *) statement)->query);
		case T_Query:
			return find_calls(((Query *) statement)->utilityStmt);
		default:
			break;
	}
	return calls;
}

/* Returns the statement to run in place of this one, which is left as it is. */
static PlannedStmt *
rewrite_utility(PlannedStmt *statement)
{
	ListCell *cell;

	if (find_calls(statement->utilityStmt) == NIL || stand_in_for(F_PG_NOTIFY) == F_PG_NOTIFY)
		return statement;

	statement = copyObject(statement);
	foreach(cell, find_calls(statement->utilityStmt))
	{
		if (IsA(lfirst(cell), FuncCall))
			lfirst_node(FuncCall, cell)->funcname = SystemFuncName("fastnotify_pg_notify");
		else
			rewrite_expression(lfirst(cell));
	}
	return statement;
}

static void
run_utility(UtilityCall *call)
{
	call->statement = rewrite_utility(call->statement);
	utility_pass_on(call);
}

static bool
column_contains(HeapTuple function, AttrNumber column, const char *wanted)
{
	bool isnull;
	Datum value = SysCacheGetAttr(PROCOID, function, column, &isnull);
	char *source;
	bool found;

	if (isnull)
		return false;
	source = TextDatumGetCString(value);
	for (char *c = source; *c != '\0'; c++)
		*c = pg_ascii_tolower(*c);
	found = strstr(source, wanted) != NULL;
	pfree(source);
	return found;
}

/*
 * Tells whether this is a volatile SQL function whose body mentions pg_notify().  In an
 * expression, the server inlines no other function that has such a call.
 */
static bool
sql_function_may_notify(Oid funcid)
{
	HeapTuple function = SearchSysCache1(PROCOID, ObjectIdGetDatum(funcid));
	Form_pg_proc form;
	bool may_notify = false;

	if (!HeapTupleIsValid(function))
		return false;
	form = (Form_pg_proc) GETSTRUCT(function);
	if (form->prolang == SQLlanguageId && form->provolatile == PROVOLATILE_VOLATILE)
	{
		char parsed_call[32];

		snprintf(parsed_call, sizeof(parsed_call), "funcid %d ", F_PG_NOTIFY);
		may_notify = column_contains(function, Anum_pg_proc_prosrc, "pg_notify") ||
					 column_contains(function, Anum_pg_proc_prosqlbody, parsed_call);
	}
	ReleaseSysCache(function);
	return may_notify;
}

/*
 * Keeps a function that calls pg_notify() from being inlined, since the result may never be part
 * of a plan.  Even the planner makes such expressions: it loads the constraints of domains.
 */
static bool
forbids_inlining(Oid funcid)
{
	return extension_is_installed() && sql_function_may_notify(funcid);
}

const Module unplanned_module = {.run_utility = run_utility, .forbids_inlining = forbids_inlining};
