/*
 * spill.h
 *	  Decides what to move to disk.
 */
#ifndef FASTNOTIFY_SPILL_H
#define FASTNOTIFY_SPILL_H

#include "store/append.h"

extern void spill_before_send(const StreamAppend *appends, int count, uint64 size);

#endif
