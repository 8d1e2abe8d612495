/*
 * fastnotify.c
 *	  Wires the modules to the server.  docs/internals.md has a map of them.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"

#include "base/counters.h"
#include "base/module.h"
#include "base/settings.h"
#include "base/test_step.h"
#include "courier/courier.h"
#include "durable/durable.h"
#include "group/group.h"
#include "latch_wakeup.h"
#include "privilege/changes.h"
#include "send/admission.h"
#include "session/connection.h"
#include "session/listener_info.h"
#include "shmem_dir.h"
#include "sql/bypass.h"
#include "sql/intercept.h"
#include "standby/replay_watch.h"
#include "standby/replicate.h"
#include "standby/replication_worker.h"
#include "standby/standby.h"
#include "store/consumer.h"
#include "store/evict.h"
#include "store/inbox.h"
#include "store/inflight.h"
#include "store/queue_size.h"
#include "store/registration.h"
#include "store/run.h"
#include "store/stream.h"
#include "store/tidy.h"
#include "subscription/subscription.h"
#include "transaction.h"
#include "watch/watch.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

/* Connections are the first consumers, so that a backend's inbox has the backend's number. */
static const Module *const modules[] = {
	&connection_module,	 &subscriptions_module, &groups_module,
	&test_step_module,	 &counters_module,		&wakeup_module,
	&inflight_module,	 &run_module,			&tidy_module,
	&queue_size_module,	 &stream_module,		&registration_module,
	&inbox_module,		 &registry_module,		&evict_module,
	&admission_module,	 &listener_info_module, &replay_watch_module,
	&replicate_module,	 &standby_module,		&replication_worker_module,
	&privilege_module,	 &durable_module,		&courier_module,
	&watch_module,		 &bypass_module,		&intercept_module,
	&transaction_module,
};

static shmem_request_hook_type next_shmem_request_hook;
static shmem_startup_hook_type next_shmem_startup_hook;

static void
request_shmem(void)
{
	if (next_shmem_request_hook != NULL)
		next_shmem_request_hook();
	for (int i = 0; i < lengthof(modules); i++)
		if (modules[i]->shmem_request != NULL)
			modules[i]->shmem_request();
}

static void
init_shmem(void)
{
	if (next_shmem_startup_hook != NULL)
		next_shmem_startup_hook();

	/* A process that did not request the memory itself has yet to number the inboxes. */
	(void) inbox_count();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	for (int i = 0; i < lengthof(modules); i++)
		if (modules[i]->shmem_init != NULL)
			modules[i]->shmem_init();
	LWLockRelease(AddinShmemInitLock);
}

void
_PG_init(void)
{
	/* CREATE EXTENSION and a restore must work without preloading; calls will not. */
	if (!process_shared_preload_libraries_in_progress)
		return;

	settings_define(replication_worker_note_setting, couriers_note_setting);
	next_shmem_request_hook = shmem_request_hook;
	shmem_request_hook = request_shmem;
	next_shmem_startup_hook = shmem_startup_hook;
	shmem_startup_hook = init_shmem;

	for (int i = 0; i < lengthof(modules); i++)
		if (modules[i]->install != NULL)
			modules[i]->install();
}
