/*
 * changes.h
 *	  Creates, changes and drops subscriptions that are not durable.
 *
 * The caller holds the lock on the subscription's name, and has checked its privileges.
 * Lists are of ChannelKeys.
 */
#ifndef FASTNOTIFY_SUBSCRIPTION_CHANGES_H
#define FASTNOTIFY_SUBSCRIPTION_CHANGES_H

#include "subscription/subscription.h"

extern void change_create(const char *name, SubscriptionRef *ref);
extern bool change_begin(const SubscriptionRef *ref);

/* These need one of the two above first. */
extern int change_add_channels(const SubscriptionRef *ref, const List *keys);
extern int change_remove_channels(const SubscriptionRef *ref, const List *keys);
extern void change_drop(const SubscriptionRef *ref);

extern const Participant subscription_changes_participant;

#endif
