/*
 * stats.c
 *	  The functions behind the statistics views.
 *
 * Each copies what it needs under one short lock at a time.  A row is therefore
 * consistent in itself, but two rows can be from different moments.
 *
 * No timer ends abandoned subscriptions, so a view that shows or counts them does
 * that first.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "commands/dbcommands.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "base/channel_list.h"
#include "base/compat.h"
#include "base/counters.h"
#include "base/settings.h"
#include "group/group.h"
#include "latch_wakeup.h"
#include "session/connection.h"
#include "session/listener_info.h"
#include "shmem_dir.h"
#include "sql/bypass.h"
#include "sql/execute_privilege.h"
#include "sql/view_rows.h"
#include "standby/replay_watch.h"
#include "standby/standby.h"
#include "store/consumer.h"
#include "store/inbox.h"
#include "store/queue_size.h"
#include "store/run.h"
#include "store/tidy.h"
#include "subscription/subscription.h"

SQL_FUNCTION(fastnotify_stat_server);
SQL_FUNCTION(fastnotify_stat_server_extra);
SQL_FUNCTION(fastnotify_stat_latency);
SQL_FUNCTION(fastnotify_stat_listeners);
SQL_FUNCTION(fastnotify_stat_groups);
SQL_FUNCTION(fastnotify_stat_channels);
SQL_FUNCTION(fastnotify_stat_standby);
SQL_FUNCTION(fastnotify_stats_reset);

Datum
fastnotify_stat_server(PG_FUNCTION_ARGS)
{
	View view;
	uint64 counts[NUM_COUNTERS];
	TimestampTz reset_time;

	view_begin(&view, fcinfo);
	subscriptions_expire_abandoned();
	tidy_after_freeing();
	reset_time = counters_read(counts);
	for (int i = 0; i < COUNTER_DELIVERED_BY_COURIER; i++)
		column(&view, Int64GetDatum(counts[i]));
	column(&view, Int64GetDatum(queue_memory_size()));
	column(&view, Int64GetDatum(SETTING_BYTES(queue_memory)));
	column(&view, Int64GetDatum(queue_disk_size()));
	column(&view, Int64GetDatum(SETTING_BYTES(max_queue_size)));
	column(&view, Float8GetDatum(queue_usage()));
	column(&view, pg_notification_queue_usage(fcinfo));
	column(&view, Int64GetDatum(registry_bytes()));
	column(&view, Int64GetDatum(SETTING_BYTES(max_registry_memory)));
	column_time(&view, reset_time);
	view_end_row(&view);
	return view_end(&view);
}

/* The rest of pg_stat_fastnotify's columns.  An update cannot add any to a function in use. */
Datum
fastnotify_stat_server_extra(PG_FUNCTION_ARGS)
{
	View view;
	uint64 counts[NUM_COUNTERS];
	UnheardChannel unheard;

	require_execute(fcinfo, "fastnotify_stat_server", NULL, 0);
	view_begin(&view, fcinfo);
	counters_read(counts);
	for (int i = COUNTER_DELIVERED_BY_COURIER; i < COUNTER_LATENCY; i++)
		column(&view, Int64GetDatum(counts[i]));
	unheard = counters_last_unheard();
	if (view.sees_all && unheard.time != 0)
	{
		column_text(&view, get_database_name(unheard.dbid));
		column_text(&view, readable_name(unheard.name));
	}
	view_end_row(&view);
	return view_end(&view);
}

