/*
 * spill.h
 *	  Decides what to move to disk, and which files to compact.
 */
#ifndef FASTNOTIFY_SPILL_H
#define FASTNOTIFY_SPILL_H

#include "store/append.h"

/* How long a process may spend on work that is not its own, in milliseconds. */
#define BRIEF_CHORES 10
#define LONG_CHORES 5000

extern void spill_before_send(const StreamAppend *appends, int count, uint64 size);
extern void spill_tidy_files(int milliseconds);
extern void spill_tidy_after(uint64 freed);
extern void spill_set_hurried(bool hurried);

#endif
