/*
 * fastnotify_records.c
 *	  For tests: writes any bytes to WAL as if fastnotify had, which SQL cannot.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(emit_without_database);

/* Takes the arguments of pg_logical_emit_message(), and "flush" on all versions. */
Datum
emit_without_database(PG_FUNCTION_ARGS)
{
	Oid database = MyDatabaseId;

	MyDatabaseId = InvalidOid;
	PG_TRY();
	{
		pg_logical_emit_message_bytea(fcinfo);
	}
	PG_FINALLY();
	{
		MyDatabaseId = database;
	}
	PG_END_TRY();
	PG_RETURN_VOID();
}
