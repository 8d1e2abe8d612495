/*
 * settings.c
 *	  The library's settings.
 */
#include "postgres.h"

#include <limits.h>

#include "base/channel_list.h"
#include "base/enlist.h"
#include "base/settings.h"

#define MB 1024 /* in the settings' unit */
#define GB (1024 * MB)

/* A DSA segment, which holds the queue or the registry, is at most 1 TB or 128 MB. */
#define MAX_AREA_KB (SIZEOF_SIZE_T == 8 ? 256 * GB : 100 * MB)

Settings fastnotify_settings;

static const struct config_enum_entry queue_full_actions[] = {
	{"error", QUEUE_FULL_ERROR, false},
	{"disconnect", QUEUE_FULL_DISCONNECT, false},
	{NULL, 0, false},
};

static bool preloaded;

bool
library_is_preloaded(void)
{
	return preloaded;
}

/* Raises an error unless the library was loaded at the start of the server. */
void
require_preload_only(void)
{
	if (unlikely(!preloaded))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("fastnotify must be loaded via \"shared_preload_libraries\""),
						errhint("Add fastnotify to that setting and restart the server.")));
}

/* Likewise, and enlists all participants.  An SQL function begins with this; see enlist.h. */
void
require_preload(void)
{
	require_preload_only();
	enlist(CONCERN_ALL);
}

#define DEFINE_INT(name, description, initial, min, max, context, unit)                            \
	DefineCustomIntVariable("fastnotify." #name, description, NULL, &fastnotify_settings.name,     \
							initial, min, max, context, unit, NULL, NULL, NULL)

/* Defines the settings, while the library is being preloaded. */
void
settings_define(GucStringAssignHook on_replicate_channels, GucIntAssignHook on_couriers)
{
	preloaded = true;
	DefineCustomBoolVariable(
		"fastnotify.accelerate", "Lets NOTIFY and pg_notify() skip the server's own queue.", NULL,
		&fastnotify_settings.accelerate, true, PGC_USERSET, 0, NULL, NULL, NULL);
	DEFINE_INT(queue_memory, "Sets the shared memory for notifications on their way.", 64 * MB, MB,
			   MAX_AREA_KB, PGC_POSTMASTER, GUC_UNIT_KB);
	DEFINE_INT(max_registry_memory, "Sets the shared memory for listens.", 64 * MB, 64, MAX_AREA_KB,
			   PGC_POSTMASTER, GUC_UNIT_KB);
	DEFINE_INT(max_queue_size, "Sets the maximum size of all backlog, in memory and on disk.",
			   8 * GB, MB, INT_MAX, PGC_SIGHUP, GUC_UNIT_KB);
	DefineCustomEnumVariable("fastnotify.on_queue_full",
							 "Selects whether a full queue fails the sender or ends the listener.",
							 NULL, &fastnotify_settings.on_queue_full, QUEUE_FULL_ERROR,
							 queue_full_actions, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DEFINE_INT(max_subscriptions, "Sets the maximum number of subscriptions.", 4096, 1,
			   MAX_SUBSCRIPTIONS, PGC_POSTMASTER, 0);
	DEFINE_INT(max_subscriptions_per_role, "Sets the maximum number of one role's subscriptions.",
			   1000, 0, MAX_SUBSCRIPTIONS, PGC_SIGHUP, 0);
	DEFINE_INT(max_subscription_backlog, "Sets the backlog at which a subscription expires.", GB,
			   64, INT_MAX, PGC_SIGHUP, GUC_UNIT_KB);
	DEFINE_INT(subscription_idle_timeout,
			   "Sets the time after which an unused subscription expires.", 3600, 1, INT_MAX / 1000,
			   PGC_SIGHUP, GUC_UNIT_S);
	DEFINE_INT(max_worker_groups, "Sets the maximum number of worker groups.", 4096, 1, 1 << 20,
			   PGC_POSTMASTER, 0);
	DefineCustomStringVariable("fastnotify.replicate_channels",
							   "Lists the channels and prefixes that standbys can listen on.", NULL,
							   &fastnotify_settings.replicate_channels, "", PGC_SIGHUP,
							   GUC_SUPERUSER_ONLY, channel_list_check_setting,
							   on_replicate_channels, NULL);
	DefineCustomStringVariable(
		"fastnotify.group_channels",
		"Lists the channels and prefixes on which LISTEN joins a worker group.", NULL,
		&fastnotify_settings.group_channels, "", PGC_USERSET, 0, channel_list_check_short_setting,
		NULL, NULL);
	DefineCustomIntVariable(
		"fastnotify.couriers", "Sets the number of processes that write for idle listeners.", NULL,
		&fastnotify_settings.couriers, 1, 0, MAX_COURIERS, PGC_SIGHUP, 0, NULL, on_couriers, NULL);
	DEFINE_INT(heartbeat, "Sets the interval at which an idle listener is sent a notice.", 0, 0,
			   INT_MAX, PGC_USERSET, GUC_UNIT_MS);
	DEFINE_INT(max_durable_backlog,
			   "Sets the backlog at which a durable subscription stops senders.", 8 * GB, 64,
			   INT_MAX, PGC_SIGHUP, GUC_UNIT_KB);
	MarkGUCPrefixReserved("fastnotify");
}
