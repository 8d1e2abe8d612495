/*
 * listen_rights.h
 *	  Keeps this backend from hearing what it may no longer listen to.
 */
#ifndef FASTNOTIFY_LISTEN_RIGHTS_H
#define FASTNOTIFY_LISTEN_RIGHTS_H

#include "base/message.h"
#include "courier/clearance.h"

extern void listens_check_rights(void);
extern void listens_doubt_rights(void);
extern uint64 listens_checked_epoch(void);
extern bool listens_need_filter(void);
extern bool listens_may_hear(Span channel);

/* For the events of watched tables. */
extern void listens_note_new(const ChannelKey *key, Oid role);
extern void listens_note_change(bool any_left);
extern bool listens_may_have_event(const Message *event);
extern void listens_note_gap(const Message *gap);
extern bool listens_hear_all_events(void);
extern const Clearance *listens_clearance(void);

#endif
