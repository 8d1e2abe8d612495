/*
 * bypass.h
 *	  Counts, for each database, what is sent past the fast path.
 */
#ifndef FASTNOTIFY_BYPASS_H
#define FASTNOTIFY_BYPASS_H

#include "base/module.h"

/* In the order of the view's columns. */
typedef enum Bypass
{
	BYPASS_WITHOUT_EXTENSION,
	BYPASS_NOT_ACCELERATED,
	BYPASS_OUTSIDE_PLAN
} Bypass;

#define NUM_BYPASSES (BYPASS_OUTSIDE_PLAN + 1)

extern const Module bypass_module;
extern const Participant bypass_participant;

extern void bypass_count(Bypass reason);
extern void bypass_note_builtin(void);
extern bool bypass_has_builtin(void);
extern void bypass_reset(void);

#endif
