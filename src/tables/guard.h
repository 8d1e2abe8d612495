/*
 * guard.h
 *	  Refuses the commands that would harm the extension's tables.
 */
#ifndef FASTNOTIFY_GUARD_H
#define FASTNOTIFY_GUARD_H

#include "base/module.h"
#include "tables/shape.h"

extern const Module table_guard_module;
extern const Participant table_guard_participant;

extern void guard_refuse_change(StoredTable which);
extern void guard_check_emptying(StoredTable which);

#endif
