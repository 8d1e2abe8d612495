/*
 * dumps.c
 *	  Keeps what pg_dump copies of durable subscriptions whole.
 *
 * pg_dump locks our tables only when it copies them, and would find one empty that was truncated
 * after it took its snapshot.  So it is given a lock before that snapshot, which a truncation
 * needs too.  It is known by how it sets up its session: it empties search_path, turns
 * synchronize_seqscans off, and then runs SET TRANSACTION.  If we miss a dump, the restore finds
 * a header missing.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"

#include "base/compat.h"
#include "durable/continuity.h"
#include "durable/dumps.h"
#include "durable/load.h"

static LOCKTAG
dump_lock(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, ExtensionRelationId, InvalidOid, 0);
	return tag;
}

/* Writes gaps into the log that may show only in the age of rows, which a dump does not copy. */
static void
record_gaps(void)
{
	DurableDatabase *database;
	ListCell *cell;

	foreach(cell, definitions_list())
		if (continuity_broke_after(((const Definition *) lfirst(cell))->xmin))
		{
			if ((database = durable_database()) != NULL)
				durable_repair_log(database, true);
			return;
		}
}

/* Looks at a SET command that is about to run, and prepares for the dump that it may begin. */
void
dumps_notice_set(const VariableSetStmt *statement)
{
	LOCKTAG tag = dump_lock();

	/* Nothing may be written in the old cluster of pg_upgrade. */
	if (statement->name == NULL || namespace_search_path[0] != '\0' || IsBinaryUpgrade ||
		RecoveryInProgress())
		return;
	if (strcmp(statement->name, "synchronize_seqscans") == 0)
		record_gaps();
	else if (strcmp(statement->name, "TRANSACTION") == 0 && !synchronize_seqscans)
		LockAcquire(&tag, AccessShareLock, false, false);
}

/* Keeps dumps from starting until the transaction ends, or returns false if one is running. */
bool
dumps_try_to_exclude(void)
{
	LOCKTAG tag = dump_lock();

	return LockAcquire(&tag, AccessExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* Undoes a dumps_try_to_exclude() that succeeded. */
void
dumps_admit(void)
{
	LOCKTAG tag = dump_lock();

	LockRelease(&tag, AccessExclusiveLock, false);
}
