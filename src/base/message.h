/*
 * message.h
 *	  One notification, as it is staged and stored, and the names it goes by.
 */
#ifndef FASTNOTIFY_MESSAGE_H
#define FASTNOTIFY_MESSAGE_H

#include "common/hashfn.h"
#include "port/pg_crc32c.h"

/*
 * The limit for a new name.  A restore into another encoding can make a stored one longer: that of a
 * rule, or of a durable subscription's channel or notification.  Such a name stays whole.
 */
#define MAX_CHANNEL_LENGTH 255

/* The limit of LISTEN, NOTIFY and pg_notify(), and of all names before version 1.2. */
#define MAX_SHORT_NAME (NAMEDATALEN - 1)

#define MAX_PAYLOAD_LENGTH (1024 * 1024)
#define MAX_AUDIENCE_LENGTH PG_UINT16_MAX

StaticAssertDecl(MAX_CHANNEL_LENGTH < 256, "a channel's length must fit in a byte");
StaticAssertDecl(MAX_SHORT_NAME <= MAX_CHANNEL_LENGTH, "each identifier must be a channel");

/* Text that need not end in a zero byte. */
typedef struct Span
{
	const char *data;
	size_t length;
} Span;

static inline Span
cstring_span(const char *string)
{
	return (Span){string, strlen(string)};
}

typedef bool (*ChannelTest)(Span channel);

/*
 * Most processors have an instruction for this CRC, which makes it several times as fast as hash_bytes().
 * The summaries of history store the result, so it must not change.
 */
static inline uint32
span_hash(Span span)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, span.data, span.length);
	FIN_CRC32C(crc);
	return murmurhash32(crc);
}

static inline bool
spans_equal(Span a, Span b)
{
	return a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
}

/* All but the first come from a watched table, and have an audience; see privilege/audience.h. */
typedef enum MessageKind
{
	MESSAGE_PLAIN,
	MESSAGE_EVENT,
	MESSAGE_GAP,			/* an event was withheld; see watch/event.c */
	MESSAGE_EVENT_AFTER_GAP /* only in a batch that a worker group has handed out */
} MessageKind;

/*
 * Messages lie back to back, each padded to four bytes.  In a batch, the part from "pid" to the
 * payload's zero is the body of a NotificationResponse in the server's encoding.
 *
 * An audience follows that zero, and is followed by its length in two bytes and another zero.
 * "payload_length" includes all of that, so that the store need not know.  This layout is in the
 * WAL, where the kind has taken the place of two high bits of the length.
 */
typedef struct Message
{
#ifdef WORDS_BIGENDIAN
	uint32 kind : 2;
	uint32 payload_length : 21;
#else
	uint32 payload_length : 21;
	uint32 kind : 2;
#endif
	uint32 channel_length : 8;
	uint32 is_copy : 1; /* of one that core delivers; see session/beside_core.c */
	union
	{
		uint32 pid;		/* in a batch: the sender, in network byte order */
		uint32 ordinal; /* in a stream: rises through the transaction, from 1 */
		int32 route;	/* in the outbox: scratch space for route.c */
	};
	char text[FLEXIBLE_ARRAY_MEMBER]; /* channel, zero, payload, zero */
} Message;

/* The length that statistics count. */
static inline size_t
message_bytes(const Message *message)
{
	return (size_t) message->channel_length + message->payload_length;
}

static inline size_t
message_size_for(size_t bytes)
{
	return INTALIGN(offsetof(Message, text) + bytes + 2);
}

static inline size_t
message_size(const Message *message)
{
	return message_size_for(message_bytes(message));
}

static inline Span
message_channel(const Message *message)
{
	return (Span){message->text, message->channel_length};
}

/* What an audience adds to "payload_length", besides itself. */
#define AUDIENCE_OVERHEAD (1 + sizeof(uint16))

static inline Span
message_audience(const Message *message)
{
	const char *end = message->text + 1 + message_bytes(message) - sizeof(uint16);
	uint16 length;

	Assert(message->kind != MESSAGE_PLAIN);
	memcpy(&length, end, sizeof(length));
	return (Span){end - length, length};
}

