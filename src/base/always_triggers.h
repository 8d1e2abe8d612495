/*
 * always_triggers.h
 *	  Keeps the extension's triggers firing for what a logical subscriber applies.
 */
#ifndef FASTNOTIFY_ALWAYS_TRIGGERS_H
#define FASTNOTIFY_ALWAYS_TRIGGERS_H

#include "base/module.h"

extern const Module always_triggers_module;

#endif
