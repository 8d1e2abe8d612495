/*
 * listen_rights.c
 *	  Keeps this backend from hearing what it may no longer listen to.
 *
 * This is the reader's side of privilege.h and audience.h.  Each listen has the rights of the role
 * that last asked for it.  Like the functions there, these may run a transaction of their own.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "group/membership.h"
#include "privilege/audience.h"
#include "privilege/changes.h"
#include "privilege/privilege.h"
#include "privilege/refusals.h"
#include "privilege/rule_table.h"
#include "session/listen_rights.h"
#include "session/listen_state.h"
#include "session/listen_table.h"
#include "session/reloads.h"

/* The listens were allowed in this version.  None is checked while a transaction adds one. */
static uint64 checked_version;
static uint64 checked_epoch;

/* These err on the side of true, since listens that have ended or were rolled back still count. */
static bool has_open_listen; /* on a prefix, or on a channel that is not protected */
static bool has_several_roles;
static Oid last_role;

static Clearance clearance;

/* Checks the listens by name.  A hash scan must not outlive a transaction, so this works on a copy. */
static void
check_listens(HTAB *table)
{
	const Listen **listens =
		MemoryContextAlloc(TopMemoryContext, hash_get_num_entries(table) * sizeof(Listen *));
	HASH_SEQ_STATUS scan;
	const Listen *listen;
	int count = 0;

	hash_seq_init(&scan, table);
	while ((listen = hash_seq_search(&scan)) != NULL)
		if (listen->kinds != 0 && !listen->key.is_prefix)
			listens[count++] = listen;
	has_open_listen = listen_state.table.prefixes > 0;
	for (int i = 0; i < count; i++)
	{
		Span channel = channel_key_name(&listens[i]->key);

		privilege_require_listener(listens[i]->role, channel);
		has_open_listen = has_open_listen || !privilege_protects(channel, false);
	}
	pfree(listens);
}

/* Ends the connection if it listens by name, or is in a group, where it no longer may. */
void
listens_check_rights(void)
{
	uint64 version;

	checked_epoch = rights_epoch();
	version = privilege_version();
	if (likely(version == checked_version))
		return;
	has_open_listen = true;
	if (privilege_rules_exist())
	{
		if (listen_state.table.hash != NULL)
			check_listens(listen_state.table.hash);
		groups_visit(privilege_require_listener);
	}
	checked_version = version;
}

/*
 * Forgets a check that ran inside the client's transaction.  It has left out the listens that
 * the transaction is adding.
 */
void
listens_doubt_rights(void)
{
	checked_version = 0;
}

/* Returns the epoch of rights in which the last check still holds; see privilege/changes.h. */
uint64
listens_checked_epoch(void)
{
	return checked_epoch;
}

/* Tells whether each message needs listens_may_hear(). */
bool
listens_need_filter(void)
{
	return listen_state.table.prefixes > 0 && privilege_rules_exist();
}

/* Tells whether a channel is listened on by name, or by a prefix whose role may hear it. */
bool
listens_may_hear(Span channel)
{
	const Listen *listen;
	int step = 0;

	while ((listen = listen_table_next_match(&listen_state.table, channel, &step)) != NULL)
		if (listen->kinds != 0 &&
			(!listen->key.is_prefix || privilege_has(listen->role, channel, PRIVILEGE_LISTEN)))
			return true;
	return false;
}

/* Notes a statement that listens. */
void
listens_note_new(const ChannelKey *key, Oid role)
{
	has_open_listen =
		has_open_listen || key->is_prefix || !privilege_protects(channel_key_name(key), false);
	has_several_roles |= OidIsValid(last_role) && role != last_role;
	last_role = role;
}

/* Notes the end of a transaction that may have changed the listens.  Cannot fail. */
void
listens_note_change(bool any_left)
{
	clearance_reset(&clearance);
	if (any_left)
		return;
	has_open_listen = has_several_roles = false;
	last_role = InvalidOid;
	reloads_forget();
}

/*
 * Tells whether some listen may have an event, and if so clears its like for the courier.  The
 * caller sends any reload that is owed before it.
 */
bool
listens_may_have_event(const Message *event)
{
	Span channel = message_channel(event);
	Oid refused = InvalidOid;
	const Listen *listen;
	int step = 0;

	if (clearance_covers(&clearance, event))
		return true;
	clearance_renew(&clearance);
	while ((listen = listen_table_next_match(&listen_state.table, channel, &step)) != NULL)
	{
		Verdict verdict;

		if (listen->kinds == 0)
			continue;
		if ((verdict = audience_verdict(listen->role, event)) == VERDICT_NOT_SELECTABLE)
			refused = listen->role;
		if (verdict < VERDICT_GRANTED)
			continue;
		clearance_add(&clearance, event,
					  verdict == VERDICT_SELECTABLE && !has_several_roles && !reloads_are_owed());
		return true;
	}
	if (OidIsValid(refused))
		refusal_note(refused, audience_table(event));
	return false;
}

/* Only this backend can send the reload that a gap calls for. */
void
listens_note_gap(const Message *gap)
{
	reloads_note_gap(gap);
	clearance_reset(&clearance);
}

/* Tells whether a courier may send any event, while the epoch of the last check holds. */
bool
listens_hear_all_events(void)
{
	return !has_open_listen && !reloads_are_owed();
}

const Clearance *
listens_clearance(void)
{
	return &clearance;
}
