/*
 * subscription.h
 *	  Named inboxes that belong to a role and to no connection.
 */
#ifndef FASTNOTIFY_SUBSCRIPTION_H
#define FASTNOTIFY_SUBSCRIPTION_H

#include "consumer/ledger.h"
#include "store/consumer.h"
#include "subscription/channel_set.h"
#include "subscription/endings.h"

/* A copy of what identifies a subscription that is not durable. */
typedef struct SubscriptionRef
{
	uint64 token; /* never reused, and random across restarts; the low bits are the slot */
	InboxRef inbox;
	bool committed; /* if not, only its creator knows of it */
	Oid dbid;
	Oid owner;
	NameData name;
} SubscriptionRef;

/* A position is the number of the inbox's notifications that come before. */
typedef struct InboxLedger
{
	Ledger ledger;
	InboxRef inbox;
} InboxLedger;

extern const Module subscriptions_module;

/* For senders and the views.  A subscription goes by the number of its inbox. */
extern const Consumer subscription_consumer;
extern TimestampTz subscription_last_used(int inbox);
extern void subscription_end_by_inbox(InboxRef inbox, Ending ending);
extern bool subscription_info(int inbox, SubscriptionRef *ref, TimestampTz *last_used);

/* In expiry.c. */
extern void subscription_expire_if_abandoned(int inbox);
extern void subscriptions_expire_abandoned(void);
extern bool subscription_find(const char *name, SubscriptionRef *ref);

/* For readers. */
extern bool subscription_by_name(const char *name, SubscriptionRef *ref);
extern InboxLedger *subscription_retain_ledger(InboxRef inbox);
extern ChannelSet *subscription_channels(int inbox);
extern void subscription_touch(int inbox);

/* For changes.c.  A pinned subscription can end, but its slot is not reused. */
extern void subscription_create_pinned(const char *name, SubscriptionRef *ref);
extern void subscription_open(SubscriptionRef *ref);
extern bool subscription_pin(const SubscriptionRef *ref);
extern void subscription_unpin(int inbox);
extern void subscription_set_dropping(int inbox, bool is_dropping);
extern void subscription_commit(int inbox);
extern void subscription_end(int inbox, Ending ending);

#endif
