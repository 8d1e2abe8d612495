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

#include "access/table.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_proc.h"
#include "storage/lmgr.h"

#include "base/compat.h"
#include "privilege/privilege.h"
#include "watch/approval.h"
#include "watch/channels.h"
#include "watch/install.h"

static Oid
owner_of(const Watch *definition)
{
	return GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(definition->root));
}

static bool
owner_has_channels(const Watch *definition)
{
	return privilege_may_notify_all(owner_of(definition),
									cstring_span(linitial(definition->literals)),
									placeholder_count(definition) > 0);
}

/* Judges a watch that the current role is setting up. */
bool
deserves_approval(const Watch *definition)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER) || owner_has_channels(definition);
}

/* Approves a watch.  Nobody was told of the events that it has withheld, so clients must reload. */
static void
approve(const Watch *outdated)
{
	Watch *watch;
	ListCell *cell;

	LockRelationOid(outdated->root, ShareRowExclusiveLock);
	watch = definition_named(outdated->root, outdated->name);
	if (watch == NULL || !watch->is_unapproved ||
		!equal(definition_arguments(watch), definition_arguments(outdated)))
		return;
	foreach(cell, table_and_partitions(watch->root, ShareRowExclusiveLock))
	{
		Watch *copy = definition_named(lfirst_oid(cell), watch->name);

		if (copy == NULL || copy->origin != watch->origin)
			continue;
		copy->is_unapproved = false;
		definition_store(lfirst_oid(cell), copy);
	}
	CommandCounterIncrement();
	if (trigger_fires(watch->firing))
		reset_channels(watch, watch->root, RESET_RELOAD);
}

/* Follows a repeated call for a watch, or a change of its table's owner. */
void
approve_if_deserved(const Watch *definition)
{
	if (definition->is_unapproved && deserves_approval(definition))
		approve(definition);
}

static List *
unapproved_watches(void)
{
	List *watches = NIL;
	ListCell *user;
	ListCell *cell;

	foreach(user, dependents_of(ProcedureRelationId, watch_trigger_function()))
	{
		Oid trigger = ((Form_pg_depend) lfirst(user))->objid;
		HeapTuple row = newest_catalog_row(TriggerRelationId, trigger);
		Form_pg_trigger form = row != NULL ? (Form_pg_trigger) GETSTRUCT(row) : NULL;

		if (form == NULL || form->tgnargs == 0 || OidIsValid(form->tgparentid))
			continue;
		foreach(cell, definitions_of(form->tgrelid, NULL))
		{
			Watch *watch = lfirst(cell);

			if (watch->trigger == trigger && watch->is_unapproved)
				watches = lappend(watches, watch);
		}
	}
	return watches;
}

/*
 * Tells a channel that an unapproved watch has just gained or lost it.  The reload turns into a gap
 * in the second case.  A table's owner must not be able to hold up a revoke, so this does not wait.
 */
static void
announce_change(Watch *watch, Span channel)
{
	const char *start = linitial(watch->literals);
	Relation table;

	if (!trigger_fires(watch->firing) || channel.length < strlen(start) ||
		memcmp(channel.data, start, strlen(start)) != 0 ||
		!ConditionalLockRelationOid(watch->root, AccessShareLock) ||
		(table = try_table_open(watch->root, NoLock)) == NULL)
		return;
	watch->is_unapproved = false;
	event_send_reset(source_open(watch, table), channel, RESET_RELOAD);
	table_close(table, NoLock);
}

/* Makes a grant or a revoke, and follows it for the watches that are not approved. */
void
change_grant(void (*change)(const RuleRow *row), const RuleRow *row)
{
	List *watches = row->privilege == PRIVILEGE_NOTIFY ? unapproved_watches() : NIL;
	Bitmapset *had_it = NULL;
	ListCell *cell;

	foreach(cell, watches)
		if (privilege_may_notify_all(owner_of(lfirst(cell)), row->name, row->is_prefix))
			had_it = bms_add_member(had_it, foreach_current_index(cell));
	change(row);
	foreach(cell, watches)
	{
		Watch *watch = lfirst(cell);
		bool has_it = privilege_may_notify_all(owner_of(watch), row->name, row->is_prefix);

		if (has_it == bms_is_member(foreach_current_index(cell), had_it))
			continue;
		if (has_it && owner_has_channels(watch))
			approve(watch);
		else if (!row->is_prefix &&
				 (has_it || is_among_grantees(owner_of(watch), list_make1_oid(row->grantee))))
			announce_change(watch, row->name);
	}
}
