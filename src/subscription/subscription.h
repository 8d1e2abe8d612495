/*
 * subscription.h
 *	  Named inboxes that belong to a role and to no connection.
 */
#ifndef FASTNOTIFY_SUBSCRIPTION_H
#define FASTNOTIFY_SUBSCRIPTION_H

#include "nodes/pg_list.h"
#include "storage/condition_variable.h"

#include "base/module.h"
#include "store/consumer.h"
#include "store/stream.h"

/* A copy of what identifies a subscription. */
typedef struct SubscriptionRef
{
	uint64 token;	/* never reused, and random across restarts; the low bits are the slot */
	InboxRef inbox; /* its generation is known once the subscription is committed */
	bool committed; /* if not, only its creator knows of it */
	Oid dbid;
	Oid owner;
	NameData name;
} SubscriptionRef;

/* In the registry's memory, sorted by name. */
typedef struct ChannelSet
{
	int count;
	Registration *registrations[FLEXIBLE_ARRAY_MEMBER];
} ChannelSet;

extern const Module subscriptions_module;

/* For senders and the views.  A subscription goes by the number of its inbox. */
extern const Consumer subscription_consumer;
extern void subscription_expire_if_abandoned(int inbox);
extern void subscriptions_expire_abandoned(void);
extern bool subscription_info(int inbox, SubscriptionRef *ref, List **channels,
							  TimestampTz *last_used);

/* For readers. */
extern bool subscription_by_token(uint64 token, SubscriptionRef *ref);
extern bool subscription_by_name(const char *name, const List *ignored, SubscriptionRef *ref);
extern void subscription_touch(int inbox);
extern ConditionVariable *subscription_signal(int inbox);

/* For changes.c.  A pinned subscription can end, but its slot is not reused. */
extern void subscription_create_pinned(const char *name, SubscriptionRef *ref);
extern bool subscription_pin(const SubscriptionRef *ref);
extern void subscription_unpin(int inbox);
extern InboxRef subscription_open(int inbox);
extern void subscription_commit(int inbox, ChannelSet *channels);
extern void subscription_end(int inbox);
extern void channel_set_free(ChannelSet *set);

#endif
