/*
 * unprotected.h
 *	  Lets a new backend learn from an earlier one that its database has no rules.
 */
#ifndef FASTNOTIFY_UNPROTECTED_H
#define FASTNOTIFY_UNPROTECTED_H

#include "base/module.h"

extern const Module unprotected_module;

extern bool unprotected_is_known(void);
extern uint64 unprotected_begin_look(void);
extern void unprotected_end_look(uint64 look, bool has_no_rules);

#endif
