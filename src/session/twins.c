/*
 * twins.c
 *	  Keeps a connection that listens both ways from getting a notification twice.
 *
 * If a connection has both LISTEN and a native listen for a channel, or has just run
 * LISTEN, what is sent through core comes by both paths.
 * Neither path can simply be muted: only core
 * has what C callers send, and they do not start and stop at the same point when
 * a listen is added or ended.  So the first copy is passed on and remembered, and
 * the second is dropped.
 *
 * Some have no second copy, and must be forgotten before a later notification
 * with the same sender and text could be taken for one:
 *
 * - A copy from the inbox is committed, so core's turns up in core's next read of
 *   its queue, or never.  That read comes before the client's next command.
 * - When core has a copy, the other is in the inbox already, though maybe behind a
 *   commit in doubt.  So once we reach a message with a stamp from after
 *   that moment, the other copy cannot come.
 */
#include "postgres.h"

#include "commands/async.h"
#include "lib/ilist.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "session/listen_state.h"
#include "session/listen_table.h"
#include "session/twins.h"
#include "store/inbox.h"
#include "store/stamp.h"

/* The remembered copies of equal notifications. */
typedef struct Twins
{
	uint64 digest;
	uint64 copies;
	uint64 unmatched; /* the oldest are matched first */
} Twins;

typedef struct Copy
{
	dlist_node link;
	Twins *twins;
	uint64 expiry; /* a stamp; only for copies from core */
} Copy;

/* What one path has passed on.  All zero if that is nothing. */
typedef struct Path
{
	MemoryContext context;
	HTAB *by_digest;
	dlist_head copies; /* oldest first */
} Path;

static Path from_core;
static Path from_inbox;

static uint64
digest_of(Span body)
{
	return hash_bytes_extended((const unsigned char *) body.data, body.length, 0);
}

static Copy *
remember(Path *path, Span body)
{
	uint64 digest = digest_of(body);
	Copy *copy;
	bool found;

	if (path->context == NULL)
		path->context =
			AllocSetContextCreate(TopMemoryContext, "fastnotify twins", ALLOCSET_DEFAULT_SIZES);
	if (path->by_digest == NULL)
	{
		HASHCTL control = {
			.keysize = sizeof(uint64), .entrysize = sizeof(Twins), .hcxt = path->context};

		path->by_digest =
			hash_create("fastnotify twins", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}

	copy = MemoryContextAllocZero(path->context, sizeof(Copy));
	copy->twins = hash_search(path->by_digest, &digest, HASH_ENTER, &found);
	if (!found)
		*copy->twins = (Twins){.digest = digest};
	copy->twins->copies++;
	copy->twins->unmatched++;
	dlist_push_tail(&path->copies, &copy->link);
	return copy;
}

/* Returns true if this path has passed on a copy that was still without its twin. */
static bool
match(const Path *path, Span body)
{
	uint64 digest;
	Twins *twins;

	if (path->by_digest == NULL)
		return false;
	digest = digest_of(body);
	twins = hash_search(path->by_digest, &digest, HASH_FIND, NULL);
	if (twins == NULL || twins->unmatched == 0)
		return false;
	twins->unmatched--;
	return true;
}

static void
forget_expired(Path *path, uint64 stamp)
{
	while (!dlist_is_empty(&path->copies))
	{
		Copy *copy = dlist_head_element(Copy, link, &path->copies);
		Twins *twins = copy->twins;

		if (stamp < copy->expiry)
			return;
		twins->copies--;
		twins->unmatched = Min(twins->unmatched, twins->copies);
		if (twins->copies == 0)
			hash_search(path->by_digest, &twins->digest, HASH_REMOVE, NULL);
		dlist_delete(&copy->link);
		pfree(copy);
	}
}

static void
forget_all(Path *path)
{
	MemoryContextDelete(path->context);
	*path = (Path){0};
}

bool
twin_from_core(Span body)
{
	if (match(&from_inbox, body))
		return true;
	if ((listens_exist(LISTEN_FAST) || listen_state.has_bridged) &&
		!inbox_is_empty(my_backend_number()))
		remember(&from_core, body)->expiry = stamp_now() + 1;
	return false;
}

bool
twin_from_inbox(const Message *message, Span body, uint64 stamp)
{
	forget_expired(&from_core, stamp);
	if (!message->via_core)
		return false;
	if (match(&from_core, body))
		return true;

	if (listens_exist(LISTEN_CORE))
	{
		/* Core must get past its copy now, or a later LISTEN would bring that up. */
		notifyInterruptPending = true;
		if (listens_kinds(message_channel(message)) & LISTEN_CORE)
			remember(&from_inbox, body);
	}
	return false;
}

void
twins_forget_unneeded(void)
{
	if (from_inbox.context != NULL && !notifyInterruptPending)
		forget_all(&from_inbox);
	if (from_core.context != NULL && inbox_is_empty(my_backend_number()))
		forget_all(&from_core);
}

/* Tells whether copies are remembered, which only deliveries by this backend can expire. */
bool
twins_are_remembered(void)
{
	return from_core.context != NULL || from_inbox.context != NULL;
}
