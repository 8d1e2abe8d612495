/*
 * echo.h
 *	  Keeps a connection that listens both ways from getting a notification twice.
 */
#ifndef FASTNOTIFY_ECHO_H
#define FASTNOTIFY_ECHO_H

#include "message.h"

/* "body" is that of the NotificationResponse that is about to be sent. */
extern bool echo_from_core(Span body);
extern bool echo_from_inbox(const Message *message, Span body);
extern void echo_settle(void);

#endif
