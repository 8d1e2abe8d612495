/*
 * channel_set.h
 *	  The channels and prefixes of a subscription that is not durable.
 */
#ifndef FASTNOTIFY_CHANNEL_SET_H
#define FASTNOTIFY_CHANNEL_SET_H

#include "nodes/pg_list.h"
#include "storage/lwlock.h"

#include "store/registration.h"

/* The last three fields belong to the transaction that is changing the subscription. */
typedef struct SetMember
{
	struct SetMember *next;
	Registration *registration;
	bool is_new;
	bool is_removed;
	int changes; /* how many staged ones refer to it */
} SetMember;

/*
 * A hash table in the registry's memory.  Only the holder of the subscription's name lock
 * changes it, and takes "lock" to do so.  Others read it with that lock.
 */
typedef struct ChannelSet
{
	LWLock *lock;
	uint32 count;
	uint32 nbuckets; /* zero, or a power of two */
	SetMember **buckets;
} ChannelSet;

extern SetMember *channel_set_find(const ChannelSet *set, const ChannelKey *key);
extern SetMember *channel_set_add(ChannelSet *set, const ChannelKey *key, InboxRef inbox,
								  Oid owner);
extern void channel_set_confirm(ChannelSet *set, SetMember *member);
extern void channel_set_remove(ChannelSet *set, SetMember *member);
extern void channel_set_clear(ChannelSet *set);
extern List *channel_set_keys(const ChannelSet *set, bool as_changed);

#endif
