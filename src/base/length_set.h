/*
 * length_set.h
 *	  The lengths that some prefixes have, so that a search among them can skip all others.
 */
#ifndef FASTNOTIFY_LENGTH_SET_H
#define FASTNOTIFY_LENGTH_SET_H

#include "port/pg_bitutils.h"

#include "base/message.h"

/* A bit for each length.  All zeroes is an empty set. */
typedef struct LengthSet
{
	uint64 words[MAX_CHANNEL_LENGTH / 64 + 1];
} LengthSet;

static inline void
length_set_add(LengthSet *set, size_t length)
{
	Assert(length <= MAX_CHANNEL_LENGTH);
	set->words[length / 64] |= UINT64CONST(1) << length % 64;
}

/* Returns the highest member that is below "end", or -1. */
static inline int
length_set_before(const LengthSet *set, size_t end)
{
	Assert(end <= MAX_CHANNEL_LENGTH + 1);
	while (end > 0)
	{
		size_t last = end - 1;

		/* The bit of "last" becomes the highest, and those above it drop out. */
		uint64 bits = set->words[last / 64] << (63 - last % 64);

		if (bits != 0)
			return last - (63 - pg_leftmost_one_pos64(bits));
		end = last - last % 64;
	}
	return -1;
}

#endif
