/*
 * intercept.h
 *	  The hooks through which plain SQL reaches fastnotify.
 */
#ifndef FASTNOTIFY_INTERCEPT_H
#define FASTNOTIFY_INTERCEPT_H

#include "base/module.h"

extern const Module intercept_module;

#endif
