/*
 * name_filter.h
 *	  A Bloom filter of channels and prefixes, which rules out most other channels.
 */
#ifndef FASTNOTIFY_NAME_FILTER_H
#define FASTNOTIFY_NAME_FILTER_H

#include "base/message.h"

typedef struct NameFilter NameFilter;

extern NameFilter *name_filter_create(MemoryContext context, uint64 count);
extern void name_filter_add(NameFilter *filter, Span name, bool is_prefix);
extern bool name_filter_may_cover(const NameFilter *filter, Span channel);
extern bool name_filter_find_stem(const NameFilter *filter, Span *channel);

#endif
