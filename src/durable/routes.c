/*
 * routes.c
 *	  Tells a sender which durable subscriptions want a channel.
 *
 * The table of channels is the only registry, and each process caches what it has found
 * there.  Whoever changes the table raises a version number in shared memory at once, and a
 * sender reads that number after it has announced itself.  So either the sender finds a new
 * row, or the subscriber finds the sender and waits for it; see inflight.h.
 *
 * Most channels have no durable subscription.  A process that keeps missing the cache reads
 * all names into a Bloom filter, once they are few compared with its misses, and then rarely
 * needs the table to rule a channel out.  The filter also shows that a channel is wanted only for
 * its prefixes.  All such channels share the cache's entry for the longest one.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "base/hash_allocator.h"
#include "base/name_filter.h"
#include "base/shared.h"
#include "base/test_step.h"
#include "durable/routes.h"

/* Databases that share a version only empty each other's caches. */
#define NUM_VERSIONS 64

/* The cache is emptied when it has more than this. */
#define MAX_CACHE_BYTES (4 * 1024 * 1024)

/* Bounds the names that are read at once.  Their filter takes a megabyte. */
#define MAX_NAMES (256 * 1024)

typedef struct CachedRoute
{
	Span channel;
	const Matches *matches;
	char status;
} CachedRoute;

#define SH_PREFIX cache
#define SH_ELEMENT_TYPE CachedRoute
#define SH_KEY_TYPE Span
#define SH_KEY channel
#define SH_HASH_KEY(tb, key) span_hash(key)
#define SH_EQUAL(tb, a, b) spans_equal(a, b)
#define SH_USE_NONDEFAULT_ALLOCATOR
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

DEFINE_HASH_ALLOCATOR(cache);

static pg_atomic_uint64 *versions;

static MemoryContext context;
static struct
{
	uint64 version; /* zero unless the rest is valid */
	bool has_table;
	bool has_rows;
	bool has_prefixes;
	int misses;
	cache_hash *routes;
	NameFilter *filter; /* of all channels and prefixes, or NULL */
} cached;

/*
 * What was found since the last refresh, and cannot be cached.  A second look could find other
 * subscriptions, which would then get only part of a transaction.  It is in TopTransactionContext.
 */
static cache_hash *passing_routes;

static const Matches no_matches = {.is_settled = true};

static void
set_up_shmem(bool is_new)
{
	versions = shared_struct("fastnotify durable routes", NUM_VERSIONS * sizeof(pg_atomic_uint64));
	for (int i = 0; i < NUM_VERSIONS && is_new; i++)
		pg_atomic_init_u64(&versions[i], 1);
}

const Module routes_module = {.set_up_shmem = set_up_shmem};

/* Makes this database's senders look at the table again.  Cannot fail. */
void
routes_invalidate(void)
{
	pg_atomic_add_fetch_u64(&versions[MyDatabaseId % NUM_VERSIONS], 1);
}

static bool
cache_is_full(void)
{
	return MemoryContextMemAllocated(context, false) > MAX_CACHE_BYTES;
}

/*
 * Brings the cache up to date, which ends the life of all earlier results.  Returns false if
 * no channel has a durable subscription.
 */
bool
routes_refresh(void)
{
	uint64 version = pg_atomic_read_u64(&versions[MyDatabaseId % NUM_VERSIONS]);
	Relation table;

	passing_routes = NULL;
	if (likely(version == cached.version && (!cached.has_rows || !cache_is_full())))
		return cached.has_rows;

	memset(&cached, 0, sizeof(cached));
	if (context != NULL)
		MemoryContextReset(context);

	/* The tables may be new.  They are read after the version. */
	pg_read_barrier();
	AcceptInvalidationMessages();
	if ((table = stored_table_try_open(TABLE_CHANNELS, AccessShareLock)) != NULL)
	{
		cached.has_table = true;
		cached.has_prefixes = channel_rows_sample(table, true, 1) != NIL;
		cached.has_rows = cached.has_prefixes || channel_rows_sample(table, false, 1) != NIL;
		table_close(table, AccessShareLock);
	}
	if (cached.has_rows)
	{
		if (context == NULL)
			context = AllocSetContextCreate(TopMemoryContext, "fastnotify durable routes",
											ALLOCSET_SMALL_SIZES);
		cached.routes = cache_create(context, 16, NULL);
	}
	cached.version = version;
	return cached.has_rows;
}

