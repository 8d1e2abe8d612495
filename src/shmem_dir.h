/*
 * shmem_dir.h
 *	  The channel registry: the stream of each channel and prefix that someone listens on.
 */
#ifndef FASTNOTIFY_SHMEM_DIR_H
#define FASTNOTIFY_SHMEM_DIR_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "base/module.h"
#include "store/stream.h"

/* A channel matches its own stream, and those of its prefixes from the empty one on. */
#define MAX_MATCHES (MAX_CHANNEL_LENGTH + 2)

typedef struct RegistrationInfo
{
	int inbox;
	Oid role;
	bool is_tentative;
} RegistrationInfo;

/* A copy of a registry entry, with its open registrations. */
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

/* A stream exists for as long as it is pinned.  Each registration has a pin. */
extern int registry_lookup(const ChannelKey *key, Stream *matches[MAX_MATCHES]);
extern void registry_pin(Stream *stream);
extern void registry_unpin(Stream *stream);
extern const ChannelKey *registry_key(const Stream *stream);

extern Registration *registry_add_listen(const ChannelKey *key, Oid role, bool is_reserved);
extern void registry_remove_listen(Registration *registration);
extern void *registry_alloc(Size size, Oid role);
extern void registry_free(void *object);

extern List *registry_channels(void);
extern uint64 registry_bytes(void);
extern void registry_reset_stats(void);

#endif
