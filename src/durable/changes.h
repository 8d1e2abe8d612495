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

extern void durable_create(const char *name, Definition *definition);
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
