/*
 * fastnotify.h
 *	  Settings, and the few things that all modules share.
 *
 * docs/internals.md follows one notification through the modules and gives the
 * order in which locks are taken.
 */
#ifndef FASTNOTIFY_H
#define FASTNOTIFY_H

#include "port/atomics.h"

#include "base/compat.h"

typedef enum QueueFullAction
{
	QUEUE_FULL_ERROR,
	QUEUE_FULL_DISCONNECT
} QueueFullAction;

/* Sizes are in kilobytes and times in seconds. */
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
} Settings;

extern Settings fastnotify_settings;

#define SETTING_BYTES(name) ((uint64) fastnotify_settings.name * 1024)

extern void require_preload(void);

/* Adds to an atomic that has one writer at a time, without a locked instruction. */
static inline void
single_writer_add(pg_atomic_uint64 *counter, uint64 amount)
{
	pg_atomic_write_u64(counter, pg_atomic_read_u64(counter) + amount);
}

/*
 * Lets a test library fail or pause at a named step, where no lock is held.
 * It finds the hook as the rendezvous variable "fastnotify_step_hook".
 */
typedef void (*StepHook)(const char *step);

extern StepHook *fastnotify_step_hook;

static inline void
test_step(const char *step)
{
	if (unlikely(*fastnotify_step_hook != NULL))
		(*fastnotify_step_hook)(step);
}

#endif
