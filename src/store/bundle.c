/*
 * bundle.c
 *	  Stores together what a transaction sends to channels that have the same listeners.
 *
 * A run for each channel costs the sender much more than a short message does, and each listener
 * then has to merge the runs back into the order in which they were sent.  That is needless if the
 * same inboxes listen on all of these channels.  A message has its channel's name, and readers hand
 * out whatever is in their streams.  So such messages go, in order, into the stream of just one of
 * the channels.  This is a bundle.
 *
 * Successive transactions would still spread a listener's backlog over all its channels.  So a bundle,
 * even of one channel, may take in a host: a channel with the same listeners to which this transaction
 * sends nothing, but where this process has stored an earlier one.  A transaction on few channels does
 * that only while there is backlog.  A host is not announced, so a listen can begin there while the
 * sender is still committing.  It does not get the bundle, but its own messages wait behind it; see
 * find_lowest().
 *
 * The sender bundles channels of one "kind": a hash of their listeners, which it reads without a lock.
 * That is only a guess.  It checks the registrations themselves when it links its runs and takes its
 * stamp, with the locks of all the streams.  If a listen has begun or ended meanwhile, it starts again
 * without bundles.  Each inbox thus gets exactly the messages that it would have got from separate
 * runs, under the same stamp.  model/bundle.pml checks this and the two rules below.
 *
 * What differs is which registration holds them, and that matters only when one ends:
 *
 * - Discarding its backlog would lose messages of other channels, and would miss those of its own
 *   that another registration holds.  So one that has been in a bundle keeps its backlog, and its
 *   owner leaves out what it no longer wants; see registration_end().
 * - A tentative registration must be able to go with all its backlog, and keeps its channel out of
 *   bundles.
 *
 * The streams of prefixes are in no bundle, and the channels of one are matched by the same prefixes.
 * That is only for inbox_details(), which counts each message once by the names of the streams.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/settings.h"
#include "shmem_dir.h"
#include "store/bundle.h"
#include "store/consumer.h"
#include "store/queue_size.h"
#include "store/stamp.h"

/* A transaction with more streams than this takes most of the streams' locks in any case. */
#define MANY_STREAMS (PARTITIONS / 2)

/* These fit into 2,048 slots.  A process that meets more kinds forgets all, and starts again. */
#define MAX_HOSTS 1800

/* Where this process has last stored a bundle of some kind. */
typedef struct Host
{
	uint64 kind;
	const Stream *stream; /* only to compare with: it is not pinned */
	ChannelKey key;		  /* its name is in hosts_context */
	char status;
} Host;

#define SH_PREFIX hosts
#define SH_ELEMENT_TYPE Host
#define SH_KEY_TYPE uint64
#define SH_KEY kind
#define SH_HASH_KEY(tb, key) ((uint32) (key))
#define SH_EQUAL(tb, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

static MemoryContext hosts_context;
static hosts_hash *hosts;

/* The first append that has some kind. */
typedef struct FirstAppend
{
	uint64 kind;
	int index;
	char status;
} FirstAppend;

#define SH_PREFIX firsts
#define SH_ELEMENT_TYPE FirstAppend
#define SH_KEY_TYPE uint64
#define SH_KEY kind
#define SH_HASH_KEY(tb, key) ((uint32) (key))
#define SH_EQUAL(tb, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* For bundle_confirm(), which cannot allocate: the inboxes that listen on the first stream. */
static bool *is_listener;

/* Returns what an inbox or a prefix, known by some number, adds to the kind of a channel. */
uint64
bundle_term(uint64 number)
{
	/* Each step spreads some bits over the others, and none makes two terms equal. */
	number *= UINT64CONST(0x9E3779B97F4A7C15);
	number = (number ^ number >> 32) * UINT64CONST(0x9E3779B97F4A7C15);
	return number ^ number >> 32;
}

/*
 * Returns the kind of a channel, given what registry_lookup() has found for it.  That is a sum over its
 * listeners and its prefixes, or NO_BUNDLE if nobody listens on it by name.
 */
uint64
bundle_kind(Stream *const *matches, int count)
{
	uint64 kind;

	if (count == 0 || registry_key(matches[0])->is_prefix)
		return NO_BUNDLE;
	kind = pg_atomic_read_u64(&matches[0]->listener_sum);
	for (int i = 1; i < count; i++)
		kind += bundle_term((uintptr_t) matches[i]);
	return kind;
}

/* Adds an append that is alone to the bundle of an earlier one. */
void
bundle_add(StreamAppend *appends, int first, int added)
{
	if (is_listener == NULL)
		is_listener = MemoryContextAllocZero(TopMemoryContext, inbox_count() * sizeof(bool));
	appends[added].bundle = first;
	appends[added].next_in_bundle = appends[first].next_in_bundle;
	appends[first].next_in_bundle = added;
}

/* Joins the appends that seem to have the same listeners.  Each must be a bundle of its own so far. */
void
bundles_form(StreamAppend *appends, int count)
{
	firsts_hash *firsts;

	if (count < 2)
		return;
	firsts = firsts_create(CurrentMemoryContext, 8, NULL);
	for (int i = 0; i < count; i++)
	{
		FirstAppend *first;
		bool found;

		if (appends[i].kind == NO_BUNDLE)
			continue;
		first = firsts_insert(firsts, appends[i].kind, &found);
		if (found)
			bundle_add(appends, first->index, i);
		else
			first->index = i;
	}
	firsts_destroy(firsts);
}

/*
 * Guesses, without a lock, whether a stream's listeners are far behind.  If they keep up, small
 * transactions on different channels had better not share a stream and its lock.
 */
