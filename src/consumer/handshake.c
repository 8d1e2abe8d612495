/*
 * handshake.c
 *	  What any kind of consumer does to start listening.
 *
 * This is the listener's side of the protocol in inflight.h.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/test_step.h"
#include "consumer/handshake.h"
#include "store/inflight.h"

static List *guards;

/* Registers a guard, while the library is being preloaded. */
void
handshake_add_guard(const ListenGuard *guard)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	guards = lappend(guards, unconstify(ListenGuard *, guard));
	MemoryContextSwitchTo(caller);
}

/* Raises an error if this channel or prefix cannot be listened on. */
void
handshake_check(const ChannelKey *key)
{
	ListCell *cell;

	foreach(cell, guards)
		((const ListenGuard *) lfirst(cell))->check(key);
}

/* Waits for the senders that may have missed some new registrations. */
void
handshake_complete(const List *interests)
{
	ListCell *cell;

	test_step("listen-registered");
	foreach(cell, guards)
		((const ListenGuard *) lfirst(cell))->confirm(interests);
	inflight_await(interests);
	test_step("listen-waited");
}
