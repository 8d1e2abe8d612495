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
 *
 * It may put wakeup_lend() and wakeup_recall() around its wait for the latch.  In
 * between, senders wake a courier instead, which follows this pattern:
 *
 *	  for (;;)
 *	  {
 *		  ResetLatch(MyLatch);
 *		  for each backend of doorbell_visit_marked()
 *			  if (wakeup_claim(backend))
 *			  {
 *				  deliver for it;
 *				  wakeup_release(backend, how);
 *			  }
 *		  wait for the latch;
 *	  }
 */
#ifndef FASTNOTIFY_LATCH_WAKEUP_H
#define FASTNOTIFY_LATCH_WAKEUP_H

#include "base/module.h"

/* Who sees to the next round of a listener that a courier has claimed. */
typedef enum Release
{
	RELEASE_DONE,		/* the next sender */
	RELEASE_UNFINISHED, /* the courier, when it has been to the others */
	RELEASE_PAUSED,		/* the courier, which will ring for it itself */
	RELEASE_TO_LISTENER /* the listener; this ends the loan */
} Release;

#define NO_OFFICE (-1)

extern const Module wakeup_module;

/* For any process. */
extern void wakeup_send(int backend);
extern void wakeup_defer(void);
extern void wakeup_flush(void);
extern void wakeup_all(void);
extern void wakeup_nudge(int backend);
extern const char *wakeup_state_name(int backend);
extern int wakeup_lent_to(int backend);

/* For the listener. */
extern void wakeup_attach(void);
extern void wakeup_detach(void);
extern bool wakeup_pending(void);
extern bool wakeup_begin(void);
extern void wakeup_again(void);
extern void wakeup_finish(void);
extern void wakeup_by_signal(bool on);
extern bool wakeup_is_by_signal(void);
extern void wakeup_self_by_signal(void);
extern bool wakeup_lend(int office, bool with_socket);
extern bool wakeup_recall(void);

/* For a courier. */
extern void wakeup_attach_courier(int office);
extern bool wakeup_relay(int backend);
extern bool wakeup_claim(int backend);
extern void wakeup_release(int backend, Release how);
extern void wakeup_revoke(int backend);

#endif
