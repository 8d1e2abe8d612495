/*
 * test_step.c
 *	  Lets a test library fail or pause at a named step, where no lock is held.
 */
#include "postgres.h"

#include "fmgr.h"

#include "base/test_step.h"

StepHook *fastnotify_step_hook;

static void
install(void)
{
	fastnotify_step_hook = (StepHook *) find_rendezvous_variable("fastnotify_step_hook");
}

const Module test_step_module = {.install = install};
