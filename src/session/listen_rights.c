/*
 * listen_rights.c
 *	  Keeps this backend from hearing what it may no longer listen to.
 *
 * This is the reader's side of privilege.h.  Each listen has the rights of the role that
 * last asked for it.  Like the functions there, these may run a transaction of their own.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "group/membership.h"
#include "privilege/changes.h"
#include "privilege/privilege.h"
#include "privilege/rule_table.h"
#include "session/listen_rights.h"
#include "session/listen_state.h"
#include "session/listen_table.h"

/* The listens were allowed in this version.  None is checked while a transaction adds one. */
static uint64 checked_version;
static uint64 checked_epoch;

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
	for (int i = 0; i < count; i++)
		privilege_require_listener(listens[i]->role,
								   (Span){listens[i]->key.name, listens[i]->key.length});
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
