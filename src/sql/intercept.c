/*
 * intercept.c
 *	  The hooks through which plain SQL reaches fastnotify.
 *
 * LISTEN, UNLISTEN and DISCARD ALL always run in core first, which checks them.  So
 * does NOTIFY unless it is accelerated.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/objectaccess.h"
#include "executor/executor.h"
#include "optimizer/planner.h"
#include "tcop/utility.h"
#include "utils/resowner.h"

#include "base/compat.h"
#include "base/dropped_objects.h"
#include "base/installed.h"
#include "base/message.h"
#include "group/membership.h"
#include "privilege/changes.h"
#include "send/outbox.h"
#include "session/listen_table.h"
#include "session/listens.h"
#include "sql/always_triggers.h"
#include "sql/arguments.h"
#include "sql/intercept.h"
#include "sql/plan_rewrite.h"
#include "sql/stand_ins.h"
#include "sql/unplanned.h"
#include "watch/watch.h"

/* The arguments of a utility hook. */
typedef struct UtilityCall
{
	PlannedStmt *statement;
	const char *query;
	bool read_only_tree;
	ProcessUtilityContext context;
	ParamListInfo params;
	QueryEnvironment *environment;
	DestReceiver *dest;
	QueryCompletion *completion;
} UtilityCall;

static ProcessUtility_hook_type next_utility_hook;
static planner_hook_type next_planner_hook;
static ExecutorStart_hook_type next_executor_start_hook;
static object_access_hook_type next_object_access_hook;
static needs_fmgr_hook_type next_needs_fmgr_hook;

static void
pass_on(const UtilityCall *call)
{
	(next_utility_hook != NULL ? next_utility_hook : standard_ProcessUtility)(
		call->statement, call->query, call->read_only_tree, call->context, call->params,
		call->environment, call->dest, call->completion);
}

/*
 * Shows a NOTIFY to the hooks further in, such as pg_stat_statements', and then
 * takes it back from core by rolling back a subtransaction.  If one of them has
 * written something, that must stay, and so must core's notification: returns false.
 */
static bool
pass_on_and_undo(const UtilityCall *call)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile bool undo = true;

	/*
	 * The server does not expect a rollback straight to a block that is being committed,
	 * which is when deferred triggers run.  So those get a subtransaction in between.
	 */
	bool nest =
		call->context != PROCESS_UTILITY_TOPLEVEL && IsTransactionBlock() && !IsSubTransaction();

	if (nest)
		BeginInternalSubTransaction(NULL);
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		pass_on(call);
		undo = !TransactionIdIsValid(GetCurrentTransactionIdIfAny());
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		if (nest)
			ReleaseCurrentSubTransaction();
		MemoryContextSwitchTo(context);
		CurrentResourceOwner = owner;
		ReThrowError(error);
	}
	PG_END_TRY();

	if (undo)
		RollbackAndReleaseCurrentSubTransaction();
	else
		ReleaseCurrentSubTransaction();
	if (nest)
		ReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return undo;
}

static void
run_notify(const UtilityCall *call, const NotifyStmt *notify)
{
	Span channel = cstring_span(notify->conditionname);
	Span payload = cstring_span(notify->payload != NULL ? notify->payload : "");
	bool skip_core = check_plain_send(channel, payload);

	/* Core refuses the statement in parallel mode. */
	if (!skip_core || IsInParallelMode())
		pass_on(call);
	else if (next_utility_hook != NULL)
		skip_core = pass_on_and_undo(call);
	outbox_add(channel, payload, skip_core ? 0 : SEND_VIA_CORE);
}

/*
 * Core refuses LISTEN during recovery.  It allows UNLISTEN, which has nothing to
 * end there, so the hooks further in get that, with LISTEN's text and query id.
 */
static void
pass_on_as_unlisten(const UtilityCall *call, const char *channel)
{
	UtilityCall substitute = *call;
	UnlistenStmt *unlisten = makeNode(UnlistenStmt);

	require_client("LISTEN");
	unlisten->conditionname = pstrdup(channel);
	substitute.statement = copyObject(call->statement);
	substitute.statement->utilityStmt = (Node *) unlisten;
	pass_on(&substitute);
}

