/*
 * database_lock.c
 *	  Keeps workers out of the way of commands that need a database to themselves.
 */
#include "postgres.h"

#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/lock.h"

#include "durable/database_lock.h"

/*
 * Takes the lock that a connection to a database takes as it starts, unless a command such as
 * DROP DATABASE has or wants one that conflicts.
 */
bool
database_try_to_lock(Oid dbid)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, dbid, 0);
	return LockAcquire(&tag, RowExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* Tells whether such a command is waiting for this worker to exit.  It must be in a transaction. */
bool
database_is_wanted(void)
{
	if (!database_try_to_lock(MyDatabaseId))
		return true;
	UnlockSharedObject(DatabaseRelationId, MyDatabaseId, 0, RowExclusiveLock);
	return false;
}
