/*
 * squeeze.h
 *	  Makes room in the index, by merging short runs.
 */
#ifndef FASTNOTIFY_SQUEEZE_H
#define FASTNOTIFY_SQUEEZE_H

#include "base/module.h"

extern const Module squeeze_module;

extern void squeeze_and_reserve(uint64 count);
extern void squeeze_end(void);

#endif
