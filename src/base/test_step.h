/*
 * test_step.h
 *	  Lets a test library fail or pause at a named step, where no lock is held.
 */
#ifndef FASTNOTIFY_TEST_STEP_H
#define FASTNOTIFY_TEST_STEP_H

#include "base/module.h"

extern const Module test_step_module;

/* The test library finds the hook as the rendezvous variable "fastnotify_step_hook". */
typedef void (*StepHook)(const char *step);

extern StepHook *fastnotify_step_hook;

static inline void
test_step(const char *step)
{
	if (unlikely(*fastnotify_step_hook != NULL))
		(*fastnotify_step_hook)(step);
}

#endif
