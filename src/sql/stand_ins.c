/*
 * stand_ins.c
 *	  Functions that plans call in place of pg_notify() and its relatives.
 *
 * No hook sees a call of a built-in function, so plan_rewrite.c changes the calls.
 * Wherever a stand-in does not take the fast path, errors included, it calls the
 * built-in, and so gives core's results.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xlog.h"
#include "catalog/objectaccess.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/channel_list.h"
#include "base/compat.h"
#include "base/installed.h"
#include "base/settings.h"
#include "group/membership.h"
#include "privilege/privilege.h"
#include "send/outbox.h"
#include "session/listen_state.h"
#include "session/listen_table.h"
#include "sql/arguments.h"
#include "sql/bypass.h"
#include "sql/stand_ins.h"
#include "store/queue_size.h"

/* Core's limit, which is private to it. */
#define CORE_MAX_PAYLOAD_LENGTH (BLCKSZ - NAMEDATALEN - 128 - 1)

SQL_FUNCTION(fastnotify_pg_notify);
SQL_FUNCTION(fastnotify_pg_listening_channels);
SQL_FUNCTION(fastnotify_pg_notification_queue_usage);

static const Oid builtins[NUM_STAND_INS] = {
	[STAND_IN_NOTIFY] = F_PG_NOTIFY,
	[STAND_IN_LISTENING_CHANNELS] = F_PG_LISTENING_CHANNELS,
	[STAND_IN_QUEUE_USAGE] = F_PG_NOTIFICATION_QUEUE_USAGE,
};

/* Are we telling other libraries about a built-in, on behalf of its stand-in? */
static bool announcing;

/* Returns the function that a plan should call in place of this one, or the same. */
Oid
stand_in_for(Oid funcid)
{
	/* An open transaction learns of CREATE EXTENSION only when it asks. */
	if (funcid == F_PG_NOTIFY && !extension_is_installed())
		AcceptInvalidationMessages();

	for (int i = 0; i < NUM_STAND_INS; i++)
		if (funcid == builtins[i] && OidIsValid(stand_in_oid(i)))
			return stand_in_oid(i);
	return funcid;
}

/* Does what the server does before it uses a built-in. */
static void
check_builtin(Oid builtin)
{
	AclResult result = function_aclcheck(builtin);

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_FUNCTION, get_func_name(builtin));
	announcing = true;
	PG_TRY();
	{
		InvokeFunctionExecuteHook(builtin);
	}
	PG_FINALLY();
	{
		announcing = false;
	}
	PG_END_TRY();
}

/*
 * Checks a function that the server is about to use.  A stand-in needs the privilege of its
 * built-in.
 */
static void
function_used(Oid funcid)
{
	if (funcid == F_PG_NOTIFY)
	{
		if (!announcing)
			bypass_note_builtin();
		return;
	}
	for (int i = 0; i < NUM_STAND_INS; i++)
		if (funcid == stand_in_oid(i))
			check_builtin(builtins[i]);
}

const Module stand_ins_module = {.function_used = function_used};

/*
 * Checks a NOTIFY or pg_notify(), and tells whether it skips core.  What core would refuse
 * goes to core, for its error; only that about the payload is raised here, to add a hint.
 * A repeat of what has skipped core must skip it too, or it would arrive twice.
 * Likewise, after a call of the built-in only core can tell what is a repeat.
 */
bool
check_plain_send(Span channel, Span payload)
{
	if (channel.length == 0 || channel.length > MAX_SHORT_NAME || RecoveryInProgress() ||
		IsParallelWorker())
		return false;

	privilege_require(GetUserId(), channel, PRIVILEGE_NOTIFY);
	if (payload.length > CORE_MAX_PAYLOAD_LENGTH)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("payload string too long"),
						extension_is_installed()
							? errhint("NOTIFY and pg_notify() take %d bytes; fastnotify_notify() "
									  "takes %d.",
									  CORE_MAX_PAYLOAD_LENGTH, MAX_PAYLOAD_LENGTH)
							: 0));

	if ((fastnotify_settings.accelerate && extension_is_installed() && !bypass_has_builtin()) ||
		outbox_has_fast(channel, payload))
		return true;
	bypass_count(extension_is_installed() ? BYPASS_NOT_ACCELERATED : BYPASS_WITHOUT_EXTENSION);
	return false;
}

Datum
fastnotify_pg_notify(PG_FUNCTION_ARGS)
{
	Span channel = datum_span(fcinfo->args[0]);
	Span payload = datum_span(fcinfo->args[1]);
	bool skip_core;

	require_preload_only();
	skip_core = check_plain_send(channel, payload);
	if (!skip_core)
		pg_notify(fcinfo);
	outbox_add(channel, payload, skip_core ? 0 : SEND_COPY);
	PG_RETURN_VOID();
}

Datum
fastnotify_pg_listening_channels(PG_FUNCTION_ARGS)
{
	List *joined;

	require_preload();
	joined = groups_channels(JOIN_BY_LISTEN);
	if (joined != NIL || listens_exist(LISTEN_RECOVERY))
		return return_names(fcinfo, names_sort_unique(list_concat(
										joined, listens_channels(LISTEN_CORE | LISTEN_RECOVERY))));
	return pg_listening_channels(fcinfo);
}

Datum
fastnotify_pg_notification_queue_usage(PG_FUNCTION_ARGS)
{
	double core_usage;

	require_preload();
	core_usage = DatumGetFloat8(pg_notification_queue_usage(fcinfo));
	PG_RETURN_FLOAT8(Max(core_usage, queue_usage()));
}
