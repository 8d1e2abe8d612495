/*
 * utility_call.h
 *	  A utility statement on its way through the modules to the server.
 *
 * A module's run_utility callback follows this pattern:
 *
 *	  look at utility_statement(call), and do what must come first;
 *	  utility_pass_on(call);
 *	  do what must follow;
 *
 * It must decide beforehand whether anything follows.  A CALL or DO that ends its transaction
 * can free its own statement, so even the statement's tag may be gone afterwards.
 */
#ifndef FASTNOTIFY_UTILITY_CALL_H
#define FASTNOTIFY_UTILITY_CALL_H

#include "tcop/utility.h"

#include "base/module.h"

typedef struct UtilityCall
{
	/* A module may put another in its place.  It is NULL once it has been passed on. */
	PlannedStmt *statement;

	const char *query;
	bool read_only_tree;
	ProcessUtilityContext context;
	ParamListInfo params;
	QueryEnvironment *environment;
	DestReceiver *dest;
	QueryCompletion *completion;

	bool is_routine;
	const Module *const *modules;		/* those that have yet to see it, up to a NULL */
	ProcessUtility_hook_type next_hook; /* another library's, or NULL */
} UtilityCall;

static inline Node *
utility_statement(const UtilityCall *call)
{
	return call->statement->utilityStmt;
}

/* Has the statement run by the remaining modules, the other libraries and the server. */
static inline void
utility_pass_on(UtilityCall *call)
{
	PlannedStmt *statement = call->statement;

	if (*call->modules != NULL)
	{
		(*call->modules++)->run_utility(call);
		return;
	}
	call->statement = NULL;
	(call->next_hook != NULL ? call->next_hook : standard_ProcessUtility)(
		statement, call->query, call->read_only_tree, call->context, call->params,
		call->environment, call->dest, call->completion);

	/* The statement may have ended in another transaction than it began in. */
	if (!call->is_routine)
		enlist(CONCERN_ALL);
}

#endif
