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
 * The sender forms bundles from sums that it reads without a lock, which is only a guess.  It checks
 * the registrations themselves when it links its runs and takes its stamp, with the locks of all the
 * streams.  If a listen has begun or ended meanwhile, it starts again without bundles.  Each inbox
 * thus gets exactly the messages that it would have got from separate runs, under the same stamp.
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

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "store/bundle.h"
#include "store/consumer.h"

/* The first append that has some listeners and prefixes. */
typedef struct FirstAppend
{
	uint64 sum;
	int index;
	char status;
} FirstAppend;

#define SH_PREFIX firsts
#define SH_ELEMENT_TYPE FirstAppend
#define SH_KEY_TYPE uint64
#define SH_KEY sum
#define SH_HASH_KEY(tb, key) murmurhash32((uint32) (key))
#define SH_EQUAL(tb, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* For bundle_confirm(), which cannot allocate: the inboxes that listen on the first stream. */
static bool *is_listener;

/* Joins the appends that seem to have the same listeners.  Each must be a bundle of its own so far. */
void
bundles_form(StreamAppend *appends, int count)
{
	firsts_hash *firsts;

	if (count < 2)
		return;
	if (is_listener == NULL)
		is_listener = MemoryContextAllocZero(TopMemoryContext, inbox_count() * sizeof(bool));

	firsts = firsts_create(CurrentMemoryContext, 8, NULL);
	for (int i = 0; i < count; i++)
	{
		FirstAppend *first;
		bool found;

		if (appends[i].matches == NO_BUNDLE)
			continue;
		first = firsts_insert(
			firsts, pg_atomic_read_u64(&appends[i].stream->listener_sum) + appends[i].matches,
			&found);
		if (!found)
		{
			first->index = i;
			continue;
		}
		appends[i].bundle = first->index;
		appends[i].next_in_bundle = appends[first->index].next_in_bundle;
		appends[first->index].next_in_bundle = i;
	}
	firsts_destroy(firsts);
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

/*
 * Tells whether all streams of a bundle have the same listeners, and tells their registrations that
 * they are in one.  It does no harm if some are told in vain.  Cannot fail.
 */
bool
bundle_confirm(const StreamAppend *appends, int first)
{
	Stream *stream = appends[first].stream;
	uint32 listeners = pg_atomic_read_u32(&stream->listeners);
	bool is_same;

	mark_listeners(stream, true);
	is_same = confirm_stream(stream, listeners);
	for (int i = appends[first].next_in_bundle; i != 0 && is_same; i = appends[i].next_in_bundle)
		is_same = confirm_stream(appends[i].stream, listeners);
	mark_listeners(stream, false);
	return is_same;
}
