/*
 * latch_wakeup.h
 *	  The listener's state machine.
 *
 * A sender makes its work available and then calls wakeup_send().  A listener
 * follows this pattern:
 *
 *	  for (;;)
 *	  {
 *		  ResetLatch(MyLatch);
 *		  while (wakeup_begin())
 *		  {
 *			  deliver all that is available;
 *			  wakeup_finish();
 *		  }
 *		  wait for the latch;
 *	  }
 *
 * Before it sleeps anywhere else with no transaction open, it calls
 * wakeup_by_signal(true) and then looks at wakeup_pending() once more.
 */
#ifndef FASTNOTIFY_LATCH_WAKEUP_H
#define FASTNOTIFY_LATCH_WAKEUP_H

#include "base/module.h"

extern const Module wakeup_module;

extern void wakeup_send(int backend);
extern const char *wakeup_state_name(int backend);

extern void wakeup_attach(void);
extern bool wakeup_pending(void);
extern bool wakeup_begin(void);
extern void wakeup_again(void);
extern void wakeup_finish(void);
extern void wakeup_by_signal(bool on);
extern bool wakeup_is_by_signal(void);

#endif
