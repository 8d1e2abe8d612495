/*
 * grantee_type.c
 *	  The type of a grantee or an owner: a role's OID, which is read and written as its name.
 *
 * A role that does not exist is "none", and all roles are "public".  The server reserves
 * both names.  This works without preloading, as a dump and a restore must.
 */
#include "postgres.h"

#include "libpq/pqformat.h"

#include "base/compat.h"

/* No role has this OID: it is that of template1. */
#define NO_GRANTEE ((Oid) 1)

SQL_FUNCTION(fastnotify_grantee_in);
SQL_FUNCTION(fastnotify_grantee_out);
SQL_FUNCTION(fastnotify_grantee_recv);
SQL_FUNCTION(fastnotify_grantee_send);

static Oid
grantee_from_name(const char *name)
{
	Oid role;

	if (strcmp(name, "public") == 0)
		return ACL_ID_PUBLIC;
	if (strcmp(name, "none") == 0)
		return NO_GRANTEE;
	if (strlen(name) < NAMEDATALEN && OidIsValid(role = get_role_oid(name, true)))
		return role;
	ereport(WARNING,
			(errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("role \"%s\" does not exist", name),
			 errdetail("It is restored as no role: a channel stays protected, and a durable "
					   "subscription is left to superusers.")));
	return NO_GRANTEE;
}

static char *
grantee_name(Oid grantee)
{
	char *name = grantee == ACL_ID_PUBLIC ? pstrdup("public") : GetUserNameFromId(grantee, true);

	return name != NULL ? name : pstrdup("none");
}

Datum
fastnotify_grantee_in(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(grantee_from_name(PG_GETARG_CSTRING(0)));
}

Datum
fastnotify_grantee_out(PG_FUNCTION_ARGS)
{
	PG_RETURN_CSTRING(grantee_name(PG_GETARG_OID(0)));
}

Datum
fastnotify_grantee_recv(PG_FUNCTION_ARGS)
{
	StringInfo message = (StringInfo) PG_GETARG_POINTER(0);
	int length;

	PG_RETURN_OID(
		grantee_from_name(pq_getmsgtext(message, message->len - message->cursor, &length)));
}

Datum
fastnotify_grantee_send(PG_FUNCTION_ARGS)
{
	const char *name = grantee_name(PG_GETARG_OID(0));
	StringInfoData message;

	pq_begintypsend(&message);
	pq_sendtext(&message, name, strlen(name));
	PG_RETURN_BYTEA_P(pq_endtypsend(&message));
}
