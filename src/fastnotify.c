/*
 * fastnotify.c
 *	  Lists the modules, and wires them to the server.  docs/internals.md has a map of them.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "base/always_triggers.h"
#include "base/counters.h"
#include "base/dropped_objects.h"
#include "base/module.h"
#include "base/settings.h"
#include "base/test_step.h"
#include "base/worker_slots.h"
#include "consumer/ledger.h"
#include "courier/courier.h"
#include "durable/alarm.h"
#include "durable/continuity.h"
#include "durable/dumps.h"
#include "durable/routes.h"
#include "durable/holds.h"
#include "durable/startup.h"
#include "durable/state.h"
#include "group/group.h"
#include "group/membership.h"
#include "hooks/hooks.h"
#include "latch_wakeup.h"
#include "privilege/changes.h"
#include "privilege/mark.h"
#include "send/admission.h"
#include "session/connection.h"
#include "session/listener_info.h"
#include "shmem_dir.h"
#include "sql/bypass.h"
#include "sql/intercept.h"
#include "sql/plan_rewrite.h"
#include "sql/stand_ins.h"
#include "sql/unplanned.h"
#include "standby/replay_watch.h"
#include "standby/replicate.h"
#include "standby/replication_worker.h"
#include "standby/standby.h"
#include "store/doorbell.h"
#include "store/evict.h"
#include "store/inbox.h"
#include "store/inflight.h"
#include "store/queue_size.h"
#include "store/run.h"
#include "store/squeeze.h"
#include "store/stamp.h"
#include "store/stream.h"
#include "store/tidy.h"
#include "subscription/commands.h"
#include "subscription/endings.h"
#include "subscription/subscription.h"
#include "tables/guard.h"
#include "tables/old_dumps.h"
#include "watch/watch.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static const Module *const modules[] = {
	/* The consumers need these two to set up their shared memory. */
	&inbox_module,
	&ledger_module,

	/* The consumers.  Connections are first, so that a backend's inbox has the backend's number. */
	&connection_module,
	&subscriptions_module,
	&groups_module,

	/* These see a utility statement in this order.  A group member is busy before anything waits. */
	&membership_module,
	&old_dumps_module,
	&table_guard_module,
	&privilege_module,
	&rule_mark_module,
	&watch_module,
	&always_triggers_module,
	&dumps_module,
	&subscription_commands_module,
	&unplanned_module,

	/* This is the last of them, since it may keep a NOTIFY from all that follow. */
	&intercept_module,

	/* The order of the rest does not matter. */
	&admission_module,
	&alarm_module,
	&bypass_module,
	&continuity_module,
	&counters_module,
	&courier_module,
	&doorbell_module,
	&dropped_objects_module,
	&durable_startup_module,
	&durable_state_module,
	&endings_module,
	&evict_module,
	&holds_module,
	&inflight_module,
	&listener_info_module,
	&plan_rewrite_module,
	&queue_size_module,
	&registry_module,
	&replay_watch_module,
	&replicate_module,
	&replication_worker_module,
	&routes_module,
	&run_module,
	&squeeze_module,
	&stamp_module,
	&stand_ins_module,
	&standby_module,
	&stream_module,
	&test_step_module,
	&tidy_module,
	&wakeup_module,
	&worker_slots_module,
	NULL,
};

/* CREATE EXTENSION loads the library, so these serve the rest of a restore on any server. */
static const Module *const without_preloading[] = {&old_dumps_module, &rule_mark_module, NULL};

void
_PG_init(void)
{
	/* CREATE EXTENSION and a restore must work without preloading; calls will not. */
	if (!process_shared_preload_libraries_in_progress)
	{
		install_server_hooks(without_preloading);
		return;
	}

	settings_define(replication_worker_note_setting, couriers_note_setting);
	install_server_hooks(modules);
	install_redo_hooks(modules);
	install_transaction_callbacks();
	foreach_module(module, modules)
		if ((*module)->install != NULL)
			(*module)->install();
}
