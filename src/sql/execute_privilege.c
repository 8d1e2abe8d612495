/*
 * execute_privilege.c
 *	  Lets the EXECUTE privilege of one of our functions guard another.
 *
 * So a REVOKE that was made for an older function covers what has been added beside it.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "sql/execute_privilege.h"

/* Tells whether the user may execute a function in the schema of the one being called. */
bool
may_execute(FunctionCallInfo fcinfo, const char *name, const Oid *types, int ntypes)
{
	Oid function = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
								   PointerGetDatum(buildoidvector(types, ntypes)),
								   ObjectIdGetDatum(get_func_namespace(fcinfo->flinfo->fn_oid)));

	return OidIsValid(function) && function_aclcheck(function) == ACLCHECK_OK;
}

void
require_execute(FunctionCallInfo fcinfo, const char *name, const Oid *types, int ntypes)
{
	if (!may_execute(fcinfo, name, types, ntypes))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, name);
}
