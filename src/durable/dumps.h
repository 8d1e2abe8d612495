/*
 * dumps.h
 *	  Keeps what pg_dump copies of durable subscriptions whole.
 */
#ifndef FASTNOTIFY_DUMPS_H
#define FASTNOTIFY_DUMPS_H

#include "nodes/parsenodes.h"

extern void dumps_notice_set(const VariableSetStmt *statement);
extern bool dumps_try_to_exclude(void);
extern void dumps_admit(void);

#endif
