/*
 * registration.h
 *	  Starts and ends the listens of an inbox.
 */
#ifndef FASTNOTIFY_REGISTRATION_H
#define FASTNOTIFY_REGISTRATION_H

#include "base/message.h"
#include "store/consumer.h"
#include "store/inbox.h"
#include "store/stream.h"

/*
 * A registration belongs to whoever added it, until registration_end(), even if its inbox is closed
 * meanwhile.  It starts as tentative: it collects what is sent, but readers stop at its first message
 * until it is confirmed or ended.  All but registration_add() cannot fail.
 * A process that frees backlog outside a transaction then calls tidy_after_freeing().
 */
extern Registration *registration_add(InboxRef ref, const ChannelKey *key, Oid role,
									  bool takes_copies);
extern bool registration_secure(Registration *registration);
extern void registration_confirm(Registration *registration);
extern void registration_set_takes_copies(Registration *registration, bool takes_copies);
extern bool registration_is_empty(Registration *registration);
extern uint64 registration_last_committed(Registration *registration);
extern bool registration_end(Registration *registration, bool keep_backlog);
extern const ChannelKey *registration_key(const Registration *registration);

extern bool inbox_discard_tentative(int number);
extern bool inbox_close(InboxRef ref);

/* For reading.c. */
extern void registrations_consume_marked(Inbox *inbox);

#endif
