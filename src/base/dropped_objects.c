/*
 * dropped_objects.c
 *	  Follows the dropping of the extension, a database or a role.
 *
 * Without the extension, pg_notify() reaches LISTEN clients only, so any other
 * listener would go deaf without knowing.  Subscriptions end with their database
 * or their owner.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"

#include "base/dropped_objects.h"
#include "base/staged.h"
#include "fastnotify.h"
#include "session/listener_info.h"
#include "sql/stand_ins.h"
#include "store/evict.h"
#include "store/inbox.h"

typedef struct Drop
{
	SubTransactionId subid;
	Dropped dropped;
} Drop;

static List *drops;

void
drops_note(Oid classid, Oid objectid)
{
	if (classid == DatabaseRelationId || classid == AuthIdRelationId ||
		(classid == ProcedureRelationId && is_extension_marker(objectid)))
	{
		Drop *drop = staged_add(&drops, sizeof(Drop));

		drop->dropped.classid = classid;
		drop->dropped.objectid = classid == ProcedureRelationId ? MyDatabaseId : objectid;
	}
}

bool
drops_include_extension(void)
{
	ListCell *cell;

	foreach(cell, drops)
		if (((Drop *) lfirst(cell))->dropped.classid == ProcedureRelationId)
			return true;
	return false;
}

void
drops_rollback(SubTransactionId subid)
{
	staged_discard(&drops, subid);
}

static bool
is_affected(int inbox, const Dropped *drop)
{
	InboxStatus status = inbox_status(inbox);
	InboxKind kind = inbox_kind(inbox);

	if (!status.open)
		return false;
	if (drop->classid == ProcedureRelationId)
		return status.dbid == drop->objectid &&
			   (kind == INBOX_SUBSCRIPTION ||
				(kind == INBOX_BACKEND && listener_info(inbox).needs_extension));
	return kind == INBOX_SUBSCRIPTION &&
		   drop->objectid == (drop->classid == DatabaseRelationId ? status.dbid : status.role);
}

/* Visits what the current transaction has dropped. */
void
drops_visit(void (*visit)(const Dropped *dropped))
{
	ListCell *cell;

	foreach(cell, drops)
		visit(&((Drop *) lfirst(cell))->dropped);
}

/* Cannot fail. */
void
drops_apply(const Dropped *dropped)
{
	for (int inbox = 0; inbox < inbox_count(); inbox++)
		if (is_affected(inbox, dropped))
			evict(inbox, EVICT_EXTENSION_DROPPED);
}

/* Runs while the dropped objects are still locked.  Cannot fail. */
void
drops_finish(bool committed)
{
	if (committed)
		drops_visit(drops_apply);
	drops = NIL;
}