/* Listens, or joins a group.  Core must not serve a member, who would then get every job. */
static void
run_listen(const UtilityCall *call, const char *channel)
{
	bool in_recovery = RecoveryInProgress();
	const char *group;
	ChannelKey key;

	channel_key_init(&key, MyDatabaseId, cstring_span(channel), false);
	group = listens_group_for(&key);
	if (in_recovery || group != NULL)
		pass_on_as_unlisten(call, channel);
	else
		pass_on(call);
	if (group != NULL)
		listens_stage_unlisten(&key, LISTEN_CORE | LISTEN_RECOVERY);
	listens_stage_listen(&key, in_recovery ? LISTEN_RECOVERY : LISTEN_CORE, group);
}

/* Ends the listens on a channel, or without one all listens. */
static void
run_unlisten(const UtilityCall *call, const char *channel)
{
	ChannelKey key;

	pass_on(call);
	if (channel != NULL)
		channel_key_init(&key, MyDatabaseId, cstring_span(channel), false);
	listens_stage_unlisten(channel != NULL ? &key : NULL, LISTEN_ANY);
}

static void
on_utility(PlannedStmt *statement, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
		   DestReceiver *dest, QueryCompletion *completion)
{
	UtilityCall call = {statement, query,		read_only_tree, context,
						params,	   environment, dest,			completion};
	Node *node = statement->utilityStmt;

	groups_set_idle(false);
	call.statement = rewrite_utility(statement);
	if (IsA(node, TransactionStmt) &&
		((TransactionStmt *) node)->kind == TRANS_STMT_COMMIT_PREPARED)
		rights_before_commit_prepared();

	if (IsA(node, NotifyStmt))
		run_notify(&call, (NotifyStmt *) node);
	else if (IsA(node, ListenStmt))
		run_listen(&call, ((ListenStmt *) node)->conditionname);
	else if (IsA(node, UnlistenStmt))
		run_unlisten(&call, ((UnlistenStmt *) node)->conditionname);
	else if (IsA(node, DiscardStmt) && ((DiscardStmt *) node)->target == DISCARD_ALL)
		run_unlisten(&call, NULL);
	else
	{
		const WatchedCommand *command = watch_before_utility(node);

		pass_on(&call);
		always_triggers_after_utility(node);
		watch_after_utility(command);
	}
}

static PlannedStmt *
on_planning(PLANNER_PARAMETERS)
{
	PlannedStmt *statement =
		(next_planner_hook != NULL ? next_planner_hook : standard_planner)(PLANNER_ARGUMENTS);

	rewrite_statement(statement);
	return statement;
}

/*
 * Keeps a function that calls pg_notify() from being inlined, since the result may never be part
 * of a plan.  Even the planner makes such expressions: it loads the constraints of domains.
 */
static bool
on_needs_fmgr_hook(Oid funcid)
{
	return (next_needs_fmgr_hook != NULL && next_needs_fmgr_hook(funcid)) ||
		   (extension_is_installed() && sql_function_may_notify(funcid));
}

static void
on_executor_start(QueryDesc *query, int flags)
{
	/* A group member that is woken by signal has no earlier way to see that it is busy. */
	groups_set_idle(false);
	rewrite_if_outdated(query->plannedstmt);
	(next_executor_start_hook != NULL ? next_executor_start_hook : standard_ExecutorStart)(query,
																						   flags);
}

static void
on_object_access(ObjectAccessType access, Oid classid, Oid objectid, int subid, void *arg)
{
	if (next_object_access_hook != NULL)
		next_object_access_hook(access, classid, objectid, subid, arg);
	if (access == OAT_FUNCTION_EXECUTE)
		stand_in_check_use(objectid);
	else if (access == OAT_DROP)
		dropped_objects_note(classid, objectid);
}

static void
intercept_install_hooks(void)
{
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = on_utility;
	next_planner_hook = planner_hook;
	planner_hook = on_planning;
	next_executor_start_hook = ExecutorStart_hook;
	ExecutorStart_hook = on_executor_start;
	next_object_access_hook = object_access_hook;
	object_access_hook = on_object_access;
	next_needs_fmgr_hook = needs_fmgr_hook;
	needs_fmgr_hook = on_needs_fmgr_hook;
}

const Module intercept_module = {.install = intercept_install_hooks};
