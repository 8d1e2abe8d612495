/*
 * outbox.c
 *	  The notifications that the current transaction has sent so far.
 *
 * They lie back to back in one buffer, so that rolling back to a savepoint cuts
 * off its end.  An equal message that came earlier is rolled back no sooner than
 * a later one would be, so one table finds repeats across subtransactions.
 *
 * In a large transaction that table is not in the processor's cache.  So a new message is taken
 * on trust, and its place in the table is prefetched.  It is looked up when the next one comes, or
 * when anything else needs the outbox, and is cut off again if it was a repeat.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/hash_allocator.h"
#include "base/prefetch.h"
#include "base/staged.h"
#include "send/outbox.h"

/* Up to this many messages, comparing with each is faster than hashing. */
#define MAX_UNINDEXED 8

/*
 * Growing in steps copies everything and touches twice the memory.  So once a transaction has sent
 * this fraction of what the last one did, it gets room for as much, up to so many messages and bytes.
 */
#define PRESIZE_DIVISOR 256
#define MAX_PRESIZED (256 * 1024)
#define MAX_PRESIZED_SIZE (16 * 1024 * 1024)

/* The entries of the table are small, and long probes cost more than the space. */
#define REPEATS_FILLFACTOR 0.6

/* Messages are numbered by their offset in units of four bytes. */
#define MAX_OUTBOX_SIZE Min((uint64) PG_UINT32_MAX * 4, MaxAllocHugeSize / 2)

/* Where the messages of a subtransaction start. */
typedef struct Mark
{
	SubTransactionId subid;
	size_t used;
} Mark;

typedef struct RepeatEntry
{
	uint32 number;
	uint32 hash : 31;
	uint32 status : 1;
} RepeatEntry;

/* All in TopTransactionContext. */
static struct
{
	char *buffer;
	size_t used;
	size_t capacity;
	uint64 added;  /* including what was rolled back */
	bool has_fast; /* likewise */
	List *marks;
	struct repeats_hash *repeats; /* the first of each set of equal messages */

	/* The last message, if it is not in "repeats" yet and may be a repeat. */
	bool has_unchecked;
	bool keeps_unchecked; /* even then */
	uint32 unchecked_number;
	uint32 unchecked_hash;
} outbox;

/* Of the last transaction that has sent, within the limits of presizing. */
static uint32 last_slots; /* that its table needed */
static size_t last_used;

static inline Message *
message_at(size_t offset)
{
	return (Message *) (outbox.buffer + offset);
}

static inline bool
messages_equal(const Message *a, const Message *b)
{
	return a->channel_length == b->channel_length && a->payload_length == b->payload_length &&
		   memcmp(a->text, b->text, message_bytes(a) + 1) == 0;
}

static inline uint32
hash_message(const Message *message)
{
	return span_hash((Span){message->text, message_bytes(message) + 1}) >> 1;
}

#define SH_PREFIX repeats
#define SH_ELEMENT_TYPE RepeatEntry
#define SH_KEY_TYPE uint32
#define SH_KEY number
#define SH_HASH_KEY(tb, key) hash_message(message_at((size_t) (key) *4))
#define SH_EQUAL(tb, a, b) messages_equal(message_at((size_t) (a) *4), message_at((size_t) (b) *4))
#define SH_GET_HASH(tb, entry) (entry)->hash
#define SH_STORE_HASH
#define SH_FILLFACTOR REPEATS_FILLFACTOR
#define SH_USE_NONDEFAULT_ALLOCATOR
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

DEFINE_HASH_ALLOCATOR(repeats);

static void
make_room(size_t size)
{
	size_t capacity = Max(outbox.capacity, 256);

	if (outbox.used + size > MAX_OUTBOX_SIZE)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("too many notifications in one transaction")));
	if (outbox.used > last_used / PRESIZE_DIVISOR)
		capacity = Max(capacity, last_used);
	while (capacity < outbox.used + size)
		capacity *= 2;
	outbox.buffer = outbox.buffer == NULL ? MemoryContextAllocHuge(TopTransactionContext, capacity)
										  : repalloc_huge(outbox.buffer, capacity);
	outbox.capacity = capacity;
}

/* Writes a plain message just past the end of the outbox, with room for some bytes more. */
static inline Message *
draft(Span channel, Span payload, bool is_copy, size_t room)
{
	size_t size = message_size_for(channel.length + payload.length + room);
	Message *message;

	Assert(channel.length <= MAX_CHANNEL_LENGTH && payload.length <= MAX_PAYLOAD_LENGTH);
	if (outbox.used + size > outbox.capacity)
		make_room(size);

	message = message_at(outbox.used);
	memset((char *) message + size - 4, 0, 4);
	message_init(message, channel, payload);
	message->is_copy = is_copy;
	return message;
}

/* Looks up the message that was taken on trust, if any.  If this fails, it has changed nothing. */
static inline void
check_last(void)
{
	bool repeated;

	if (!outbox.has_unchecked)
		return;
	repeats_insert_hash(outbox.repeats, outbox.unchecked_number, outbox.unchecked_hash, &repeated);
	outbox.has_unchecked = false;
	if (repeated && !outbox.keeps_unchecked)
	{
		outbox.used = (size_t) outbox.unchecked_number * 4;
		outbox.added--;
	}
}

