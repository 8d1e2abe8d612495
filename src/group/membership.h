/*
 * membership.h
 *	  This backend's memberships of worker groups.
 */
#ifndef FASTNOTIFY_MEMBERSHIP_H
#define FASTNOTIFY_MEMBERSHIP_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "store/reading.h"

/* listens.c changes them at the end of a transaction. */
extern void groups_plan_join(const ChannelKey *key, const char *name, Oid role);
extern void groups_plan_leave(const ChannelKey *key);
extern bool groups_are_joining(void);
extern List *groups_join(List *interests);
extern void groups_finish(bool committed);
extern int groups_count(void);
extern List *groups_channels(void);

/* This backend as a member. */
extern void groups_set_idle(bool idle);
extern bool groups_are_busy(void);
extern bool groups_have_credit(void);
extern bool groups_claim(Batch *batch);

#endif
