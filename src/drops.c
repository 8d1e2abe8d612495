/*
 * drops.c
 *	  Follows the dropping of the extension, a database or a role.
 *
 * Without the extension, pg_notify() reaches LISTEN clients only, so any other
 * listener would go deaf without knowing.  Subscriptions end with their database
 * or their owner.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"

#include "drops.h"
#include "evict.h"
#include "fastnotify.h"
#include "listener_info.h"
#include "queue.h"
#include "staged.h"
#include "stand_ins.h"

typedef struct Drop
{
	SubTransactionId subid;
	Oid classid; /* that of functions stands for the extension */
	Oid objectid;
} Drop;

static List *drops;

void
drops_note(Oid classid, Oid objectid)
{
	if (classid == DatabaseRelationId || classid == AuthIdRelationId ||
		(classid == ProcedureRelationId && is_extension_marker(objectid)))
	{
		Drop *drop = staged_add(&drops, sizeof(Drop));

		drop->classid = classid;
		drop->objectid = objectid;
	}
}

bool
drops_include_extension(void)
{
	ListCell *cell;

	foreach(cell, drops)
		if (((Drop *) lfirst(cell))->classid == ProcedureRelationId)
			return true;
	return false;
}

void
drops_rollback(SubTransactionId subid)
{
	staged_discard(&drops, subid);
}

static bool
is_affected(int inbox, const Drop *drop)
{
	InboxStatus status = inbox_status(inbox);
	InboxKind kind = inbox_kind(inbox);

	if (!status.open)
		return false;
	if (drop->classid == ProcedureRelationId)
		return status.dbid == MyDatabaseId &&
			   (kind == INBOX_SUBSCRIPTION ||
				(kind == INBOX_BACKEND && listener_info(inbox).needs_extension));
	return kind == INBOX_SUBSCRIPTION &&
		   drop->objectid == (drop->classid == DatabaseRelationId ? status.dbid : status.role);
}

/* Runs while the dropped objects are still locked.  Cannot fail. */
void
drops_finish(bool committed)
{
	ListCell *cell;

	foreach(cell, drops)
		for (int inbox = 0; committed && inbox < inbox_count(); inbox++)
			if (is_affected(inbox, lfirst(cell)))
				evict(inbox, EVICT_EXTENSION_DROPPED);
	drops = NIL;
}
