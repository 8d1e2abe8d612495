/*
 * functions.c
 *	  The SQL functions for listening and sending.
 */
#include "postgres.h"

#include "access/parallel.h"

#include "base/channel_list.h"
#include "base/compat.h"
#include "base/message.h"
#include "base/settings.h"
#include "group/membership.h"
#include "privilege/privilege.h"
#include "privilege/rule_table.h"
#include "send/outbox.h"
#include "session/listen_state.h"
#include "session/listen_table.h"
#include "session/listens.h"
#include "sql/arguments.h"

SQL_FUNCTION(fastnotify_listen);
SQL_FUNCTION(fastnotify_listen_prefix);
SQL_FUNCTION(fastnotify_unlisten);
SQL_FUNCTION(fastnotify_unlisten_prefix);
SQL_FUNCTION(fastnotify_unlisten_all);
SQL_FUNCTION(fastnotify_listening_channels);
SQL_FUNCTION(fastnotify_notify);

static ChannelKey
key_argument(FunctionCallInfo fcinfo, bool is_prefix)
{
	ChannelKey key;

	channel_key_init(&key, MyDatabaseId,
					 is_prefix ? prefix_span(fcinfo->args[0])
							   : name_span(fcinfo->args[0], "channel name"),
					 is_prefix);
	return key;
}

Datum
fastnotify_listen(PG_FUNCTION_ARGS)
{
	ChannelKey key;
	char *group = NULL;

	require_client("fastnotify_listen()");
	key = key_argument(fcinfo, false);
	if (!PG_ARGISNULL(1))
		group = name_string(fcinfo->args[1], "worker group name");
	listens_stage_listen(&key, LISTEN_NATIVE, group);
	PG_RETURN_VOID();
}

Datum
fastnotify_listen_prefix(PG_FUNCTION_ARGS)
{
	ChannelKey key;

	require_client("fastnotify_listen_prefix()");
	key = key_argument(fcinfo, true);
	listens_stage_listen(&key, LISTEN_NATIVE, NULL);
	PG_RETURN_VOID();
}

Datum
fastnotify_unlisten(PG_FUNCTION_ARGS)
{
	ChannelKey key;

	require_listening_allowed("fastnotify_unlisten()");
	key = key_argument(fcinfo, false);
	listens_stage_unlisten(&key, LISTEN_NATIVE);
	PG_RETURN_VOID();
}

Datum
fastnotify_unlisten_prefix(PG_FUNCTION_ARGS)
{
	ChannelKey key;

	require_listening_allowed("fastnotify_unlisten_prefix()");
	key = key_argument(fcinfo, true);
	listens_stage_unlisten(&key, LISTEN_NATIVE);
	PG_RETURN_VOID();
}

Datum
fastnotify_unlisten_all(PG_FUNCTION_ARGS)
{
	require_listening_allowed("fastnotify_unlisten_all()");
	listens_stage_unlisten(NULL, LISTEN_NATIVE);
	PG_RETURN_VOID();
}

Datum
fastnotify_listening_channels(PG_FUNCTION_ARGS)
{
	require_preload();
	return return_names(fcinfo, names_sort_unique(list_concat(listens_channels(LISTEN_NATIVE),
															  groups_channels(JOIN_BY_FUNCTION))));
}

Datum
fastnotify_notify(PG_FUNCTION_ARGS)
{
	Span channel;
	Span payload;

	require_preload_only();
	PreventCommandDuringRecovery("fastnotify_notify()");
	if (IsParallelWorker())
		ereport(ERROR, (errcode(ERRCODE_INVALID_TRANSACTION_STATE),
						errmsg("cannot send notifications from a parallel worker")));

	channel = name_span(fcinfo->args[0], "channel name");
	payload = datum_span(fcinfo->args[1]);
	if (payload.length > MAX_PAYLOAD_LENGTH)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("payload string too long"),
						errdetail("It has %zu bytes, and the limit is %d.", payload.length,
								  MAX_PAYLOAD_LENGTH)));
	require_argument(fcinfo->args[2], "deduplicate");

	privilege_require(GetUserId(), channel, PRIVILEGE_NOTIFY);
	outbox_add(channel, payload, PG_GETARG_BOOL(2) ? 0 : SEND_KEEP_REPEAT);
	PG_RETURN_VOID();
}