Datum
fastnotify_stat_latency(PG_FUNCTION_ARGS)
{
	View view;
	uint64 counts[NUM_COUNTERS];

	view_begin(&view, fcinfo);
	counters_read(counts);
	for (int bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
	{
		column_interval(&view, bucket < LATENCY_BUCKETS - 1, INT64CONST(1) << bucket);
		column(&view, Int64GetDatum(counts[COUNTER_LATENCY + bucket]));
		view_end_row(&view);
	}
	return view_end(&view);
}

/* Adds the database and the role, and returns whether the caller may see more. */
static bool
columns_owner(View *view, const InboxStatus *status)
{
	columns_database(view, status->dbid);
	columns_role(view, status->role);
	return view_may_see(view, status->role);
}

static void
columns_backlog(View *view, const InboxStatus *status)
{
	column(view, Int64GetDatum(status->pending));
	column(view, Int64GetDatum(status->pending_bytes));
	column_interval(view, status->pending > 0, Max(GetCurrentTimestamp() - status->oldest, 0));
}

static void
columns_progress(View *view, const InboxStatus *status)
{
	column_if(view, status->blocked_by != 0, Int32GetDatum(status->blocked_by));
	column(view, Int64GetDatum(status->delivered));
	column_time(view, status->last_delivery);
}

static const char *
stall_reason(const InboxStatus *status, const ListenerInfo *info)
{
	const volatile PGPROC *proc = status->proc;

	if (proc->wait_event_info == WAIT_EVENT_CLIENT_WRITE)
		return "client not reading";
	if (info->in_block || LocalTransactionIdIsValid(proc_local_xid(proc)))
		return "in a transaction";
	return status->blocked_by != 0 ? "behind a commit in doubt" : NULL;
}

Datum
fastnotify_stat_listeners(PG_FUNCTION_ARGS)
{
	View view;

	view_begin(&view, fcinfo);
	for (int backend = 0; backend < MaxBackends; backend++)
	{
		InboxStatus status = inbox_details(backend);
		ListenerInfo info = listener_info(backend);

		if (!status.open || info.channels == 0)
			continue;
		column(&view, Int32GetDatum(status.pid));
		if (columns_owner(&view, &status))
		{
			column_text(&view, wakeup_state_name(backend));
			column(&view, Int64GetDatum(info.channels));
			column(&view, BoolGetDatum(info.also_core));
			columns_backlog(&view, &status);
			column_text(&view, stall_reason(&status, &info));
			columns_progress(&view, &status);
		}
		view_end_row(&view);
	}
	return view_end(&view);
}

Datum
fastnotify_stat_groups(PG_FUNCTION_ARGS)
{
	View view;

	view_begin(&view, fcinfo);
	for (int slot = 0; slot < fastnotify_settings.max_worker_groups; slot++)
	{
		int inbox = consumer_inbox(&group_consumer, slot);
		InboxStatus status = inbox_details(inbox);
		GroupInfo group;

		if (!status.open || !group_info(inbox, status.generation, &group))
			continue;
		if (columns_owner(&view, &status))
		{
			list_sort(group.pids, list_int_cmp);
			column_text(&view, readable_name(NameStr(group.name)));
			column_text(&view, readable_name(group.channel));
			column_int_array(&view, group.pids);
			column(&view, Int32GetDatum(group.idle));
			columns_backlog(&view, &status);
			columns_progress(&view, &status);
		}
		view_end_row(&view);
	}
	return view_end(&view);
}

static List *
sort_unique(List *integers)
{
	List *unique = NIL;
	ListCell *cell;

	list_sort(integers, list_int_cmp);
	foreach(cell, integers)
		if (unique == NIL || llast_int(unique) != lfirst_int(cell))
			unique = lappend_int(unique, lfirst_int(cell));
	return unique;
}

/* Adds a channel's columns, counting only the listeners that the caller may see. */
static void
columns_channel(View *view, const ChannelInfo *channel, const int32 *backend_pids)
{
	List *pids = NIL;
	int subscriptions = 0;
	int groups = 0;
	bool visible = false;

	for (int i = 0; i < channel->count; i++)
	{
		int inbox = channel->registrations[i].inbox;
		GroupInfo group;

		if (channel->registrations[i].is_tentative ||
			!view_may_see(view, channel->registrations[i].role))
			continue;
		visible = true;
		subscriptions += consumer_of(inbox) == &subscription_consumer;
		groups += consumer_of(inbox) == &group_consumer;
		if (consumer_of(inbox) == &connection_consumer && backend_pids[inbox] != 0)
			pids = lappend_int(pids, backend_pids[inbox]);
		else if (consumer_of(inbox) == &group_consumer &&
				 group_info(inbox, inbox_status(inbox).generation, &group))
			pids = list_concat(pids, group.pids);
	}
	if (!visible)
		return;

	pids = sort_unique(pids);
	column_text(view, readable_name(channel->key.name));
	column(view, BoolGetDatum(channel->key.is_prefix));
	column(view, Int32GetDatum(list_length(pids)));
	column_int_array(view, pids);
	column(view, Int32GetDatum(subscriptions));
	column(view, Int32GetDatum(groups));
	column(view, Int64GetDatum(channel->sent));
	column(view, Int64GetDatum(channel->sent_bytes));
	column_time(view, channel->last_send);
}

/* Tells whether a listen on a channel has committed, and has not ended. */
static bool
has_listener(const ChannelInfo *channel)
{
	for (int i = 0; i < channel->count; i++)
		if (!channel->registrations[i].is_tentative)
			return true;
	return false;
}

Datum
fastnotify_stat_channels(PG_FUNCTION_ARGS)
{
	View view;
	int32 *backend_pids;
	List *channels;
	ListCell *cell;

	require_preload();
	subscriptions_expire_abandoned();
	channels = registry_channels();
	backend_pids = palloc(MaxBackends * sizeof(int32));
	for (int backend = 0; backend < MaxBackends; backend++)
	{
		InboxStatus status = inbox_status(backend);

		backend_pids[backend] = status.open ? status.pid : 0;
	}

	view_begin(&view, fcinfo);
	foreach(cell, channels)
	{
		const ChannelInfo *channel = lfirst(cell);

		if (!has_listener(channel))
			continue;
		columns_database(&view, channel->key.dbid);
		columns_channel(&view, channel, backend_pids);
		view_end_row(&view);
	}
	return view_end(&view);
}

static const char *
follower_state_name(const FollowerStatus *status)
{
	if (status->pid == 0)
		return "stopped";
	return status->progress.list_state == LIST_DECLARED ? "reading" : "waiting for the primary";
}

Datum
fastnotify_stat_standby(PG_FUNCTION_ARGS)
{
	View view;
	char list[CHANNEL_LIST_SIZE];
	FollowerStatus status;
	XLogRecPtr position;
	XLogRecPtr replayed;
	bool started;

	view_begin(&view, fcinfo);
	started = standby_is_fed();
	if (!started && !RecoveryInProgress())
		return view_end(&view);
	status = standby_status(list);
	position = status.progress.position;
	replayed = replay_position(NULL);

	column_if(&view, status.pid != 0, Int32GetDatum(status.pid));
	column_text(&view, follower_state_name(&status));
	column_text(&view, view.sees_all && status.progress.list_state != LIST_GUESSED
						   ? readable_name(list)
						   : NULL);
	column_if(&view, started, LSNGetDatum(position));
	column(&view, LSNGetDatum(replayed));
	column_if(&view, started, Int64GetDatum(replayed - position));
	column_interval(&view, started,
					replayed > position ? GetCurrentTimestamp() - status.progress.caught_up : 0);
	column(&view, Int64GetDatum(status.progress.transactions));
	view_end_row(&view);
	return view_end(&view);
}

Datum
fastnotify_stats_reset(PG_FUNCTION_ARGS)
{
	require_preload();
	counters_reset();
	registry_reset_stats();
	inboxes_reset_stats();
	bypass_reset();
	PG_RETURN_VOID();
}
