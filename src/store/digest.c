/*
 * digest.c
 *	  A summary of some channels' names that fits into any room, and rules out most other names.
 *
 * An answer of "no" is always right.  The more names there are for the room, the more often "maybe"
 * is wrong.  A filter of all prefixes would cost as much for each byte as this one does for a name,
 * so a prefix is judged only by whether each of its bytes occurs at that position in some name.
 * A table says that for the positions of a short name.  One for all positions would leave no room for
 * the filter, so a byte at a later position sets a bit of the filter instead.
 */
#include "postgres.h"

#include "store/digest.h"

#define BITS_SET_PER_NAME 6

static uint64
hash_name(Span channel, bool is_copy)
{
	return hash_bytes_extended((const unsigned char *) channel.data, channel.length, is_copy);
}

/* Returns the number of a name's n-th bit in the filter, from the two halves of its hash. */
static inline uint32
nth_bit(uint64 hash, uint32 n, uint32 size)
{
	uint32 mixed = (uint32) hash + n * (uint32) (hash >> 32);

	return (uint64) mixed * ((size - offsetof(Digest, filter)) * BITS_PER_BYTE) >> 32;
}

/* Returns the number of the filter's bit for the byte at one of a name's later positions. */
static inline uint32
later_bit(Span name, size_t at, uint32 size)
{
	return nth_bit(murmurhash32(at << BITS_PER_BYTE | (uint8) name.data[at]), 0, size);
}

static inline void
set_bit(uint8 *bits, uint32 bit)
{
	bits[bit / BITS_PER_BYTE] |= 1 << (bit % BITS_PER_BYTE);
}

static inline bool
has_bit(const uint8 *bits, uint32 bit)
{
	return (bits[bit / BITS_PER_BYTE] & 1 << (bit % BITS_PER_BYTE)) != 0;
}

/* Sums up the channels of these messages.  Cannot fail. */
void
digest_make(Digest *digest, uint32 size, const Message *const *samples, int count)
{
	memset(digest, 0, size);
	for (int i = 0; i < count; i++)
	{
		Span channel = message_channel(samples[i]);
		uint64 hash = hash_name(channel, samples[i]->is_copy);
		size_t at = 0;

		for (; at < Min(channel.length, MAX_SHORT_NAME); at++)
			set_bit(digest->bytes_at[at], channel.data[at] & 0x7f);
		for (; at < channel.length; at++)
			set_bit(digest->filter, later_bit(channel, at, size));
		for (int n = 0; n < BITS_SET_PER_NAME; n++)
			set_bit(digest->filter, nth_bit(hash, n, size));
	}
}

/* Returns false only if no channel starts with this. */
bool
digest_may_have_prefix(const Digest *digest, uint32 size, Span prefix)
{
	size_t at = 0;

	for (; at < Min(prefix.length, MAX_SHORT_NAME); at++)
		if (!has_bit(digest->bytes_at[at], prefix.data[at] & 0x7f))
			return false;
	for (; at < prefix.length; at++)
		if (!has_bit(digest->filter, later_bit(prefix, at, size)))
			return false;
	return true;
}

/* Returns false only if no message had this channel and this path. */
bool
digest_may_have(const Digest *digest, uint32 size, Span channel, bool is_copy)
{
	uint64 hash = hash_name(channel, is_copy);

	for (int n = 0; n < BITS_SET_PER_NAME; n++)
		if (!has_bit(digest->filter, nth_bit(hash, n, size)))
			return false;
	return digest_may_have_prefix(digest, size, channel);
}
