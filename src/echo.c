/*
 * echo.c
 *	  Keeps a connection that listens both ways from getting a notification twice.
 *
 * If a connection has both LISTEN and a native listen for a channel, what is sent
 * through core comes by both paths.  Neither path can simply be muted: only core
 * has what C callers send, and they do not start and stop at the same point when
 * a listen is added or ended.  So the first copy is passed on and remembered, and
 * the second is dropped.
 *
 * Some have no second copy.  They are forgotten once neither path can still hold
 * one: when the inbox is empty, and core has read its queue to the end.
 */
#include "postgres.h"

#include "commands/async.h"
#include "utils/hsearch.h"

#include "echo.h"
#include "fastnotify.h"
#include "listens.h"
#include "queue.h"

typedef struct Echo
{
	uint64 digest;
	int64 balance; /* copies from the inbox, less those from core */
} Echo;

static HTAB *echoes;

/* Returns true if the other path was first.  "side" is 1 for the inbox and -1 for core. */
static bool
is_echo(Span body, int side, bool expect_other)
{
	uint64 digest;
	Echo *echo;
	bool found;
	bool second;

	if (echoes == NULL)
	{
		HASHCTL control = {.keysize = sizeof(uint64), .entrysize = sizeof(Echo)};

		if (!expect_other)
			return false;
		echoes = hash_create("fastnotify echoes", 16, &control, HASH_ELEM | HASH_BLOBS);
	}

	digest = hash_bytes_extended((const unsigned char *) body.data, body.length, 0);
	echo = hash_search(echoes, &digest, expect_other ? HASH_ENTER : HASH_FIND, &found);
	if (echo == NULL)
		return false;
	if (!found)
		echo->balance = 0;

	second = echo->balance * side < 0;
	if (second || expect_other)
		echo->balance += side;
	if (echo->balance == 0)
		hash_search(echoes, &digest, HASH_REMOVE, NULL);
	return second;
}

/* A sender appends to inboxes before core has its copy, so the other one is there by now. */
bool
echo_from_core(Span body)
{
	return is_echo(body, -1, listens_exist(LISTEN_FAST) && !inbox_is_empty(my_backend_number()));
}

bool
echo_from_inbox(const Message *message, Span body)
{
	if (!listens_exist(LISTEN_CORE))
		return is_echo(body, 1, false);

	/* Core must get past its copy now, or a later LISTEN would bring that up. */
	notifyInterruptPending = true;
	return is_echo(body, 1, listens_kinds(message_channel(message)) & LISTEN_CORE);
}

void
echo_settle(void)
{
	if (echoes != NULL && !notifyInterruptPending && inbox_is_empty(my_backend_number()))
	{
		hash_destroy(echoes);
		echoes = NULL;
	}
}
