/*
 * membership.h
 *	  This backend's memberships of worker groups.
 */
#ifndef FASTNOTIFY_MEMBERSHIP_H
#define FASTNOTIFY_MEMBERSHIP_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "base/module.h"
#include "store/reading.h"

/* The ways of joining a group, which can be combined. */
#define JOIN_BY_FUNCTION 0x1
#define JOIN_BY_LISTEN 0x2

extern const Module membership_module;

/* listens.c joins at a statement, plans before the commit, and finishes after it. */
extern void groups_join(const ChannelKey *key, const char *name, Oid role, bool *is_new);
extern void groups_undo_join(const ChannelKey *key, const char *name);
extern void groups_plan_join(const ChannelKey *key, const char *name, int way);
extern void groups_plan_leave(const ChannelKey *key, int ways);
extern void groups_finish(bool committed);

extern int groups_count(void);
extern List *groups_channels(int way);
extern void groups_visit(void (*visit)(Oid role, Span channel));

/* This backend as a member. */
extern void groups_set_idle(bool idle);
extern bool groups_are_busy(void);
extern bool groups_have_credit(void);
extern bool groups_claim(Batch *batch, Oid *role);

#endif
