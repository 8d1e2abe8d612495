/*
 * name_filter.c
 *	  A Bloom filter of channels and prefixes, which rules out most other channels.
 *
 * Its use is to fit into the processor's cache, where thousands of names do not.  The server's own
 * filter takes a megabyte at least.  Each name sets two bits of one word, so a channel costs one
 * memory access for itself, and one for each length that the prefixes have.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "base/length_set.h"
#include "base/name_filter.h"

/* With so many, about one in 250 other names passes. */
#define BITS_PER_NAME 32

/* Beyond a megabyte, the filter only lets more pass. */
#define MAX_WORDS (128 * 1024)

struct NameFilter
{
	bool has_channels;
	bool has_prefixes;
	uint32 word_mask;
	LengthSet prefix_lengths;
	uint64 words[FLEXIBLE_ARRAY_MEMBER];
};

/* Makes an empty filter with room for so many names.  It is a single allocation. */
NameFilter *
name_filter_create(MemoryContext context, uint64 count)
{
	uint32 words = pg_nextpower2_32(Min(count * BITS_PER_NAME / 64 + 64, MAX_WORDS));
	NameFilter *filter =
		MemoryContextAllocZero(context, offsetof(NameFilter, words) + words * sizeof(uint64));

	filter->word_mask = words - 1;
	return filter;
}

/* Returns the index of a name's word, and its bits there. */
static inline uint32
locate(const NameFilter *filter, Span name, bool is_prefix, uint64 *bits)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) name.data, name.length, is_prefix);

	*bits = UINT64CONST(1) << (hash & 63) | UINT64CONST(1) << (hash >> 6 & 63);
	return hash >> 32 & filter->word_mask;
}

/* Adds a name.  One that is too long for a channel can cover none, and is left out. */
void
name_filter_add(NameFilter *filter, Span name, bool is_prefix)
{
	uint64 bits;
	uint32 word = locate(filter, name, is_prefix, &bits);

	if (name.length > MAX_CHANNEL_LENGTH)
		return;
	filter->words[word] |= bits;
	filter->has_channels |= !is_prefix;
	filter->has_prefixes |= is_prefix;
	if (is_prefix)
		length_set_add(&filter->prefix_lengths, name.length);
}

static inline bool
may_have(const NameFilter *filter, Span name, bool is_prefix)
{
	uint64 bits;
	uint32 word = locate(filter, name, is_prefix, &bits);

	return (filter->words[word] & bits) == bits;
}

static inline bool
may_have_channel(const NameFilter *filter, Span name)
{
	return filter->has_channels && may_have(filter, name, false);
}

/* Returns the length of the longest prefix of a channel that may have been added, or -1. */
static inline int
longest_prefix(const NameFilter *filter, Span channel)
{
	int length = Min(channel.length, MAX_CHANNEL_LENGTH) + 1;

	if (!filter->has_prefixes)
		return -1;
	do
		length = length_set_before(&filter->prefix_lengths, length);
	while (length >= 0 && !may_have(filter, (Span){channel.data, length}, true));
	return length;
}

/* Returns false only if neither this channel nor any prefix of it has been added. */
bool
name_filter_may_cover(const NameFilter *filter, Span channel)
{
	return longest_prefix(filter, channel) >= 0 || may_have_channel(filter, channel);
}

/* Likewise, and shortens the channel to a prefix if that surely is covered by just the same names. */
bool
name_filter_find_stem(const NameFilter *filter, Span *channel)
{
	int length = longest_prefix(filter, *channel);

	if (may_have_channel(filter, *channel))
		return true;
	if (length >= 0 && !may_have_channel(filter, (Span){channel->data, length}))
		channel->length = length;
	return length >= 0;
}
