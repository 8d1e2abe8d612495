/*
 * replicate.h
 *	  The primary's side of replication: writes notifications and the list to WAL.
 */
#ifndef FASTNOTIFY_REPLICATE_H
#define FASTNOTIFY_REPLICATE_H

#include "base/message.h"

extern void replicate_shmem_request(void);
extern void replicate_shmem_init(void);

/*
 * For every transaction.  replicate_prepare() follows publish_prepare(), and gets
 * NULL if there is no mailing.
 */
extern void replicate_prepare(const Mailing *mailing);
extern void replicate_finish(void);

/* For the worker. */
extern bool replicate_is_on(void);
extern bool replicate_follow_setting(void);
extern const char *replicate_list(void);
extern void replicate_repeat_list(void);

#endif
