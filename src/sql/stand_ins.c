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
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"

#include "fastnotify.h"
#include "send/admission.h"
#include "send/outbox.h"
#include "session/listens.h"
#include "sql/arguments.h"
#include "sql/stand_ins.h"

/* Core's limit, which is private to it. */
#define CORE_MAX_PAYLOAD_LENGTH (BLCKSZ - NAMEDATALEN - 128 - 1)

PG_FUNCTION_INFO_V1(fastnotify_pg_notify);
PG_FUNCTION_INFO_V1(fastnotify_pg_listening_channels);
PG_FUNCTION_INFO_V1(fastnotify_pg_notification_queue_usage);

typedef struct StandIn
{
	Oid builtin;
	const char *name;
	int nargs;		/* all of type text */
	bool looked_up; /* is "oid" up to date? */
	Oid oid;
	uint32 cache_hash; /* zero until the first lookup */
} StandIn;

static StandIn stand_ins[] = {
	{F_PG_NOTIFY, "fastnotify_pg_notify", 2},
	{F_PG_LISTENING_CHANNELS, "fastnotify_pg_listening_channels", 0},
	{F_PG_NOTIFICATION_QUEUE_USAGE, "fastnotify_pg_notification_queue_usage", 0},
};

#define foreach_stand_in(stand_in)                                                                 \
	for (StandIn *stand_in = stand_ins; stand_in < stand_ins + lengthof(stand_ins); stand_in++)

/* Cached plans must follow a stand-in's coming and going. */
static void
on_function_change(Datum arg, SysCacheId cache, uint32 hash)
{
	foreach_stand_in(stand_in)
	{
		if (hash == 0 || hash == stand_in->cache_hash)
		{
			stand_in->looked_up = false;

			/* On a reset of all caches, the plans go anyway. */
			if (hash != 0)
				ResetPlanCache();
		}
	}
}

static Oid
look_up(StandIn *stand_in)
{
	static bool callback_set;
	Oid types[] = {TEXTOID, TEXTOID};
	Datum name = CStringGetDatum(stand_in->name);
	Datum schema = ObjectIdGetDatum(PG_CATALOG_NAMESPACE);

	/* Loop, since an invalidation can arrive during the lookup. */
	while (!stand_in->looked_up)
	{
		Datum arguments = PointerGetDatum(buildoidvector(types, stand_in->nargs));

		if (!callback_set)
			CacheRegisterSyscacheCallback(PROCNAMEARGSNSP, on_function_change, 0);
		callback_set = true;
		stand_in->cache_hash = GetSysCacheHashValue3(PROCNAMEARGSNSP, name, arguments, schema);

		stand_in->looked_up = true;
		PG_TRY();
		{
			stand_in->oid =
				GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, name, arguments, schema);
		}
		PG_CATCH();
		{
			stand_in->looked_up = false;
			PG_RE_THROW();
		}
		PG_END_TRY();
	}
	return stand_in->oid;
}

static inline Oid
stand_in_oid(StandIn *stand_in)
{
	return likely(stand_in->looked_up) ? stand_in->oid : look_up(stand_in);
}

/* Returns the function that a plan should call in place of this one, or the same. */
Oid
stand_in_for(Oid funcid)
{
	foreach_stand_in(stand_in)
	{
		if (funcid == stand_in->builtin && OidIsValid(stand_in_oid(stand_in)))
			return stand_in->oid;
	}
	return funcid;
}

/* Called when the executor is about to use a function: a stand-in is checked as its built-in. */
void
stand_in_check_privileges(Oid funcid)
{
	if (funcid < FirstNormalObjectId)
		return;
	foreach_stand_in(stand_in)
	{
		if (funcid == stand_in_oid(stand_in))
		{
			AclResult result = function_aclcheck(stand_in->builtin);

			if (result != ACLCHECK_OK)
				aclcheck_error(result, OBJECT_FUNCTION, get_func_name(stand_in->builtin));
			InvokeFunctionExecuteHook(stand_in->builtin);
		}
	}
}

bool
extension_is_installed(void)
{
	return OidIsValid(stand_in_oid(&stand_ins[0]));
}

bool
is_extension_marker(Oid funcid)
{
	return funcid == stand_in_oid(&stand_ins[0]);
}

/* Keeps DROP EXTENSION from overlooking a listener that is just committing. */
void
extension_lock(void)
{
	Oid marker = stand_in_oid(&stand_ins[0]);

	if (OidIsValid(marker))
		LockDatabaseObject(ProcedureRelationId, marker, 0, AccessShareLock);
	if (!OidIsValid(marker) || !is_extension_marker(marker))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("extension \"%s\" is not installed in this database", "fastnotify"),
						errdetail("Without it, this listener would miss calls of pg_notify().")));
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
