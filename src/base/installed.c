/*
 * installed.c
 *	  Whether the extension is installed in this database.
 *
 * The answer is needed for each NOTIFY and each plan, so it is cached until the
 * function in question is created or dropped.
 */
#include "postgres.h"

#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/plancache.h"

#include "base/compat.h"
#include "base/installed.h"

typedef struct CachedFunction
{
	const char *name;
	int nargs;	   /* all of type text */
	bool is_valid; /* is "oid" up to date? */
	Oid oid;
	uint32 cache_hash; /* zero until the first lookup */
} CachedFunction;

static CachedFunction functions[NUM_STAND_INS] = {
	[STAND_IN_NOTIFY] = {"fastnotify_pg_notify", 2},
	[STAND_IN_LISTENING_CHANNELS] = {"fastnotify_pg_listening_channels", 0},
	[STAND_IN_QUEUE_USAGE] = {"fastnotify_pg_notification_queue_usage", 0},
};

/* Forgets a function that was created or dropped, and the plans that were made without knowing. */
static void
on_function_change(Datum arg, SysCacheId cache, uint32 hash)
{
	for (int i = 0; i < NUM_STAND_INS; i++)
	{
		if (hash == 0 || hash == functions[i].cache_hash)
		{
			functions[i].is_valid = false;

			/* On a reset of all caches, the plans go anyway. */
			if (hash != 0)
				ResetPlanCache();
		}
	}
}

static void
look_up(CachedFunction *function)
{
	static bool callback_set;
	Oid types[] = {TEXTOID, TEXTOID};
	Datum name = CStringGetDatum(function->name);
	Datum arguments = PointerGetDatum(buildoidvector(types, function->nargs));
	Datum schema = ObjectIdGetDatum(PG_CATALOG_NAMESPACE);

	if (!callback_set)
		CacheRegisterSyscacheCallback(PROCNAMEARGSNSP, on_function_change, 0);
	callback_set = true;
	function->cache_hash = GetSysCacheHashValue3(PROCNAMEARGSNSP, name, arguments, schema);

	/* An invalidation that arrives during the lookup clears the flag again. */
	function->is_valid = true;
	PG_TRY();
	{
		function->oid = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, name, arguments, schema);
	}
	PG_CATCH();
	{
		function->is_valid = false;
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* Returns the function's OID, which is invalid if the extension is not installed. */
Oid
stand_in_oid(StandIn which)
{
	if (unlikely(!functions[which].is_valid))
		look_up(&functions[which]);
	return functions[which].oid;
}

bool
extension_is_installed(void)
{
	return OidIsValid(stand_in_oid(STAND_IN_NOTIFY));
}

/* Tells whether dropping this function means that the extension is being dropped. */
bool
is_extension_marker(Oid funcid)
{
	return funcid == stand_in_oid(STAND_IN_NOTIFY);
}

/*
 * Keeps the extension from being dropped until the transaction ends, or raises an error if
 * it is not installed.  DROP EXTENSION thus overlooks no listener that is just committing.
 */
void
extension_lock(void)
{
	Oid marker = stand_in_oid(STAND_IN_NOTIFY);

	if (OidIsValid(marker))
		LockDatabaseObject(ProcedureRelationId, marker, 0, AccessShareLock);
	if (!OidIsValid(marker) || !is_extension_marker(marker))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("extension \"%s\" is not installed in this database", "fastnotify"),
						errdetail("Without it, this listener would miss calls of pg_notify().")));
}
