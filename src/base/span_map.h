/*
 * span_map.h
 *	  A backend's own map from strings of bytes to strings of bytes.
 */
#ifndef FASTNOTIFY_SPAN_MAP_H
#define FASTNOTIFY_SPAN_MAP_H

#include "base/message.h"

/* All zeroes is an empty map.  It keeps copies, which outlive the transaction. */
typedef struct SpanMap
{
	MemoryContext context;
	struct spans_hash *hash;
} SpanMap;

/* A value that these return lasts until its key is removed.  Its data is NULL if there is none. */
extern Span span_map_find(const SpanMap *map, Span key);
extern Span span_map_add(SpanMap *map, Span key, Span value);

extern bool span_map_add_key(SpanMap *map, Span key);
extern bool span_map_remove(SpanMap *map, Span key);
extern void span_map_clear(SpanMap *map);

static inline bool
span_map_is_empty(const SpanMap *map)
{
	return map->hash == NULL;
}

#endif
