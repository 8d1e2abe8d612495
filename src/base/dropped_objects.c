/*
 * dropped_objects.c
 *	  Notes that the transaction drops the extension, a database or a role.
 *
 * evict.c ends the inboxes that depend on them, and replicate.c tells standbys.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"

#include "base/compat.h"
#include "base/dropped_objects.h"
#include "base/installed.h"
#include "base/staged.h"

typedef struct StagedDrop
{
	SubTransactionId subid;
	DroppedObject object;
} StagedDrop;

static List *drops;

/* Notes an object that is being dropped, if it is of interest. */
static void
object_accessed(ObjectAccessType access, Oid classid, Oid objectid, int subid)
{
	if (access != OAT_DROP)
		return;
	if (classid == DatabaseRelationId || classid == AuthIdRelationId ||
		(classid == ProcedureRelationId && is_extension_marker(objectid)))
	{
		StagedDrop *drop = staged_add(&drops, sizeof(StagedDrop));

		drop->object.classid = classid;
		drop->object.objectid = classid == ProcedureRelationId ? MyDatabaseId : objectid;
	}
}

const Module dropped_objects_module = {.object_accessed = object_accessed};

/* Visits what the current transaction has dropped. */
void
dropped_objects_visit(void (*visit)(const DroppedObject *object))
{
	ListCell *cell;

	foreach(cell, drops)
		visit(&((StagedDrop *) lfirst(cell))->object);
}

static void
refuse_if_extension(const DroppedObject *object)
{
	if (dropped_object_is_extension(object))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot PREPARE a transaction that has dropped extension \"%s\"",
							   "fastnotify")));
}

static void
check_two_phase(void)
{
	dropped_objects_visit(refuse_if_extension);
}

static void
rollback_to(SubTransactionId subid)
{
	staged_discard(&drops, subid);
}

static void
forget_drops(bool committed)
{
	drops = NIL;
}

const Participant dropped_objects_participant = {
	.check_two_phase = check_two_phase, .rollback_to = rollback_to, .after_locks = forget_drops};
