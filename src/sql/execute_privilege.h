/*
 * execute_privilege.h
 *	  Lets the EXECUTE privilege of one of our functions guard another.
 */
#ifndef FASTNOTIFY_EXECUTE_PRIVILEGE_H
#define FASTNOTIFY_EXECUTE_PRIVILEGE_H

#include "fmgr.h"

extern bool may_execute(FunctionCallInfo fcinfo, const char *name, const Oid *types, int ntypes);
extern void require_execute(FunctionCallInfo fcinfo, const char *name, const Oid *types,
							int ntypes);

#endif
