/*
 * twins.h
 *	  Keeps a connection that listens both ways from getting a notification twice.
 */
#ifndef FASTNOTIFY_TWINS_H
#define FASTNOTIFY_TWINS_H

#include "base/message.h"

/*
 * These return true if the client has had the notification already.  "body" is that
 * of the NotificationResponse that is about to be sent, and "stamp" its sender's.
 */
extern bool twin_from_core(Span body);
extern bool twin_from_inbox(const Message *message, Span body, uint64 stamp);

/* To be called after a delivery, and after core has read its queue. */
extern void twins_forget_unneeded(void);
extern bool twins_are_remembered(void);

#endif
