/*
 * unplanned.h
 *	  Makes expressions that the server evaluates without a plan call the stand-ins.
 */
#ifndef FASTNOTIFY_UNPLANNED_H
#define FASTNOTIFY_UNPLANNED_H

#include "base/module.h"

extern const Module unplanned_module;

#endif
