/*
 * group.h
 *	  Inboxes that several backends share, each notification going to one of them.
 */
#ifndef FASTNOTIFY_GROUP_H
#define FASTNOTIFY_GROUP_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "base/module.h"
#include "store/consumer.h"
#include "store/reading.h"

/* A copy of a group's state. */
typedef struct GroupInfo
{
	NameData name;
	char *channel;
	List *pids;
	int idle;
} GroupInfo;

extern const Module groups_module;

/* For any backend.  A group goes by the number of its inbox. */
extern const Consumer group_consumer;
extern bool group_info(int inbox, uint64 generation, GroupInfo *info);

/* For a member itself. */
typedef struct GroupMember GroupMember;

extern GroupMember *member_create(bool is_reserved);
extern void member_join(GroupMember *member, const ChannelKey *key, const char *name, Oid role);
extern void member_destroy(GroupMember *member, bool was_committed);

extern void member_set_idle(GroupMember *member, bool idle);
extern bool member_has_credit(GroupMember *member);
extern void member_claim(GroupMember *member, Batch *batch);

#endif
