/*
 * old_dumps.h
 *	  Lets dumps that know of other tables or schemas than today's be restored.
 */
#ifndef FASTNOTIFY_OLD_DUMPS_H
#define FASTNOTIFY_OLD_DUMPS_H

#include "base/module.h"

extern const Module old_dumps_module;

#endif
