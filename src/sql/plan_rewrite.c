/*
 * plan_rewrite.c
 *	  Makes finished plans call the stand-ins.
 *
 * Working on the plan, not on the query, covers what the planner inlines.  The
 * stand-ins have the signatures and properties of their built-ins, so only the
 * function's OID changes.  Index, merge and hash conditions are passed over,
 * since the planner puts no volatile function there, and so are the bounds of
 * FOR PORTION OF, where it refuses one.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "sql/plan_rewrite.h"
#include "sql/stand_ins.h"

/* Has a call of pg_notify() been left as it is, for lack of the extension? */
static bool left_builtin;

/* The key of pg_notify() among a plan's dependencies; zero until a plan has needed it. */
static uint32 builtin_hash;

static void
rewrite_call(Oid *funcid)
{
	*funcid = stand_in_for(*funcid);
	left_builtin |= *funcid == F_PG_NOTIFY;
}

static pg_attribute_hot bool
rewrite_node(Node *node, void *context)
{
	if (node == NULL || IsA(node, Var) || IsA(node, Const))
		return false;
	if (IsA(node, FuncExpr))
		rewrite_call(&((FuncExpr *) node)->funcid);
	else if (IsA(node, OpExpr))
		rewrite_call(&((OpExpr *) node)->opfuncid);
	return expression_tree_walker(node, rewrite_node, context);
}

void
rewrite_expression(Node *expression)
{
	rewrite_node(expression, NULL);
}

static inline void
rewrite(void *expression)
{
	if (expression != NULL)
		rewrite_expression(expression);
}

static void rewrite_plan(Plan *plan);

static void
rewrite_plans(List *plans)
{
	ListCell *cell;

	foreach(cell, plans)
		rewrite_plan(lfirst(cell));
}

static void
rewrite_modify_table(ModifyTable *plan)
{
	rewrite(plan->withCheckOptionLists);
	rewrite(plan->returningLists);
	rewrite(plan->onConflictSet);
	rewrite(plan->onConflictWhere);
	rewrite(plan->mergeActionLists);
	rewrite(merge_join_conditions(plan));
}

static pg_attribute_hot void
rewrite_plan(Plan *plan)
{
	ListCell *cell;

	if (plan == NULL)
		return;
	check_stack_depth();

	foreach(cell, plan->targetlist)
		if (!IsA(lfirst_node(TargetEntry, cell)->expr, Var))
			rewrite(lfirst_node(TargetEntry, cell)->expr);
	rewrite(plan->qual);
	rewrite_plan(plan->lefttree);
	rewrite_plan(plan->righttree);

	switch (nodeTag(plan))
	{
		case T_Result:
			rewrite(((Result *) plan)->resconstantqual);
			break;
		case T_ModifyTable:
			rewrite_modify_table((ModifyTable *) plan);
			break;
		case T_Append:
			rewrite_plans(((Append *) plan)->appendplans);
			break;
		case T_MergeAppend:
			rewrite_plans(((MergeAppend *) plan)->mergeplans);
			break;
		case T_SampleScan:
			rewrite(((SampleScan *) plan)->tablesample);
			break;
		case T_SubqueryScan:
			rewrite_plan(((SubqueryScan *) plan)->subplan);
			break;
		case T_FunctionScan:
			rewrite(((FunctionScan *) plan)->functions);
			break;
		case T_ValuesScan:
			rewrite(((ValuesScan *) plan)->values_lists);
			break;
		case T_TableFuncScan:
			rewrite(((TableFuncScan *) plan)->tablefunc);
			break;
		case T_ForeignScan:
			rewrite(((ForeignScan *) plan)->fdw_exprs);
			break;
		case T_CustomScan:
			rewrite(((CustomScan *) plan)->custom_exprs);
			rewrite_plans(((CustomScan *) plan)->custom_plans);
			break;
		case T_NestLoop:
		case T_MergeJoin:
		case T_HashJoin:
			rewrite(((Join *) plan)->joinqual);
			break;
		case T_WindowAgg:
			rewrite(((WindowAgg *) plan)->startOffset);
			rewrite(((WindowAgg *) plan)->endOffset);
			break;
		case T_Limit:
			rewrite(((Limit *) plan)->limitOffset);
			rewrite(((Limit *) plan)->limitCount);
			break;
		default:
			break;
	}
}

static void
rewrite_all_plans(PlannedStmt *statement)
{
	rewrite_plan(statement->planTree);
	rewrite_plans(statement->subplans);
}

/* Rewrites a new plan.  One that keeps pg_notify() is marked, as depending on that. */
static pg_attribute_hot void
rewrite_statement(PlannedStmt *statement)
{
	left_builtin = false;
	rewrite_all_plans(statement);
	if (left_builtin)
	{
		PlanInvalItem *item = makeNode(PlanInvalItem);

		builtin_hash = GetSysCacheHashValue1(PROCOID, ObjectIdGetDatum(F_PG_NOTIFY));
		execution_is_followed = true;
		item->cacheId = PROCOID;
		item->hashValue = builtin_hash;
		statement->invalItems = lappend(statement->invalItems, item);
	}
}

/*
 * Rewrites a marked plan that is about to run, if the extension has been created since.
 * The plan cache learns of that only at the next lock or transaction.  A cached plan can be
 * changed in place: whoever is running it has already looked up its functions.
 */
static void
rewrite_if_outdated(PlannedStmt *statement)
{
	ListCell *cell;

	foreach(cell, statement->invalItems)
	{
		const PlanInvalItem *item = lfirst(cell);

		if (item->cacheId == PROCOID && item->hashValue == builtin_hash &&
			stand_in_for(F_PG_NOTIFY) != F_PG_NOTIFY)
			rewrite_all_plans(statement);
	}
}

const Module plan_rewrite_module = {.after_planning = rewrite_statement,
									.before_execution = rewrite_if_outdated};
