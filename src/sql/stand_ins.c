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
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/installed.h"
#include "base/settings.h"
#include "send/admission.h"
#include "send/outbox.h"
#include "session/listen_state.h"
#include "session/listen_table.h"
#include "sql/arguments.h"
#include "sql/stand_ins.h"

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

/* Returns the function that a plan should call in place of this one, or the same. */
Oid
stand_in_for(Oid funcid)
{
	for (int i = 0; i < NUM_STAND_INS; i++)
		if (funcid == builtins[i] && OidIsValid(stand_in_oid(i)))
			return stand_in_oid(i);
	return funcid;
}

/* Checks a stand-in that the executor is about to use as if it were its built-in. */
void
stand_in_check_privileges(Oid funcid)
{
	if (funcid < FirstNormalObjectId)
		return;
	for (int i = 0; i < NUM_STAND_INS; i++)
	{
		if (funcid == stand_in_oid(i))
		{
			AclResult result = function_aclcheck(builtins[i]);

			if (result != ACLCHECK_OK)
				aclcheck_error(result, OBJECT_FUNCTION, get_func_name(builtins[i]));
			InvokeFunctionExecuteHook(builtins[i]);
		}
	}
}

/*
 * Decides for NOTIFY and pg_notify().  What core would refuse goes to core, for its
 * error.  A repeat of what has skipped core must skip it too, or it would arrive twice.
 */
bool
may_skip_core(Span channel, Span payload)
{
	if (channel.length == 0 || channel.length > MAX_CHANNEL_LENGTH ||
		payload.length > CORE_MAX_PAYLOAD_LENGTH || RecoveryInProgress() || IsParallelWorker())
		return false;
	return (fastnotify_settings.accelerate && extension_is_installed()) ||
		   outbox_has_fast(channel, payload);
}

Datum
fastnotify_pg_notify(PG_FUNCTION_ARGS)
{
	Span channel = datum_span(fcinfo->args[0]);
	Span payload = datum_span(fcinfo->args[1]);
	bool skip_core;

	require_preload();
	skip_core = may_skip_core(channel, payload);
	if (!skip_core)
		pg_notify(fcinfo);
	outbox_add(channel, payload, skip_core ? 0 : SEND_VIA_CORE);
	PG_RETURN_VOID();
}

Datum
fastnotify_pg_listening_channels(PG_FUNCTION_ARGS)
{
	require_preload();
	if (listens_exist(LISTEN_RECOVERY))
		return return_names(fcinfo, listens_channels(LISTEN_CORE | LISTEN_RECOVERY));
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
