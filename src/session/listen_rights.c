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
#include "privilege/privilege.h"
#include "privilege/rule_table.h"
#include "session/listen_rights.h"
#include "session/listen_state.h"
#include "session/listen_table.h"

/* Ends the connection if it listens by name, or is in a group, where it no longer may. */
void
listens_check_rights(void)
{
	uint64 version = privilege_version();
	HASH_SEQ_STATUS scan;
	Listen *listen;

	if (version == listen_state.rights_checked)
		return;
	if (privilege_rules_exist())
	{
		/* A check may run a transaction, whose end must not find a scan under way. */
		MemoryContext context =
			AllocSetContextCreate(TopMemoryContext, "fastnotify check", ALLOCSET_DEFAULT_SIZES);
		MemoryContext caller = MemoryContextSwitchTo(context);
		List *listens = NIL;
		ListCell *cell;

		if (listen_state.table.hash != NULL)
		{
			hash_seq_init(&scan, listen_state.table.hash);
			while ((listen = hash_seq_search(&scan)) != NULL)
				if (listen->kinds != 0 && !listen->key.is_prefix)
					listens = lappend(listens, listen);
		}
		MemoryContextSwitchTo(caller);
		foreach(cell, listens)
		{
			listen = lfirst(cell);
			privilege_require_listener(listen->role, (Span){listen->key.name, listen->key.length});
		}
		MemoryContextDelete(context);
		groups_visit(privilege_require_listener);
	}
	listen_state.rights_checked = version;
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
