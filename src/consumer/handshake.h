/*
 * handshake.h
 *	  What any kind of consumer does to start listening.
 *
 * At the statement that listens, it calls handshake_check() for each channel, registers them,
 * and calls handshake_complete().  Each notifying transaction is then visible to the next
 * snapshot, or reaches the registrations.
 */
#ifndef FASTNOTIFY_HANDSHAKE_H
#define FASTNOTIFY_HANDSHAKE_H

#include "nodes/pg_list.h"

#include "base/message.h"

/* Lets a higher layer refuse listens.  The callbacks raise an error to do so. */
typedef struct ListenGuard
{
	/* Called for each channel or prefix at the statement that listens. */
	void (*check)(const ChannelKey *key);

	/* Called with the Interests again, once they are registered. */
	void (*confirm)(const List *interests);
} ListenGuard;

extern void handshake_add_guard(const ListenGuard *guard);
extern void handshake_check(const ChannelKey *key);
extern void handshake_complete(const List *interests);

#endif
