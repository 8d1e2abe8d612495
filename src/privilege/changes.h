/*
 * changes.h
 *	  Tells processes without a database connection that rights may have changed.
 *
 * Listener, before it lends its socket:		Courier:
 *	  epoch = rights_epoch();					  peek;
 *	  check its listens; see privilege.h		  if (!rights_epoch_holds(epoch))
 *	  publish epoch, and lend;						  hand back, and write nothing;
 */
#ifndef FASTNOTIFY_PRIVILEGE_CHANGES_H
#define FASTNOTIFY_PRIVILEGE_CHANGES_H

#include "base/module.h"

extern const Module privilege_module;
extern const Participant privilege_participant;

/* These only read shared memory, and cannot fail.  The last two are for privileges on tables. */
extern uint64 rights_epoch(void);
extern bool rights_epoch_holds(uint64 epoch);
extern uint64 tables_epoch(void);
extern bool tables_epoch_holds(uint64 epoch);

extern uint64 roles_version(void);
extern uint64 tables_version(void);

#endif
