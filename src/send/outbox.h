/*
 * outbox.h
 *	  The notifications that the current transaction has sent so far.
 */
#ifndef FASTNOTIFY_OUTBOX_H
#define FASTNOTIFY_OUTBOX_H

#include "base/message.h"
#include "base/module.h"

#define SEND_COPY 0x1		 /* core has it too, and serves the LISTEN clients */
#define SEND_KEEP_REPEAT 0x2 /* even if an equal one was sent before */

extern void outbox_add(Span channel, Span payload, int flags);
extern void outbox_add_event(MessageKind kind, Span channel, Span payload, Span audience,
							 int flags);
extern bool outbox_has_fast(Span channel, Span payload);
extern bool outbox_get(Mailing *mailing);

extern const Participant outbox_participant;

#endif
