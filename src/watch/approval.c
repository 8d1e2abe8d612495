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
#include "catalog/pg_proc.h"
#include "storage/lmgr.h"

#include "base/compat.h"
#include "privilege/privilege.h"
#include "watch/approval.h"
#include "watch/channels.h"
#include "watch/install.h"

static bool
owner_has_channels(const Watch *definition)
{
	Oid owner = GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(definition->root));

	return privilege_may_notify_all(owner, cstring_span(linitial(definition->literals)),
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

/* Approves the watches whose owners have all of their channels by now. */
void
approve_after_grant(void)
{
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
			const Watch *watch = lfirst(cell);

			if (watch->trigger == trigger && watch->is_unapproved && owner_has_channels(watch))
				approve(watch);
		}
	}
}
