/*
 * beside_core.h
 *	  Delivers once, and in order, what comes both through core and through the inbox.
 */
#ifndef FASTNOTIFY_BESIDE_CORE_H
#define FASTNOTIFY_BESIDE_CORE_H

#include "base/message.h"
#include "session/listen_table.h"

/* For listens.c. */
extern bool beside_core_needs_copies(const Listen *listen, int kind);
extern void beside_core_settle(Listen *listen, int kinds);
extern void beside_core_reset(void);

/* For delivery. */
extern bool beside_core_inbox_is_older(void);
extern void beside_core_after_round(void);

/*
 * These return true if the client has had the notification already.  "body" is that
 * of the NotificationResponse that is about to be sent, and "stamp" its sender's.
 */
extern bool twin_from_core(Span body);
extern bool twin_from_inbox(const Message *message, Span body, uint64 stamp);

/* To be called after core has read its queue. */
extern void twins_forget_unneeded(void);
extern bool twins_are_remembered(void);

#endif
