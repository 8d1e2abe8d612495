/*
 * overdue.h
 *	  Waits for notifications that core would have delivered by now.
 */
#ifndef FASTNOTIFY_OVERDUE_H
#define FASTNOTIFY_OVERDUE_H

#include "store/stream.h"

/* These follow the exchange with the client. */
extern void overdue_start(void);
extern void overdue_note_command(void);
extern void overdue_note_commit(void);
extern void overdue_note_idle(void);

/* These return the stamp up to which the client is owed its notifications, or zero. */
extern uint64 overdue_own(void);
extern uint64 overdue_before_ending(Registration *registration);

/*
 * For a stamp from those, either of:
 *
 *	  overdue_await_own(stamp);			while ((sender = overdue_deliver(stamp)) != 0)
 *											overdue_await_sender(sender);
 *										overdue_finish(), also after an error;
 */
extern void overdue_await_own(uint64 stamp);
extern int32 overdue_deliver(uint64 stamp);
extern void overdue_await_sender(int32 sender);
extern void overdue_finish(void);

#endif
