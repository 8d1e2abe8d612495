/*
 * intercept.c
 *	  Runs the statements NOTIFY, LISTEN, UNLISTEN and DISCARD ALL.
 *
 * LISTEN, UNLISTEN and DISCARD ALL always run in core first, which checks them.  So
 * does NOTIFY unless it is accelerated.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/backend_status.h"
#include "utils/resowner.h"

#include "base/compat.h"
#include "base/message.h"
#include "base/utility_call.h"
#include "send/outbox.h"
#include "session/listen_table.h"
#include "session/listens.h"
#include "sql/arguments.h"
#include "sql/intercept.h"
#include "sql/stand_ins.h"

/*
 * Rolls back our subtransaction.  The server would take that for the end of whatever command is
 * reporting its progress, such as a COPY whose trigger has run the NOTIFY.  It leaves the report
 * alone while activities are not tracked.
 */
static void
roll_back_quietly(bool tracks_activities)
{
	pgstat_track_activities = false;
	PG_TRY();
	{
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_FINALLY();
	{
		pgstat_track_activities = tracks_activities;
	}
	PG_END_TRY();
}

/*
 * Shows a NOTIFY to other libraries' hooks, such as pg_stat_statements', and then
 * takes it back from core by rolling back a subtransaction.  If one of them has
 * written something, that must stay, and so must core's notification: returns false.
 */
static bool
pass_on_and_undo(UtilityCall *call)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	bool tracks_activities = pgstat_track_activities;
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
		utility_pass_on(call);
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
		roll_back_quietly(tracks_activities);
	else
		ReleaseCurrentSubTransaction();
	if (nest)
		ReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return undo;
}

static void
run_notify(UtilityCall *call, const NotifyStmt *notify)
{
	Span channel = cstring_span(notify->conditionname);
	Span payload = cstring_span(notify->payload != NULL ? notify->payload : "");
	bool skip_core = check_plain_send(channel, payload);

	/* Core refuses the statement in parallel mode. */
	if (!skip_core || IsInParallelMode())
		utility_pass_on(call);
	else if (call->next_hook != NULL)
		skip_core = pass_on_and_undo(call);
	outbox_add(channel, payload, skip_core ? 0 : SEND_COPY);
}

/*
 * Core refuses LISTEN during recovery.  It allows UNLISTEN, which has nothing to
 * end there, so the hooks further in get that, with LISTEN's text and query id.
 */
static void
pass_on_as_unlisten(UtilityCall *call, const char *channel)
{
	UnlistenStmt *unlisten = makeNode(UnlistenStmt);

	require_client("LISTEN");
	unlisten->conditionname = pstrdup(channel);
	call->statement = copyObject(call->statement);
	call->statement->utilityStmt = (Node *) unlisten;
	utility_pass_on(call);
}

/* Listens, or joins a group.  Core must not serve a member, who would then get every job. */
static void
run_listen(UtilityCall *call, const char *channel)
{
	bool in_recovery = RecoveryInProgress();
	const char *group;
	ChannelKey key;

	channel_key_init(&key, MyDatabaseId, cstring_span(channel), false);
	group = listens_group_for(&key);
	if (in_recovery || group != NULL)
		pass_on_as_unlisten(call, channel);
	else
		utility_pass_on(call);
	if (group != NULL)
		listens_stage_unlisten(&key, LISTEN_CORE | LISTEN_RECOVERY);
	listens_stage_listen(&key, in_recovery ? LISTEN_RECOVERY : LISTEN_CORE, group);
}

/* Ends the listens on a channel, or without one all listens. */
static void
run_unlisten(UtilityCall *call, const char *channel)
{
	ChannelKey key;

	utility_pass_on(call);
	if (channel != NULL)
		channel_key_init(&key, MyDatabaseId, cstring_span(channel), false);
	listens_stage_unlisten(channel != NULL ? &key : NULL, LISTEN_ANY);
}

static void
run_utility(UtilityCall *call)
{
	Node *node = utility_statement(call);

	if (IsA(node, NotifyStmt))
		run_notify(call, (NotifyStmt *) node);
	else if (IsA(node, ListenStmt))
		run_listen(call, ((ListenStmt *) node)->conditionname);
	else if (IsA(node, UnlistenStmt))
		run_unlisten(call, ((UnlistenStmt *) node)->conditionname);
	else if (IsA(node, DiscardStmt) && ((DiscardStmt *) node)->target == DISCARD_ALL)
		run_unlisten(call, NULL);
	else
		utility_pass_on(call);
}

const Module intercept_module = {.run_utility = run_utility, .runs_routine_statements = true};
