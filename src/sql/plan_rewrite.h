/*
 * plan_rewrite.h
 *	  Makes finished plans call the stand-ins.
 */
#ifndef FASTNOTIFY_PLAN_REWRITE_H
#define FASTNOTIFY_PLAN_REWRITE_H

#include "nodes/plannodes.h"

extern void rewrite_expression(Node *expression);
extern void rewrite_statement(PlannedStmt *statement);
extern void rewrite_if_outdated(PlannedStmt *statement);

#endif
