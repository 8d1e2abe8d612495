/*
 * approval.c
 *	  Decides whether a watch may report gaps on channels where its owner may not notify.
 *
 * A gap ends other roles' subscriptions.  It cannot need the right to notify, since the loss of that
 * is what it reports.  But any role that can create a table can aim a watch at any channel, and at
 * the write, that looks just like a table which was given to a role without the grant.
 *
 * So the watch remembers which it is.  It is approved if its owner has ever been seen to have all
 * channels that the template can give, or if a role that manages the rules has set it up.  Approval
 * lasts as long as the template's text does.  Only its lack is stored, so old watches have it.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"

#include "watch/internal.h"
#include "watch/watch.h"

static Oid
owner_of(const Watch *watch)
{
	return GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(watch->root));
}

static bool
owner_has_channels(const Watch *watch)
{
	return privilege_may_notify_all(owner_of(watch), cstring_span(linitial(watch->literals)),
									placeholder_count(watch) > 0);
}

/* Judges a watch that the current role is setting up. */
bool
deserves_approval(const Watch *watch)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER) || owner_has_channels(watch);
}

static void
store_approval(void *arg)
{
	const Watch *judged = arg;

	/* The watch may have been replaced while we waited for the lock. */
	LockRelationOid(judged->root, ShareRowExclusiveLock);
	reloads_note_tree(judged->root, ShareRowExclusiveLock);
	foreach_oid(table, table_and_partitions(judged->root, NoLock))
		foreach_ptr(Watch, watch, watches_of(table))
			if (watch->origin == judged->origin &&
				equal(watch_arguments(watch), watch_arguments(judged)))
			{
				watch->is_unapproved = false;
				watch_store(watch);
			}
}

/* Approves a watch.  Nobody was told of the events that it has withheld, so that sends reloads. */
void
approve(Watch *watch)
{
	reloads_run(store_approval, watch, NULL);
}

/*
 * Tells a channel that an unapproved watch has just gained or lost it.  The reload turns into a gap
 * in the second case.  A table's owner must not be able to hold up a revoke, so this does not wait.
 */
static void
announce_change(Watch *watch, Span channel)
{
	const char *start = linitial(watch->literals);

	if (!trigger_fires(watch->firing) || channel.length < strlen(start) ||
		memcmp(channel.data, start, strlen(start)) != 0 ||
		!ConditionalLockRelationOid(watch->root, AccessShareLock) || !can_be_watched(watch->root))
		return;
	watch->is_unapproved = false;
	event_send_reset(watch_open(watch, watch->root, true), channel, RESET_RELOAD);
}

/* Makes a grant or a revoke, and follows it for the watches that are not approved. */
void
change_grant(void (*change)(const RuleRow *row), const RuleRow *row)
{
	Oid function = row->privilege == PRIVILEGE_NOTIFY ? watch_trigger_function() : InvalidOid;
	List *watches = NIL;
	List *had_it = NIL;

	foreach_ptr(FormData_pg_depend, user, dependents_of(ProcedureRelationId, function))
	{
		Form_pg_trigger trigger = newest_catalog_row(TriggerRelationId, user->objid);
		Watch *watch;

		if (trigger == NULL || trigger->tgnargs == 0 || OidIsValid(trigger->tgparentid) ||
			(watch = watch_with_trigger(trigger->tgrelid, trigger->oid)) == NULL ||
			!watch->is_unapproved)
			continue;
		watches = lappend(watches, watch);
		if (privilege_may_notify_all(owner_of(watch), row->name, row->is_prefix))
			had_it = lappend(had_it, watch);
	}
	change(row);
	foreach_ptr(Watch, watch, watches)
	{
		bool has_it = privilege_may_notify_all(owner_of(watch), row->name, row->is_prefix);

		if (has_it == list_member_ptr(had_it, watch))
			continue;
		if (has_it && owner_has_channels(watch))
			approve(watch);
		else if (!row->is_prefix &&
				 (has_it || is_among_grantees(owner_of(watch), list_make1_oid(row->grantee))))
			announce_change(watch, row->name);
	}
}
