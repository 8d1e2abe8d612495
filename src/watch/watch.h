/*
 * watch.h
 *	  Triggers that announce changed rows.
 */
#ifndef FASTNOTIFY_WATCH_H
#define FASTNOTIFY_WATCH_H

#include "base/module.h"

extern const Module watch_module;

#endif
