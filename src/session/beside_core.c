/*
 * beside_core.c
 *	  Delivers once, and in order, what comes both through core and through the inbox.
 *
 * A NOTIFY that is not accelerated is given to core, which serves the LISTEN clients.  All other
 * consumers get a copy by the fast path.  To the store, a copy is only a flag on a message, which
 * it leaves out unless a registration of the stream takes copies.  This file decides which of a
 * connection's listens do, and what its client gets.
 *
 * A native listen always takes copies, and a LISTEN normally takes none.  But a new LISTEN must
 * hear from its statement on, while core may hear only from its commit.  So it takes copies during
 * its transaction.  If any have come, it is "bridged": it goes on taking them until its inbox has
 * been empty.  Otherwise a later notification that only core has could be mistaken for the second
 * arrival of an equal one, and be dropped.
 *
 * A bridged LISTEN, or a channel that is listened on both ways, thus gets "twins": the same
 * notification by both paths.  Neither path can simply be muted.  Only core has what C callers
 * send, and the two do not start and stop at the same point when a listen is added or ended.  So
 * the first to arrive is passed on and remembered, and the second is dropped.
 *
 * Some have no twin, and must be forgotten before a later notification with the same sender and
 * text could be taken for one:
 *
 * - What comes from the inbox is committed, so its twin turns up in core's next read of its queue,
 *   or never.  That read comes before the client's next command.
 * - When something comes from core, its twin is in the inbox already, though maybe behind a sender
 *   that is still committing.  So once we reach a message with a stamp from after that moment,
 *   the twin cannot come.
 */
#include "postgres.h"

#include "commands/async.h"
#include "lib/ilist.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/installed.h"
#include "session/beside_core.h"
#include "session/listen_state.h"
#include "session/listen_table.h"
#include "store/inbox.h"
#include "store/registration.h"
#include "store/stamp.h"

/* The remembered arrivals of equal notifications. */
typedef struct Twins
{
	uint64 digest;
	uint64 arrivals;
	uint64 unmatched; /* the oldest are matched first */
} Twins;

typedef struct Arrival
{
	dlist_node link;
	Twins *twins;
	uint64 expiry; /* a stamp; only for those from core */
} Arrival;

/* What one path has passed on.  All zero if that is nothing. */
typedef struct Path
{
	MemoryContext context;
	HTAB *by_digest;
	dlist_head arrivals; /* oldest first */
} Path;

static Path from_core;
static Path from_inbox;

static bool has_bridged; /* may some LISTEN be bridged? */

static uint64
digest_of(Span body)
{
	return hash_bytes_extended((const unsigned char *) body.data, body.length, 0);
}

static Arrival *
remember(Path *path, Span body)
{
	uint64 digest = digest_of(body);
	Arrival *arrival;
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

	arrival = MemoryContextAllocZero(path->context, sizeof(Arrival));
	arrival->twins = hash_search(path->by_digest, &digest, HASH_ENTER, &found);
	if (!found)
		*arrival->twins = (Twins){.digest = digest};
	arrival->twins->arrivals++;
	arrival->twins->unmatched++;
	dlist_push_tail(&path->arrivals, &arrival->link);
	return arrival;
}

/* Returns true if this path has passed on a notification that was still without its twin. */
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
	while (!dlist_is_empty(&path->arrivals))
	{
		Arrival *arrival = dlist_head_element(Arrival, link, &path->arrivals);
		Twins *twins = arrival->twins;

		if (stamp < arrival->expiry)
			return;
		twins->arrivals--;
		twins->unmatched = Min(twins->unmatched, twins->arrivals);
		if (twins->arrivals == 0)
			hash_search(path->by_digest, &twins->digest, HASH_REMOVE, NULL);
		dlist_delete(&arrival->link);
		pfree(arrival);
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
	if ((listens_exist(LISTEN_FAST) || has_bridged) && !inbox_is_empty(my_backend_number()))
		remember(&from_core, body)->expiry = stamp_next();
	return false;
}

bool
twin_from_inbox(const Message *message, Span body, uint64 stamp)
{
	forget_expired(&from_core, stamp);
	if (!message->is_copy)
		return false;
	if (match(&from_core, body))
		return true;

	if (listens_exist(LISTEN_CORE))
	{
		/* Core must get past the original now, or a later LISTEN would bring that up. */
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

/* Tells whether arrivals are remembered, which only deliveries by this backend can expire. */
bool
twins_are_remembered(void)
{
	return from_core.context != NULL || from_inbox.context != NULL;
}

/* Tells whether a listen that is gaining this kind must take copies from now on. */
bool
beside_core_needs_copies(const Listen *listen, int kind)
{
	if (kind != LISTEN_CORE)
		return true;
	return !(listen->kinds & LISTEN_CORE) && extension_is_installed() &&
		   !(CORE_HEARS_FROM_STATEMENT && listens_exist(LISTEN_CORE));
}

static void
set_takes_copies(Listen *listen, bool takes_copies)
{
	listen->hears_copies = takes_copies;
	registration_set_takes_copies(listen->registration, takes_copies);
}

/*
 * Decides whether a listen goes on taking copies, as its transaction ends and leaves it with these
 * kinds.  Core knows of a new LISTEN by now.  Cannot fail.
 */
void
beside_core_settle(Listen *listen, int kinds)
{
	bool is_bridged = !(kinds & LISTEN_FAST) && listen->registration->takes_copies &&
					  (!(listen->kinds & LISTEN_CORE) || has_bridged) &&
					  !registration_is_empty(listen->registration);

	has_bridged |= is_bridged;
	set_takes_copies(listen, (kinds & LISTEN_FAST) || is_bridged);
}

/* Tells whether the inbox may have copies from before core knew of a LISTEN. */
bool
beside_core_inbox_is_older(void)
{
	return has_bridged;
}

/* Forgets what can have no twin any more, and then leaves the bridged LISTENs to core. */
void
beside_core_after_round(void)
{
	HASH_SEQ_STATUS scan;
	Listen *listen;

	twins_forget_unneeded();
	if (!has_bridged || !inbox_is_empty(my_backend_number()) || twins_are_remembered())
		return;
	has_bridged = false;
	if (listen_state.table.hash == NULL)
		return;
	hash_seq_init(&scan, listen_state.table.hash);
	while ((listen = hash_seq_search(&scan)) != NULL)
		if (listen->kinds == LISTEN_CORE && listen->hears_copies)
			set_takes_copies(listen, false);
}

/* Notes that the last listen has ended. */
void
beside_core_reset(void)
{
	has_bridged = false;
}