static inline Span
message_payload(const Message *message)
{
	Span payload = {message->text + message->channel_length + 1, message->payload_length};

	if (unlikely(message->kind != MESSAGE_PLAIN))
		payload.length -= message_audience(message).length + AUDIENCE_OVERHEAD;
	return payload;
}

/* Writes a plain message, except for the union and the padding. */
static inline void
message_init(Message *message, Span channel, Span payload)
{
	message->payload_length = payload.length;
	message->kind = MESSAGE_PLAIN;
	message->channel_length = channel.length;
	message->is_copy = false;
	memcpy(message->text, channel.data, channel.length);
	message->text[channel.length] = '\0';
	memcpy(message->text + channel.length + 1, payload.data, payload.length);
	message->text[channel.length + 1 + payload.length] = '\0';
}

/* Gives a plain message an audience, for which there is room after it. */
static inline void
message_add_audience(Message *message, MessageKind kind, Span audience)
{
	char *end = message->text + message_bytes(message) + 2;
	uint16 length = audience.length;

	Assert(message->kind == MESSAGE_PLAIN && audience.length <= MAX_AUDIENCE_LENGTH);
	memcpy(end, audience.data, length);
	memcpy(end + length, &length, sizeof(length));
	end[length + sizeof(length)] = '\0';
	message->payload_length += length + AUDIENCE_OVERHEAD;
	message->kind = kind;
}

/* Do two messages have the same kind and audience? */
static inline bool
same_audience(const Message *a, const Message *b)
{
	return a->kind == b->kind &&
		   (a->kind == MESSAGE_PLAIN || spans_equal(message_audience(a), message_audience(b)));
}

/* Do two messages go to the same listeners? */
static inline bool
same_route(const Message *a, const Message *b)
{
	return a->is_copy == b->is_copy && spans_equal(message_channel(a), message_channel(b));
}

static inline Message *
message_after(const Message *message)
{
	return (Message *) ((const char *) message + message_size(message));
}

/* The notifications of one transaction, in order. */
typedef struct Mailing
{
	Oid dbid;
	int32 pid;
	Message *first;
	Message *end;
} Mailing;

#define foreach_message(message, mailing)                                                          \
	for (Message *message = (mailing)->first; message < (mailing)->end;                            \
		 message = message_after(message))

/*
 * A channel or a prefix in one database.
 *
 * A key only points to its name, so that a short name does not pay for the room that a long one
 * needs.  One from channel_key_init() is for passing to a function: it borrows the caller's text,
 * which need not end in a zero byte.  Whoever keeps a key makes a copy with channel_key_copy() or
 * channel_key_make(), and the name of such a copy is a C string.
 */
typedef struct ChannelKey
{
	const char *name;
	uint32 hash;
	Oid dbid;
	int length;
	bool is_prefix;
} ChannelKey;

static inline uint32
channel_hash(Oid dbid, Span name)
{
	return hash_bytes((const unsigned char *) name.data, name.length) ^ murmurhash32(dbid);
}

static inline void
channel_key_init(ChannelKey *key, Oid dbid, Span name, bool is_prefix)
{
	key->name = name.data;
	key->hash = channel_hash(dbid, name);
	key->dbid = dbid;
	key->is_prefix = is_prefix;
	key->length = name.length;
}

static inline Span
channel_key_name(const ChannelKey *key)
{
	return (Span){key->name, key->length};
}

/* Copies a key, and puts its name into "room", which has one byte more than that. */
static inline void
channel_key_copy(ChannelKey *copy, const ChannelKey *key, char *room)
{
	memcpy(room, key->name, key->length);
	room[key->length] = '\0';
	*copy = *key;
	copy->name = room;
}

/* Makes a key that has its name in the same allocation. */
static inline ChannelKey *
channel_key_make(Oid dbid, Span name, bool is_prefix)
{
	ChannelKey *copy = palloc(sizeof(ChannelKey) + name.length + 1);
	ChannelKey key;

	channel_key_init(&key, dbid, name, is_prefix);
	channel_key_copy(copy, &key, (char *) (copy + 1));
	return copy;
}

static inline bool
channel_keys_equal(const ChannelKey *a, const ChannelKey *b)
{
	return a->hash == b->hash && a->dbid == b->dbid && a->is_prefix == b->is_prefix &&
		   spans_equal(channel_key_name(a), channel_key_name(b));
}

#endif