static bool
seems_behind(Stream *stream)
{
	return !dlist_is_empty(&stream->runs) && queue_size_at_most() > SETTING_BYTES(queue_memory) / 8;
}

/*
 * Pins a host's stream, and returns it if it can still serve.  Its listeners and prefixes may have
 * changed since it was remembered.
 */
static Stream *
pin_host(const Host *host)
{
	Stream *matches[MAX_MATCHES];
	int nmatches = registry_lookup(&host->key, matches);
	bool can_serve = bundle_kind(matches, nmatches) == host->kind && matches[0] == host->stream;

	for (int i = can_serve ? 1 : 0; i < nmatches; i++)
		registry_unpin(matches[i]);
	return can_serve ? matches[0] : NULL;
}

static void
remember_host(uint64 kind, const Stream *stream)
{
	const ChannelKey *key = registry_key(stream);
	bool is_known;
	char *room;
	Host *host;

	if (hosts_context == NULL)
		hosts_context =
			AllocSetContextCreate(TopMemoryContext, "fastnotify hosts", ALLOCSET_SMALL_SIZES);
	if (hosts == NULL || hosts->members == MAX_HOSTS)
	{
		hosts = NULL;
		MemoryContextReset(hosts_context);
		hosts = hosts_create(hosts_context, 8, NULL);
	}

	/* The name's room comes first, so that an error leaves no entry without one. */
	room = MemoryContextAlloc(hosts_context, key->length + 1);
	host = hosts_insert(hosts, kind, &is_known);
	if (is_known)
		pfree(unconstify(char *, host->key.name));
	host->stream = stream;
	channel_key_copy(&host->key, key, room);
}

/*
 * Returns a host, pinned, for the bundle that starts at an append, or NULL.  As within a bundle, the
 * stream that lies lowest wins, so that all senders soon agree on one.
 */
Stream *
bundle_find_host(const StreamAppend *appends, int count, int first)
{
	Stream *lowest = appends[first].stream;
	uint64 kind = appends[first].kind;
	Stream *stream;
	const Host *host;

	if (appends[first].bundle != first || kind == NO_BUNDLE ||
		(count <= MANY_STREAMS && !seems_behind(lowest)))
		return NULL;
	host = hosts != NULL ? hosts_lookup(hosts, kind) : NULL;
	for (int i = appends[first].next_in_bundle; i != 0; i = appends[i].next_in_bundle)
		lowest = Min(lowest, appends[i].stream);

	if (host != NULL && host->stream < lowest && (stream = pin_host(host)) != NULL)
		return stream;
	if (host == NULL || host->stream != lowest)
		remember_host(kind, lowest);
	return NULL;
}

/*
 * Gives the first append of each bundle the stream that lies lowest in memory.  Bundles of similar
 * channels thus go to the same stream, in whatever order they are sent, and make one long backlog.
 */
void
bundles_choose_streams(StreamAppend *appends, int count)
{
	for (StreamAppend *append = appends; append < appends + count; append++)
	{
		StreamAppend *first = &appends[append->bundle];
		Stream *stream = append->stream;
		Tally sent = append->sent;

		if (stream >= first->stream)
			continue;
		append->stream = first->stream;
		append->sent = first->sent;
		first->stream = stream;
		first->sent = sent;
	}
}

static void
mark_listeners(Stream *stream, bool mark)
{
	foreach_registration(registration, stream)
	{
		if (registration->end == NO_END)
			is_listener[registration->intake->inbox] = mark;
	}
}

/* Tells whether a stream has so many listeners, all marked.  No inbox listens twice on one stream. */
static bool
confirm_stream(Stream *stream, uint32 listeners)
{
	Assert(LWLockHeldByMeInMode(stream_lock(stream), LW_EXCLUSIVE));
	foreach_registration(registration, stream)
	{
		if (registration->end != NO_END)
			continue;
		if (registration->tentative_for != 0 || !is_listener[registration->intake->inbox])
			return false;
		registration->is_bundled = true;
	}
	return pg_atomic_read_u32(&stream->listeners) == listeners;
}

static bool
share_a_proof(const Stream *one, const Stream *other)
{
	return one->listeners_proof != NO_PROOF && one->listeners_proof == other->listeners_proof;
}

/*
 * Tells whether all streams of a bundle have the same listeners, and tells their registrations that
 * they are in one.  It does no harm if some are told in vain.  Cannot fail.
 *
 * Going through the registrations is a miss of the cache for each.  So streams that have been found
 * alike get the same number, their proof, and keep it until a listen begins or ends there.  A number
 * is never given to other listeners.  Of two that stand for the same ones, the higher spreads.
 */
bool
bundle_confirm(const StreamAppend *appends, int first)
{
	Stream *stream = appends[first].stream;
	uint32 listeners = pg_atomic_read_u32(&stream->listeners);
	int next = appends[first].next_in_bundle;
	bool is_same;

	while (next != 0 && share_a_proof(stream, appends[next].stream))
		next = appends[next].next_in_bundle;
	if (next == 0)
		return true;

	mark_listeners(stream, true);
	for (is_same = confirm_stream(stream, listeners); next != 0 && is_same;
		 next = appends[next].next_in_bundle)
	{
		Stream *other = appends[next].stream;
		uint64 proof = Max(stream->listeners_proof, other->listeners_proof);

		if (!share_a_proof(stream, other) && (is_same = confirm_stream(other, listeners)))
			stream->listeners_proof = other->listeners_proof =
				proof != NO_PROOF ? proof : stamp_take();
	}
	mark_listeners(stream, false);
	return is_same;
}