/* Takes the drafted message on trust. */
static pg_attribute_always_inline void
check_later(const Message *drafted, bool keeps_repeat)
{
	if (unlikely(outbox.repeats->size < last_slots && outbox.added > last_slots / PRESIZE_DIVISOR))
		repeats_grow(outbox.repeats, last_slots);
	outbox.has_unchecked = true;
	outbox.keeps_unchecked = keeps_repeat;
	outbox.unchecked_number = outbox.used / 4;
	outbox.unchecked_hash = hash_message(drafted);
	prefetch(&outbox.repeats->data[outbox.unchecked_hash & outbox.repeats->sizemask], 1);
}

static const Message *
find_equal(const Message *drafted)
{
	if (outbox.repeats != NULL)
	{
		const RepeatEntry *entry = repeats_lookup(outbox.repeats, outbox.used / 4);

		return entry == NULL ? NULL : message_at((size_t) entry->number * 4);
	}
	for (const Message *message = message_at(0); message < drafted;
		 message = message_after(message))
		if (messages_equal(message, drafted))
			return message;
	return NULL;
}

static void
build_index(void)
{
	repeats_hash *repeats = repeats_create(TopTransactionContext, 8 * MAX_UNINDEXED, NULL);
	bool found;

	for (size_t offset = 0; offset < outbox.used; offset += message_size(message_at(offset)))
		repeats_insert(repeats, offset / 4, &found);
	outbox.repeats = repeats;
}

static void
mark_subtransaction(void)
{
	SubTransactionId subid = GetCurrentSubTransactionId();

	if (subid > (outbox.marks == NIL ? TopSubTransactionId : ((Mark *) llast(outbox.marks))->subid))
		((Mark *) staged_add_for(CONCERN_SENDING, &outbox.marks, sizeof(Mark)))->used = outbox.used;
}

static pg_attribute_always_inline void
add_message(MessageKind kind, Span channel, Span payload, Span audience, int flags)
{
	Message *message;
	bool repeated = false;

	staged_check_open();
	enlist(CONCERN_SENDING);
	check_last();
	mark_subtransaction();
	if (outbox.repeats == NULL && outbox.added >= MAX_UNINDEXED)
		build_index();

	message = draft(channel, payload, flags & SEND_COPY,
					kind == MESSAGE_PLAIN ? 0 : audience.length + AUDIENCE_OVERHEAD);
	if (kind != MESSAGE_PLAIN)
		message_add_audience(message, kind, audience);
	if (outbox.repeats == NULL)
		repeated = find_equal(message) != NULL;
	else
		check_later(message, flags & SEND_KEEP_REPEAT);

	if (!repeated || (flags & SEND_KEEP_REPEAT))
	{
		outbox.used += message_size(message);
		outbox.added++;
		outbox.has_fast |= !message->is_copy;
	}
}

/* Adds a notification, unless it is a repeat.  The caller has checked the lengths. */
void
outbox_add(Span channel, Span payload, int flags)
{
	add_message(MESSAGE_PLAIN, channel, payload, (Span){0}, flags);
}

/* Likewise for what a watched table sends.  That never goes through core, which judges nobody. */
void
outbox_add_event(MessageKind kind, Span channel, Span payload, Span audience, int flags)
{
	Assert(kind != MESSAGE_PLAIN && !(flags & SEND_COPY));
	add_message(kind, channel, payload, audience, flags);
}

/* Has this been sent past core?  Then giving it to core as well would double it. */
bool
outbox_has_fast(Span channel, Span payload)
{
	const Message *earlier;

	if (!outbox.has_fast)
		return false;
	check_last();
	earlier = find_equal(draft(channel, payload, false, 0));
	return earlier != NULL && !earlier->is_copy;
}

/* Returns false if there is nothing to send.  It can fail, so it is for the time before the commit. */
bool
outbox_get(Mailing *mailing)
{
	if (outbox.used == 0)
		return false;
	check_last();
	*mailing = (Mailing){MyDatabaseId, MyProcPid, message_at(0), message_at(outbox.used)};
	return true;
}

static void
rollback_to(SubTransactionId subid)
{
	size_t keep = outbox.used;
	const Mark *mark;

	while ((mark = staged_pop(&outbox.marks, subid)) != NULL)
		keep = mark->used;
	if (keep < outbox.used)
		outbox.has_unchecked = false;

	for (size_t offset = keep; offset < outbox.used && outbox.repeats != NULL;
		 offset += message_size(message_at(offset)))
	{
		RepeatEntry *entry = repeats_lookup(outbox.repeats, offset / 4);

		if (entry != NULL && entry->number == offset / 4)
			repeats_delete_item(outbox.repeats, entry);
	}
	outbox.used = keep;
}

static void
check_two_phase(void)
{
	staged_refuse_two_phase(outbox.used > 0);
}

static void
forget_outbox(bool committed)
{
	if (outbox.added > 0)
	{
		last_slots = Min(outbox.added, MAX_PRESIZED) / REPEATS_FILLFACTOR + 1;
		last_used = Min(outbox.used, MAX_PRESIZED_SIZE);
	}
	memset(&outbox, 0, sizeof(outbox));
}

static bool
has_work(void)
{
	return outbox.buffer != NULL;
}

const Participant outbox_participant = {.check_two_phase = check_two_phase,
										.rollback_to = rollback_to,
										.after_locks = forget_outbox,
										.has_work = has_work};
