/*
 * listen_rights.h
 *	  Keeps this backend from hearing what it may no longer listen to.
 */
#ifndef FASTNOTIFY_LISTEN_RIGHTS_H
#define FASTNOTIFY_LISTEN_RIGHTS_H

#include "base/message.h"

extern void listens_check_rights(void);
extern void listens_doubt_rights(void);
extern uint64 listens_checked_epoch(void);
extern bool listens_need_filter(void);
extern bool listens_may_hear(Span channel);

#endif
