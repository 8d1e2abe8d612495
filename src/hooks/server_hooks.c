/*
 * server_hooks.c
 *	  Sets the server's hook variables.
 *
 * Each hook also calls the one that another library had installed before.
 *
 * What runs for every statement of every session, here and in the modules, is marked as hot.  The
 * linker then puts it together, so that it takes few places in the processor's caches.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "optimizer/planner.h"
#include "storage/ipc.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/shared.h"
#include "base/utility_call.h"
#include "hooks/hooks.h"

/* Some hooks run for every statement, so each has a list of just the modules that want it. */
static struct
{
	ModuleList set_up_shmem;
	ModuleList run_utility;
	ModuleList runs_routine_statements;
	ModuleList forbids_inlining;
	ModuleList after_planning;
	ModuleList before_execution;
	ModuleList object_accessed;
	ModuleList function_used;
	ModuleList table_accessed;
	ModuleList before_logging;
} wanting;

static struct
{
	shmem_request_hook_type shmem_request_hook;
	shmem_startup_hook_type shmem_startup_hook;
	ProcessUtility_hook_type ProcessUtility_hook;
	needs_fmgr_hook_type needs_fmgr_hook;
	planner_hook_type planner_hook;
	ExecutorStart_hook_type ExecutorStart_hook;
	object_access_hook_type object_access_hook;
	ExecutorCheckPerms_hook_type ExecutorCheckPerms_hook;
	emit_log_hook_type emit_log_hook;
} next;

#define CALL_MODULES(callback, ...)                                                                \
	foreach_module(module, wanting.callback)                                                       \
	(*module)->callback(__VA_ARGS__)

static void
on_shmem_request(void)
{
	if (next.shmem_request_hook != NULL)
		next.shmem_request_hook();
	shared_set_requesting(true);
	CALL_MODULES(set_up_shmem, false);
	shared_set_requesting(false);
}

/* The postmaster makes the memory.  Its children inherit it, or come here under EXEC_BACKEND. */
static void
on_shmem_startup(void)
{
	MemoryContext caller;

	if (next.shmem_startup_hook != NULL)
		next.shmem_startup_hook();
	caller = MemoryContextSwitchTo(TopMemoryContext);
	CALL_MODULES(set_up_shmem, !IsUnderPostmaster);
	MemoryContextSwitchTo(caller);
}

static bool
is_routine(const Node *statement)
{
	if (IsA(statement, TransactionStmt))
		return ((const TransactionStmt *) statement)->kind != TRANS_STMT_COMMIT_PREPARED;
	return IsA(statement, NotifyStmt) || IsA(statement, ListenStmt) || IsA(statement, UnlistenStmt);
}

static pg_attribute_hot void
on_utility(PlannedStmt *statement, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
		   DestReceiver *dest, QueryCompletion *completion)
{
	bool routine = is_routine(statement->utilityStmt);

	if (!routine)
		enlist(CONCERN_ALL);
	utility_pass_on(&(UtilityCall){
		statement, query, read_only_tree, context, params, environment, dest, completion, routine,
		routine ? wanting.runs_routine_statements : wanting.run_utility, next.ProcessUtility_hook});
}

/* The planner does not inline a function that needs the function manager's hook. */
static bool
on_needs_fmgr(Oid function)
{
	if (next.needs_fmgr_hook != NULL && next.needs_fmgr_hook(function))
		return true;
	foreach_module(module, wanting.forbids_inlining)
		if ((*module)->forbids_inlining(function))
			return true;
	return false;
}

static pg_attribute_hot PlannedStmt *
on_planning(PLANNER_PARAMETERS)
{
	PlannedStmt *statement =
		(next.planner_hook != NULL ? next.planner_hook : standard_planner)(PLANNER_ARGUMENTS);

	CALL_MODULES(after_planning, statement);
	return statement;
}

static pg_attribute_hot void
on_executor_start(QueryDesc *query, int flags)
{
	if (unlikely(execution_is_followed))
		CALL_MODULES(before_execution, query->plannedstmt);
	(next.ExecutorStart_hook != NULL ? next.ExecutorStart_hook : standard_ExecutorStart)(query,
																						 flags);
}

static pg_attribute_hot void
on_object_access(ObjectAccessType access, Oid classid, Oid objectid, int subid, void *arg)
{
	if (next.object_access_hook != NULL)
		next.object_access_hook(access, classid, objectid, subid, arg);
	if (access == OAT_FUNCTION_EXECUTE)
	{
		/* A function that was created in single-user mode has an OID below the normal ones. */
		if (objectid >= FirstGenbkiObjectId || objectid == F_PG_NOTIFY)
			CALL_MODULES(function_used, objectid);
	}
	else if (access != OAT_NAMESPACE_SEARCH)
	{
		enlist(CONCERN_ALL);
		CALL_MODULES(object_accessed, access, classid, objectid, subid);
	}
}

static pg_attribute_hot bool
on_permission_check(PERMISSION_PARAMETERS)
{
	ListCell *cell;

	foreach(cell, permissions)
	{
		const PermissionEntry *entry = lfirst(cell);

		if (entry->requiredPerms != 0)
			CALL_MODULES(table_accessed, entry->relid, entry->requiredPerms,
						 OidIsValid(entry->checkAsUser) ? entry->checkAsUser : GetUserId());
	}
	return next.ExecutorCheckPerms_hook == NULL ||
		   next.ExecutorCheckPerms_hook(PERMISSION_ARGUMENTS);
}

static void
on_log_message(ErrorData *error)
{
	CALL_MODULES(before_logging, error);
	if (next.emit_log_hook != NULL)
		next.emit_log_hook(error);
}

#define LIST_MODULES(field)                                                                        \
	do                                                                                             \
	{                                                                                              \
		const Module **list = MemoryContextAllocZero(TopMemoryContext, size);                      \
                                                                                                   \
		wanting.field = list;                                                                      \
		foreach_module(module, modules)                                                            \
			if ((*module)->field)                                                                  \
				*list++ = *module;                                                                 \
	} while (0)

#define INSTALL_HOOK(hook, function, callback)                                                     \
	do                                                                                             \
	{                                                                                              \
		LIST_MODULES(callback);                                                                    \
		if (*wanting.callback == NULL)                                                             \
			break;                                                                                 \
		next.hook = hook;                                                                          \
		hook = function;                                                                           \
	} while (0)

/* Installs the hooks that some of these modules have a callback for. */
void
install_server_hooks(ModuleList modules)
{
	Size size = sizeof(Module *);

	foreach_module(module, modules)
		size += sizeof(Module *);
	LIST_MODULES(runs_routine_statements);
	LIST_MODULES(function_used);
	INSTALL_HOOK(shmem_request_hook, on_shmem_request, set_up_shmem);
	INSTALL_HOOK(shmem_startup_hook, on_shmem_startup, set_up_shmem);
	INSTALL_HOOK(ProcessUtility_hook, on_utility, run_utility);
	INSTALL_HOOK(needs_fmgr_hook, on_needs_fmgr, forbids_inlining);
	INSTALL_HOOK(planner_hook, on_planning, after_planning);
	INSTALL_HOOK(ExecutorStart_hook, on_executor_start, before_execution);
	INSTALL_HOOK(object_access_hook, on_object_access, object_accessed);
	INSTALL_HOOK(ExecutorCheckPerms_hook, on_permission_check, table_accessed);
	INSTALL_HOOK(emit_log_hook, on_log_message, before_logging);
}
