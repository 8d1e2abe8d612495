/*
 * fastnotify.c
 *	  Wires the modules to the server: settings, shared memory and hooks.
 */
#include "postgres.h"

#include "fmgr.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "utils/guc.h"

#include "base/channel_list.h"
#include "base/counters.h"
#include "fastnotify.h"
#include "group/group.h"
#include "latch_wakeup.h"
#include "send/admission.h"
#include "session/listener_info.h"
#include "shmem_dir.h"
#include "sql/intercept.h"
#include "standby/replay_watch.h"
#include "standby/replicate.h"
#include "standby/replication_worker.h"
#include "standby/standby.h"
#include "store/evict.h"
#include "store/inbox.h"
#include "store/inflight.h"
#include "subscription/subscription.h"
#include "transaction.h"

PG_MODULE_MAGIC;

#define MB 1024 /* in the settings' unit */
#define GB (1024 * MB)

/* A DSA segment, which holds the queue or the registry, is at most 1 TB or 128 MB. */
#define MAX_AREA_KB (SIZEOF_SIZE_T == 8 ? 256 * GB : 100 * MB)

typedef struct SharedModule
{
	void (*request)(void);
	void (*init)(void);
} SharedModule;

PGDLLEXPORT void _PG_init(void);

Settings fastnotify_settings;
StepHook *fastnotify_step_hook;

static const SharedModule shared_modules[] = {
	{admission_shmem_request, admission_shmem_init},
	{counters_shmem_request, counters_shmem_init},
	{evict_shmem_request, evict_shmem_init},
	{groups_shmem_request, groups_shmem_init},
	{inflight_shmem_request, inflight_shmem_init},
	{listener_info_shmem_request, listener_info_shmem_init},
	{parcel_shmem_request, parcel_shmem_init},
	{queue_shmem_request, queue_shmem_init},
	{registry_shmem_request, registry_shmem_init},
	{replay_watch_shmem_request, replay_watch_shmem_init},
	{replicate_shmem_request, replicate_shmem_init},
	{standby_shmem_request, standby_shmem_init},
	{subscriptions_shmem_request, subscriptions_shmem_init},
	{wakeup_shmem_request, wakeup_shmem_init},
	{worker_shmem_request, worker_shmem_init},
};

static const struct config_enum_entry queue_full_actions[] = {
	{"error", QUEUE_FULL_ERROR, false},
	{"disconnect", QUEUE_FULL_DISCONNECT, false},
	{NULL, 0, false},
};

static bool preloaded;
static shmem_request_hook_type next_shmem_request_hook;
static shmem_startup_hook_type next_shmem_startup_hook;

void
require_preload(void)
{
	if (unlikely(!preloaded))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("fastnotify must be loaded via \"shared_preload_libraries\""),
						errhint("Add fastnotify to that setting and restart the server.")));
}

static void
request_shmem(void)
{
	if (next_shmem_request_hook != NULL)
		next_shmem_request_hook();
	for (int i = 0; i < lengthof(shared_modules); i++)
		shared_modules[i].request();
}

static void
init_shmem(void)
{
	if (next_shmem_startup_hook != NULL)
		next_shmem_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	for (int i = 0; i < lengthof(shared_modules); i++)
		shared_modules[i].init();
	LWLockRelease(AddinShmemInitLock);
}

#define DEFINE_INT(name, description, initial, min, max, context, unit)                            \
	DefineCustomIntVariable("fastnotify." #name, description, NULL, &fastnotify_settings.name,     \
							initial, min, max, context, unit, NULL, NULL, NULL)

static void
define_settings(void)
{
	DefineCustomBoolVariable(
		"fastnotify.accelerate", "Lets NOTIFY and pg_notify() skip the server's own queue.", NULL,
		&fastnotify_settings.accelerate, false, PGC_USERSET, 0, NULL, NULL, NULL);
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
							   GUC_SUPERUSER_ONLY, channel_list_check_setting, worker_note_setting,
							   NULL);
	MarkGUCPrefixReserved("fastnotify");
}

void
_PG_init(void)
{
	/* CREATE EXTENSION and a restore must work without preloading; calls will not. */
	if (!process_shared_preload_libraries_in_progress)
		return;
	preloaded = true;

	define_settings();
	fastnotify_step_hook = (StepHook *) find_rendezvous_variable("fastnotify_step_hook");

	next_shmem_request_hook = shmem_request_hook;
	shmem_request_hook = request_shmem;
	next_shmem_startup_hook = shmem_startup_hook;
	shmem_startup_hook = init_shmem;

	evict_install_hook();
	intercept_install_hooks();
	replay_watch_install();
	transaction_install_callbacks();
	worker_register();
}
