/*
 * shmem_dir.h
 *	  The channel registry: which inboxes hear a channel.
 */
#ifndef FASTNOTIFY_SHMEM_DIR_H
#define FASTNOTIFY_SHMEM_DIR_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#include "base/message.h"
#include "base/module.h"

/* One inbox's listen on one channel or prefix. */
typedef struct Registration Registration;

/* Is called, with no lock held, with some of the inboxes that hear a channel. */
typedef void (*InboxVisitor)(const int *inboxes, int count, void *arg);

typedef struct RegistrationInfo
{
	int inbox;
	Oid role;
} RegistrationInfo;

/* A copy of a registry entry. */
typedef struct ChannelInfo
{
	ChannelKey key;
	uint64 sent;
	uint64 sent_bytes;
	TimestampTz last_send;
	int count;
	RegistrationInfo registrations[FLEXIBLE_ARRAY_MEMBER];
} ChannelInfo;

extern const Module registry_module;

extern Registration *registry_add(const ChannelKey *key, int inbox, Oid role, bool core_only);
extern void registry_remove(Registration *registration);
extern void registry_set_core_only(Registration *registration, bool core_only);
extern const ChannelKey *registry_key(const Registration *registration);

extern void *registry_alloc(Size size, Oid role);
extern void registry_free(void *object);

extern bool registry_lookup(const ChannelKey *key, bool via_core, InboxVisitor visit, void *arg);
extern void registry_count_sent(const ChannelKey *key, uint64 count, uint64 bytes, TimestampTz now);

extern List *registry_channels(void);
extern uint64 registry_bytes(void);
extern void registry_reset_stats(void);

#endif
