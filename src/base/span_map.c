/*
 * span_map.c
 *	  A backend's own map from strings of bytes to strings of bytes.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/hash_allocator.h"
#include "base/span_map.h"

typedef struct SpanEntry
{
	Span key; /* the value follows it in the same allocation */
	uint32 value_length;
	char status;
} SpanEntry;

#define SH_PREFIX spans
#define SH_ELEMENT_TYPE SpanEntry
#define SH_KEY_TYPE Span
#define SH_KEY key
#define SH_HASH_KEY(tb, key) hash_bytes((const unsigned char *) (key).data, (key).length)
#define SH_EQUAL(tb, a, b) spans_equal(a, b)
#define SH_USE_NONDEFAULT_ALLOCATOR
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

DEFINE_HASH_ALLOCATOR(spans);

static SpanEntry *
find_entry(const SpanMap *map, Span key)
{
	return map->hash == NULL ? NULL : spans_lookup(map->hash, key);
}

static Span
value_of(const SpanEntry *entry)
{
	if (entry == NULL)
		return (Span){0};
	return (Span){entry->key.data + entry->key.length, entry->value_length};
}

Span
span_map_find(const SpanMap *map, Span key)
{
	return value_of(find_entry(map, key));
}

/* Adds a key that the map does not have, and returns its copy of the value. */
Span
span_map_add(SpanMap *map, Span key, Span value)
{
	SpanEntry *entry;
	char *copy;
	bool found;

	if (map->context == NULL)
		map->context =
			AllocSetContextCreate(TopMemoryContext, "fastnotify map", ALLOCSET_SMALL_SIZES);
	if (map->hash == NULL)
		map->hash = spans_create(map->context, 8, NULL);
	copy = MemoryContextAlloc(map->context, key.length + value.length);
	memcpy(copy, key.data, key.length);
	memcpy(copy + key.length, value.data, value.length);
	entry = spans_insert(map->hash, (Span){copy, key.length}, &found);
	Assert(!found);
	entry->value_length = value.length;
	return value_of(entry);
}

/* Adds a key to a map that serves as a set, and returns whether it is new. */
bool
span_map_add_key(SpanMap *map, Span key)
{
	if (find_entry(map, key) != NULL)
		return false;
	span_map_add(map, key, cstring_span(""));
	return true;
}

/* Removes a key, and returns whether the map had it. */
bool
span_map_remove(SpanMap *map, Span key)
{
	SpanEntry *entry = find_entry(map, key);
	char *copy;

	if (entry == NULL)
		return false;
	copy = unconstify(char *, entry->key.data);
	spans_delete_item(map->hash, entry);
	pfree(copy);
	if (map->hash->members == 0)
		span_map_clear(map);
	return true;
}

/* Cannot fail. */
void
span_map_clear(SpanMap *map)
{
	if (map->hash != NULL)
		MemoryContextReset(map->context);
	map->hash = NULL;
}
