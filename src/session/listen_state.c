/*
 * listen_state.c
 *	  What this backend listens on now.
 */
#include "postgres.h"

#include "base/compat.h"
#include "session/listen_state.h"
#include "store/inbox.h"

ListenState listen_state;

int
listens_kinds(Span channel)
{
	const Listen *listen = listen_table_find_name(&listen_state.table, channel, false);

	return listen == NULL ? 0 : listen->kinds;
}

/* The names of the channels that are listened on in one of these ways. */
List *
listens_channels(int kinds)
{
	List *names = NIL;
	HASH_SEQ_STATUS scan;
	Listen *listen;

	if (listen_state.table.hash == NULL)
		return NIL;
	hash_seq_init(&scan, listen_state.table.hash);
	while ((listen = hash_seq_search(&scan)) != NULL)
		if ((listen->kinds & kinds) && !listen->key.is_prefix)
			names = lappend(names, unconstify(char *, listen->key.name));
	return names;
}

/* Forgets the listens that have ended, once the inbox has nothing for them. */
void
listens_forget_ended(void)
{
	if (listen_state.ended.hash != NULL && inbox_is_empty(my_backend_number()))
		listen_table_clear(&listen_state.ended);
}

/*
 * Tells whether a message in the inbox is for the client.  It may not be if its listen has ended,
 * or if it is a copy that was stored for another listener of its channel.
 */
bool
listens_accept(const Message *message, uint64 stamp)
{
	return (stamp >= listen_state.last_change && !message->is_copy) ||
		   listen_table_hears(&listen_state.table, &listen_state.ended, message, stamp);
}
