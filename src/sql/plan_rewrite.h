/*
 * plan_rewrite.h
 *	  Makes finished plans call the stand-ins.
 */
#ifndef FASTNOTIFY_PLAN_REWRITE_H
#define FASTNOTIFY_PLAN_REWRITE_H

#include "nodes/plannodes.h"

extern void rewrite_statement(PlannedStmt *statement);

#endif
