/*
 * settings.h
 *	  The library's settings.
 */
#ifndef FASTNOTIFY_SETTINGS_H
#define FASTNOTIFY_SETTINGS_H

#include "utils/guc.h"

#include "base/compat.h"

typedef enum QueueFullAction
{
	QUEUE_FULL_ERROR,
	QUEUE_FULL_DISCONNECT
} QueueFullAction;

/* Sizes are in kilobytes, and times in seconds unless noted. */
typedef struct Settings
{
	bool accelerate;
	int queue_memory;
	int max_registry_memory;
	int max_queue_size;
	int on_queue_full;
	int max_subscriptions;
	int max_subscriptions_per_role;
	int max_subscription_backlog;
	int subscription_idle_timeout;
	int max_worker_groups;
	char *replicate_channels;
	char *group_channels;
	int couriers;
	int heartbeat; /* in milliseconds */
	int max_durable_backlog;
} Settings;

extern Settings fastnotify_settings;

#define SETTING_BYTES(name) ((uint64) fastnotify_settings.name * 1024)

#define MAX_COURIERS 32

/* Bounds fastnotify.max_subscriptions: an id has this many bits for the slot. */
#define SUBSCRIPTION_SLOT_BITS 20
#define MAX_SUBSCRIPTIONS (1 << SUBSCRIPTION_SLOT_BITS)

/*
 * What a listen counts for in fastnotify.max_registry_memory, and its channel besides.  By default,
 * one role thus gets 196,608 listens on channels of their own, and 251,658 if two share each.
 */
#define LISTEN_SIZE 144
#define CHANNEL_SIZE 112

/* A channel whose name is longer than MAX_SHORT_NAME counts for so much more. */
#define LONG_NAME_SIZE 112

/* Each connection gets so many listens beyond that limit, and each worker group its one. */
#define RESERVED_LISTENS 16

static inline uint64
max_reserved_listens(void)
{
	return (uint64) MaxBackends * RESERVED_LISTENS + fastnotify_settings.max_worker_groups;
}

/* Returns how many listens there can be if each has a channel of its own. */
static inline uint64
max_channels(void)
{
	return SETTING_BYTES(max_registry_memory) / (LISTEN_SIZE + CHANNEL_SIZE) +
		   max_reserved_listens();
}

extern void settings_define(GucStringAssignHook on_replicate_channels,
							GucIntAssignHook on_couriers);
extern bool library_is_preloaded(void);
extern void require_preload_only(void);
extern void require_preload(void);

#endif
