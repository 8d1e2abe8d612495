/*
 * digest.h
 *	  A summary of some channels' names that fits into any room, and rules out most other names.
 */
#ifndef FASTNOTIFY_DIGEST_H
#define FASTNOTIFY_DIGEST_H

#include "base/message.h"

/* With a filter of so many bytes for each name, about one in 40,000 other names passes. */
#define DIGEST_BYTES_PER_NAME 4

typedef struct Digest
{
	/* For each of the first positions, the bytes that some name has there, without their highest bit. */
	uint8 bytes_at[MAX_SHORT_NAME][128 / BITS_PER_BYTE];

	/* A Bloom filter of the names, each with its path, and of their bytes at later positions. */
	uint8 filter[FLEXIBLE_ARRAY_MEMBER];
} Digest;

/* "size" is that of the whole digest.  What it holds never leads to a read outside of that. */
extern void digest_make(Digest *digest, uint32 size, const Message *const *samples, int count);
extern bool digest_may_have(const Digest *digest, uint32 size, Span channel, bool is_copy);
extern bool digest_may_have_prefix(const Digest *digest, uint32 size, Span prefix);

#endif
