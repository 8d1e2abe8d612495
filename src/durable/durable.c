/*
 * durable.c
 *	  What durable subscriptions do at the end of a transaction.
 *
 * README.md has a map of this folder.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_authid.h"

#include "base/compat.h"
#include "base/dropped_objects.h"
#include "durable/append.h"
#include "durable/changes.h"
#include "durable/controls.h"
#include "durable/durable.h"
#include "durable/events.h"
#include "durable/lane_writes.h"
#include "durable/maintenance.h"
#include "durable/reclaim.h"
#include "durable/reserve.h"
#include "durable/restore.h"
#include "durable/retention.h"
#include "durable/routes.h"
#include "durable/set_aside.h"
#include "durable/startup.h"
#include "durable/state.h"
#include "send/outbox.h"
#include "send/publish.h"

/* Has this transaction changed the channels, or the tables themselves? */
static bool routes_changed;

static void
pre_commit(void)
{
	Mailing mailing;

	/* A transaction that has only sent concerns us only if there are durable subscriptions. */
	if (!(transaction_concerns & CONCERN_OTHER) &&
		(!outbox_get(&mailing) || RecoveryInProgress() || !routes_refresh()))
		return;
	enlist(CONCERN_ALL);

	durable_changes_record();
	if (outbox_get(&mailing) && !RecoveryInProgress() && append_mailing(&mailing))
	{
		publish_set_heard_elsewhere(append_has_wanted);
		maintenance_consider();
	}
	events_record_gaps();
	maintenance_before_commit();
}

static void
check_two_phase(void)
{
	if (durable_changes_exist() || durable_controls_exist() || restore_is_under_way())
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot PREPARE a transaction that has changed a durable subscription")));
}

static void
rollback_to(SubTransactionId subid)
{
	lane_writes_settle(subid, false);
	durable_changes_settle(subid, false);
	durable_controls_settle(subid, false);
}

static void
forget_dropped(const DroppedObject *object)
{
	if (object->classid == AuthIdRelationId)
		return;
	durable_database_forget(object->objectid);
	if (object->objectid == MyDatabaseId)
		reserve_remove();
	routes_changed = true;
}

static void
at_end(bool committed)
{
	routes_changed = durable_changes_exist() || restore_is_under_way();
	set_aside_at_end(committed);
	lane_writes_settle(InvalidSubTransactionId, committed);
	reclaim_at_end(committed);
	retention_at_end(committed);
	durable_changes_settle(InvalidSubTransactionId, committed);
	durable_controls_settle(InvalidSubTransactionId, committed);
	events_finish(committed);
	if (restore_is_under_way())
		durable_database_forget(MyDatabaseId);
	restore_forget();
	if (committed)
		dropped_objects_visit(forget_dropped);
}

static void
after_locks(bool committed)
{
	/* Only now do other processes learn of tables that this transaction has created. */
	if (routes_changed)
		routes_invalidate();
	routes_changed = false;
	append_finish(committed);
	reserve_after_transaction();
	maintenance_after_transaction();
	startup_request_worker();
}

static bool
has_work(void)
{
	return restore_is_under_way();
}

const Participant durable_writing_participant = {.pre_commit = pre_commit};

const Participant durable_participant = {NULL,	 check_two_phase, rollback_to,
										 at_end, after_locks,	  has_work};
