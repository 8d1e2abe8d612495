/*
 * expiry.c
 *	  Ends subscriptions that are not read, or whose owner is gone.
 *
 * No process watches for that.  It is noticed by whoever next sends to the subscription, looks
 * for it, reads a view, or needs room.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_authid.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/dropped_objects.h"
#include "base/settings.h"
#include "store/inbox.h"
#include "subscription/subscription.h"

/* Tells whether a subscription is due to expire, and why. */
static bool
is_abandoned(int inbox, Ending *ending)
{
	TimestampTz last_used = subscription_last_used(inbox);

	if (last_used == 0)
		return false;
	*ending = GetCurrentTimestamp() - last_used >
					  fastnotify_settings.subscription_idle_timeout * USECS_PER_SEC
				  ? ENDING_IDLE
				  : ENDING_BACKLOG;
	return *ending == ENDING_IDLE || inbox_size(inbox) > SETTING_BYTES(max_subscription_backlog);
}

/* Ends a subscription that has been unused for too long, or holds too much. */
void
subscription_expire_if_abandoned(int inbox)
{
	InboxRef ref = {inbox};
	Ending ending;

	if (!is_abandoned(inbox, &ending))
		return;

	/* Look again, in case the slot has just gone to another subscription. */
	ref.generation = inbox_status(inbox).generation;
	if (is_abandoned(inbox, &ending))
		subscription_end_by_inbox(ref, ending);
}

static Oid sought_role;

static void
forget_role_if_dropped(const DroppedObject *object)
{
	if (object->classid == AuthIdRelationId && object->objectid == sought_role)
		sought_role = InvalidOid;
}

/* Tells whether the current transaction has dropped a role. */
static bool
drops_role(Oid role)
{
	sought_role = role;
	dropped_objects_visit(forget_role_if_dropped);
	return !OidIsValid(sought_role);
}

/* Tells whether a transaction that has committed has dropped a role. */
static bool
role_is_gone(Oid role)
{
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	bool is_gone;

	if (SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role)))
		return false;

	/* The cache may not know of a new role yet, and hides one that we are dropping ourselves. */
	catalog = table_open(AuthIdRelationId, AccessShareLock);
	ScanKeyInit(&key, Anum_pg_authid_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(role));
	scan = systable_beginscan(catalog, AuthIdOidIndexId, true, SnapshotSelf, 1, &key);
	is_gone = systable_getnext(scan) == NULL;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return is_gone && !drops_role(role);
}

/* Ends a subscription whose owner was dropped unseen, as by a prepared transaction. */
static void
end_if_orphaned(int inbox)
{
	SubscriptionRef ref;
	TimestampTz last_used;

	if (subscription_info(inbox, &ref, &last_used) && role_is_gone(ref.owner))
		subscription_end_by_inbox(ref.inbox, ENDING_OBJECT_DROPPED);
}

/* Ends all subscriptions that are due to.  It must be called in a transaction. */
void
subscriptions_expire_abandoned(void)
{
	for (int i = 0; i < fastnotify_settings.max_subscriptions; i++)
	{
		subscription_expire_if_abandoned(consumer_inbox(&subscription_consumer, i));
		end_if_orphaned(consumer_inbox(&subscription_consumer, i));
	}
}

/* Finds a subscription as this transaction sees it.  One that is due to end does so first. */
bool
subscription_find(const char *name, SubscriptionRef *ref)
{
	if (!subscription_by_name(name, ref))
		return false;
	subscription_expire_if_abandoned(ref->inbox.number);
	if (ref->owner != GetUserId())
		end_if_orphaned(ref->inbox.number);
	return subscription_by_name(name, ref);
}
