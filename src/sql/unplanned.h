/*
 * unplanned.h
 *	  Makes expressions that the server evaluates without a plan call the stand-ins.
 */
#ifndef FASTNOTIFY_UNPLANNED_H
#define FASTNOTIFY_UNPLANNED_H

#include "nodes/plannodes.h"

extern PlannedStmt *rewrite_utility(PlannedStmt *statement);
extern bool sql_function_may_notify(Oid funcid);

#endif