/* Refreshes the cache, and tells whether the table of channels existed when it was filled. */
bool
routes_have_table(void)
{
	return routes_refresh() || cached.has_table;
}

static void
add_to_filter(const List *names, bool is_prefix)
{
	ListCell *cell;

	foreach(cell, names)
		name_filter_add(cached.filter, cstring_span(lfirst(cell)), is_prefix);
}

/* Makes the filter, unless there are more than so many names. */
static void
try_to_make_filter(Relation table, int max_count)
{
	List *channels = channel_rows_sample(table, false, max_count + 1);
	List *prefixes = channel_rows_sample(table, true, max_count + 1);
	int count = list_length(channels) + list_length(prefixes);

	if (count > max_count)
		return;
	cached.filter = name_filter_create(context, count);
	add_to_filter(channels, false);
	add_to_filter(prefixes, true);
}

static int
compare_matches(const void *a, const void *b)
{
	const Match *first = a;
	const Match *second = b;

	if (first->id != second->id)
		return first->id < second->id ? -1 : 1;
	return (first->change > second->change) - (first->change < second->change);
}

/* Sorts matches, and drops those that add nothing to the one before. */
static void
normalize(Matches *matches)
{
	int kept = 1;

	if (matches->count < 2)
		return;
	qsort(matches->items, matches->count, sizeof(Match), compare_matches);
	for (int i = 1; i < matches->count; i++)
	{
		const Match *last = &matches->items[kept - 1];

		if (matches->items[i].id != last->id ||
			(last->change != 0 && matches->items[i].change != last->change))
			matches->items[kept++] = matches->items[i];
	}
	matches->count = kept;
}

static const Matches *
copy_matches(const Matches *matches, MemoryContext target)
{
	Matches *copy;

	if (matches->count == 0)
		return &no_matches;
	copy = MemoryContextAlloc(target, sizeof(Matches) + matches->count * sizeof(Match));
	*copy = *matches;
	copy->items = memcpy(copy + 1, matches->items, matches->count * sizeof(Match));
	return copy;
}

/* Enters a copy of what was found into a hash table, and returns that copy. */
static const Matches *
remember(cache_hash *routes, Span channel, const Matches *matches)
{
	bool found;

	matches = copy_matches(matches, routes->ctx);
	channel.data =
		memcpy(MemoryContextAlloc(routes->ctx, channel.length), channel.data, channel.length);
	cache_insert(routes, channel, &found)->matches = matches;
	return matches;
}

static const CachedRoute *
recall(Span channel)
{
	const CachedRoute *entry = cache_lookup(cached.routes, channel);

	return entry == NULL && passing_routes != NULL ? cache_lookup(passing_routes, channel) : entry;
}

/*
 * Returns the subscriptions that want a channel, in the order of their ids.  One comes more
 * than once only if several uncommitted changes add the channel to it.  The transaction must have
 * called routes_refresh(), and the answer stays the same until it does so again.
 */
const Matches *
routes_find(Span channel)
{
	const CachedRoute *entry;
	const Matches *result;
	MemoryContext scratch;
	MemoryContext caller;
	Relation table;
	Matches found;

	/* The filter may be newer than an earlier answer, so it comes second. */
	if ((entry = recall(channel)) != NULL)
		return entry->matches;
	if (cached.filter != NULL)
	{
		if (!name_filter_find_stem(cached.filter, &channel))
			return &no_matches;
		if ((entry = recall(channel)) != NULL)
			return entry->matches;
	}
	if ((table = stored_table_try_open(TABLE_CHANNELS, AccessShareLock)) == NULL)
		return &no_matches;

	CHECK_FOR_INTERRUPTS();
	scratch = AllocSetContextCreate(CurrentMemoryContext, "fastnotify route lookup",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	channel_rows_match(table, channel, cached.has_prefixes, &found);
	normalize(&found);
	if (found.is_settled && !cache_is_full())
		result = remember(cached.routes, channel, &found);
	else
	{
		if (passing_routes == NULL)
			passing_routes = cache_create(TopTransactionContext, 16, NULL);
		result = remember(passing_routes, channel, &found);
	}

	/* Each attempt costs about as much as the misses since the last one. */
	if (cached.filter == NULL && cached.misses < MAX_NAMES / 8 && ++cached.misses >= 16 &&
		(cached.misses & (cached.misses - 1)) == 0)
		try_to_make_filter(table, 8 * cached.misses);

	table_close(table, AccessShareLock);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	test_step("durable-looked-up");
	return result;
}
