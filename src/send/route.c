/*
 * route.c
 *	  Works out which streams get which of a transaction's notifications.
 *
 * This looks at channels and prefixes, never at listeners, so its time and memory follow the size
 * of the transaction.  Everything is in the current memory context.
 */
#include "postgres.h"

#include "base/compat.h"
#include "send/route.h"
#include "shmem_dir.h"
#include "store/bundle.h"
#include "store/frames.h"
#include "store/run.h"
#include "store/stream.h"

/* Maps a message to its route, or a stream to its append. */
typedef struct IndexEntry
{
	const void *key;
	int index;
	uint32 hash;
	char status;
} IndexEntry;

#define SH_PREFIX routes
#define SH_ELEMENT_TYPE IndexEntry
#define SH_KEY_TYPE const void *
#define SH_KEY key
#define SH_HASH_KEY(tb, key) span_hash(message_channel(key))
#define SH_EQUAL(tb, a, b) same_route(a, b)
#define SH_GET_HASH(tb, entry) (entry)->hash
#define SH_STORE_HASH
#define SH_FILLFACTOR 0.6
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

#define SH_PREFIX streams
#define SH_ELEMENT_TYPE IndexEntry
#define SH_KEY_TYPE const void *
#define SH_KEY key
#define SH_HASH_KEY(tb, key) registry_key(key)->hash
#define SH_EQUAL(tb, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

/* The appends of each route: those of route r are targets[starts[r]] up to targets[starts[r + 1]]. */
typedef struct Targets
{
	int *starts;
	int *targets;
	int count;
	streams_hash *streams; /* those that may turn up again */
} Targets;

/* The streams that are pinned and not yet in an append, for route_release() after an error. */
static Stream *matches[MAX_MATCHES];
static int nmatches;

/* Makes room for one more element in an array that has "count" of them. */
static void *
grow(void *array, int count, Size element)
{
	if (count == 0)
		return palloc(element);
	if ((count & (count - 1)) == 0)
		return repalloc_huge(array, (Size) count * 2 * element);
	return array;
}

/* Fills in the samples and each message's route.  "routing" must be all zeroes. */
void
route_find_channels(const Mailing *mailing, Routing *routing)
{
	routes_hash *known = NULL; /* made when a second channel turns up */
	const Message *previous = NULL;

	foreach_message(message, mailing)
	{
		bool found = false;

		if (previous != NULL && same_route(previous, message))
		{
			message->route = previous->route;
			continue;
		}
		message->route = routing->nsamples;
		if (previous != NULL)
		{
			IndexEntry *entry;

			CHECK_FOR_INTERRUPTS();
			if (known == NULL)
			{
				known = routes_create(CurrentMemoryContext, 16, NULL);
				routes_insert(known, routing->samples[0], &found)->index = 0;
			}
			entry = routes_insert(known, message, &found);
			message->route = entry->index = found ? entry->index : routing->nsamples;
		}
		if (!found)
		{
			routing->samples = grow(routing->samples, routing->nsamples, sizeof(Message *));
			routing->samples[routing->nsamples++] = message;
			routing->has_both_paths |= message->is_copy != routing->samples[0]->is_copy;
		}
		previous = message;
	}
	if (known != NULL)
		routes_destroy(known);
}

/* Gives the last of the matches an append, and returns its index. */
static int
add_append(Routing *routing)
{
	Stream *stream = matches[nmatches - 1];
	int index = routing->nappends;

	routing->appends = grow(routing->appends, index, sizeof(StreamAppend));
	routing->selections = grow(routing->selections, index, sizeof(Selection));
	routing->appends[index] = (StreamAppend){.stream = stream, .bundle = index};
	routing->selections[index] =
		(Selection){.takes_copies = pg_atomic_read_u32(&stream->copy_takers) > 0};
	routing->nappends++;
	nmatches--;
	return index;
}

/* Returns a stream's entry among those that may turn up again, and makes one if need be. */
static IndexEntry *
note_stream(Targets *targets, Stream *stream, bool *is_known)
{
	if (targets->streams == NULL)
		targets->streams = streams_create(CurrentMemoryContext, 16, NULL);
	return streams_insert(targets->streams, stream, is_known);
}

