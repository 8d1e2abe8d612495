/*
 * intercept.h
 *	  Runs the statements NOTIFY, LISTEN, UNLISTEN and DISCARD ALL.
 */
#ifndef FASTNOTIFY_INTERCEPT_H
#define FASTNOTIFY_INTERCEPT_H

#include "base/module.h"

extern const Module intercept_module;

#endif
