/*
 * dumps.h
 *	  Keeps truncations of the log from harming dumps, and commands that change its privileges.
 */
#ifndef FASTNOTIFY_DUMPS_H
#define FASTNOTIFY_DUMPS_H

#include "base/module.h"

extern const Module dumps_module;

extern bool dumps_try_to_exclude(void);
extern void dumps_admit(void);

#endif