/* Takes the last of the matches, and returns the index of its append. */
static int
take_match(Routing *routing, Targets *targets)
{
	Stream *stream = matches[nmatches - 1];

	/* A stream turns up again if it is a prefix's, or its channel is sent by both paths. */
	if (routing->nsamples > 1 && (registry_key(stream)->is_prefix || routing->has_both_paths))
	{
		bool found;
		IndexEntry *entry = note_stream(targets, stream, &found);

		if (found)
		{
			registry_unpin(matches[--nmatches]);
			return entry->index;
		}
		entry->index = routing->nappends;
	}
	return add_append(routing);
}

static void
form_bundles(Routing *routing, Targets *targets)
{
	int own = routing->nappends;
	int noted = 0;

	bundles_form(routing->appends, own);
	for (int i = 0; i < own; i++)
	{
		bool is_taken = false;
		int host;

		if ((matches[0] = bundle_find_host(routing->appends, own, i)) == NULL)
			continue;
		nmatches = 1;

		/* Two appends may not share a stream.  If listens change meanwhile, it can be of two kinds. */
		if (own > 1)
		{
			while (noted < own)
				note_stream(targets, routing->appends[noted++].stream, &is_taken);
			note_stream(targets, matches[0], &is_taken);
		}
		if (is_taken)
		{
			registry_unpin(matches[--nmatches]);
			continue;
		}
		host = add_append(routing);
		bundle_add(routing->appends, i, host);
	}
}

static void
select_message(Routing *routing, int index, const Message *message)
{
	StreamAppend *append = &routing->appends[index];
	StreamAppend *storing = &routing->appends[append->bundle];
	Selection *selection = &routing->selections[append->bundle];

	append->sent.count++;
	append->sent.bytes += message_bytes(message);
	if (message->is_copy && !routing->selections[index].takes_copies)
		return;
	storing->stored.count++;
	storing->stored.bytes += message_bytes(message);
	selection->size += message_size(message);

	if (selection->nranges == 0 || selection->ranges[selection->nranges - 1].end != message)
	{
		selection->ranges = grow(selection->ranges, selection->nranges, sizeof(MessageRange));
		selection->ranges[selection->nranges++].first = message;
	}
	selection->ranges[selection->nranges - 1].end = message_after(message);
}

/* Looks each channel up once, and fills in the rest of "routing".  It must have no appends. */
void
route_find_streams(const Mailing *mailing, Routing *routing, ChannelTest is_heard_elsewhere,
				   bool may_bundle)
{
	Targets targets = {palloc_extended((routing->nsamples + 1) * sizeof(int), MCXT_ALLOC_HUGE)};

	for (int route = 0; route < routing->nsamples; route++)
	{
		ChannelKey key;
		uint64 kind;

		CHECK_FOR_INTERRUPTS();
		targets.starts[route] = targets.count;
		channel_key_init(&key, mailing->dbid, message_channel(routing->samples[route]), false);
		nmatches = registry_lookup(&key, matches);
		kind = may_bundle ? bundle_kind(matches, nmatches) : NO_BUNDLE;
		for (; nmatches > 0; targets.count++)
		{
			targets.targets = grow(targets.targets, targets.count, sizeof(int));
			targets.targets[targets.count] = take_match(routing, &targets);
		}

		/* The channel's own stream has been taken last. */
		if (kind != NO_BUNDLE)
			routing->appends[targets.targets[targets.count - 1]].kind = kind;
	}
	targets.starts[routing->nsamples] = targets.count;
	form_bundles(routing, &targets);

	routing->sent = routing->sent_copies = routing->unheard = 0;
	routing->last_unheard = NULL;
	foreach_message(message, mailing)
	{
		int first = targets.starts[message->route];
		int end = targets.starts[message->route + 1];

		routing->sent++;
		routing->sent_copies += message->is_copy;
		if (first == end &&
			!(is_heard_elsewhere != NULL && is_heard_elsewhere(message_channel(message))))
		{
			routing->unheard++;
			routing->last_unheard = message;
		}
		for (int i = first; i < end; i++)
			select_message(routing, targets.targets[i], message);
	}
	bundles_choose_streams(routing->appends, routing->nappends);
}

/* Returns about what an append adds to the queue's size. */
uint64
route_append_size(const Routing *routing, int append)
{
	uint64 count = routing->appends[append].stored.count;

	return count == 0 ? 0 : frames_max_size(count, routing->selections[append].size) + sizeof(Run);
}

/* Unpins the streams, also after an error in routing.  Cannot fail. */
void
route_release(Routing *routing)
{
	while (nmatches > 0)
		registry_unpin(matches[--nmatches]);
	while (routing->nappends > 0)
		registry_unpin(routing->appends[--routing->nappends].stream);
}
