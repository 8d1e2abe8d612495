/*
 * changes.h
 *	  Creates, changes and drops durable subscriptions.
 *
 * The caller holds the lock on the subscription's name, and has checked its privileges.
 * Lists are of ChannelKeys.
 */
#ifndef FASTNOTIFY_DURABLE_CHANGES_H
#define FASTNOTIFY_DURABLE_CHANGES_H

#include "durable/state.h"

/* Where a seek goes, and what that does to the backlog in the log. */
typedef struct Seek
{
	uint64 position;
	Amount revived;
	Amount skipped;
	TimestampTz oldest; /* of those that are revived */
	bool leaves_backlog;
} Seek;

extern void durable_create(const char *name, Definition *definition);
extern Options durable_options(const DurableSubscription *subscription);
extern void durable_configure(const Definition *definition, Options options);
extern void durable_keep_takers_out(const Definition *definition, bool and_fetchers);
extern void durable_seek(const Definition *definition, Seek seek);
extern const Seek *durable_staged_seek(const DurableSubscription *subscription);
extern void durable_redefine(Definition *definition, uint64 token, Oid owner);
extern void durable_drop(const Definition *definition);
extern int durable_add_channels(const Definition *definition, const List *keys);
extern int durable_remove_channels(const Definition *definition, const List *keys);
extern List *durable_channel_keys(const Definition *definition);

/* For the end of a transaction. */
extern bool durable_changes_exist(void);
extern void durable_changes_record(void);
extern void durable_changes_settle(SubTransactionId subid, bool committed);

#endif
