/*
 * changes.h
 *	  What a transaction does to subscriptions: creating, dropping, acknowledging.
 */
#ifndef FASTNOTIFY_CHANGES_H
#define FASTNOTIFY_CHANGES_H

#include "base/module.h"
#include "subscription/subscription.h"

#define ERRCODE_FASTNOTIFY_GAP MAKE_SQLSTATE('F', 'N', '0', '0', '1')

/* What an id stands for: a subscription, and how many of its messages come before. */
typedef struct Cursor
{
	uint64 token;
	uint64 position;
} Cursor;

extern Cursor subscribe(const char *name, List *channels, bool resume);
extern bool unsubscribe(const char *name);
extern void subscription_for_reading(const char *name, uint64 token, SubscriptionRef *ref);
extern void acknowledge(const SubscriptionRef *ref, uint64 position, TimestampTz next_commit);
extern void report_gap(const char *name);

extern const Participant subscription_changes_participant;

#endif
