/*
 * listen_table.c
 *	  A backend's own table of channels and prefixes, for listens.c.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "session/listen_table.h"

/* A table that has had more entries than this is freed when it is empty. */
#define SMALL_TABLE 64

static uint32
hash_key(const void *key, Size size)
{
	return ((const ChannelKey *) key)->hash;
}

static int
compare_keys(const void *a, const void *b, Size size)
{
	return !channel_keys_equal(a, b);
}

Listen *
listen_table_find(const ListenTable *table, const ChannelKey *key)
{
	return table->hash == NULL ? NULL : hash_search(table->hash, key, HASH_FIND, NULL);
}

Listen *
listen_table_find_name(const ListenTable *table, Span name, bool is_prefix)
{
	ChannelKey key;

	channel_key_init(&key, MyDatabaseId, name, is_prefix);
	return listen_table_find(table, &key);
}

/* Finds a listen, or adds one that has no kinds yet. */
Listen *
listen_table_enter(ListenTable *table, const ChannelKey *key)
{
	char *long_name = NULL;
	Listen *listen;
	bool found;

	if (table->hash == NULL)
	{
		HASHCTL control = {.keysize = sizeof(ChannelKey),
						   .entrysize = sizeof(Listen),
						   .hash = hash_key,
						   .match = compare_keys};

		if (table->context == NULL)
			table->context =
				AllocSetContextCreate(TopMemoryContext, "fastnotify listens", ALLOCSET_SMALL_SIZES);
		control.hcxt = table->context;
		table->hash = hash_create("fastnotify listens", 16, &control,
								  HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	}

	/* An entry must never be left with a borrowed name, so what can fail comes first. */
	if (unlikely(key->length > MAX_SHORT_NAME))
	{
		if ((listen = listen_table_find(table, key)) != NULL)
			return listen;
		long_name = MemoryContextAlloc(table->context, key->length + 1);
	}
	listen = hash_search(table->hash, key, HASH_ENTER, &found);
	if (!found)
	{
		memset(listen, 0, offsetof(Listen, short_name));
		channel_key_copy(&listen->key, key, long_name != NULL ? long_name : listen->short_name);
		if (key->is_prefix)
		{
			if (table->prefixes++ == 0)
				table->prefix_lengths = (LengthSet){0};
			length_set_add(&table->prefix_lengths, key->length);
		}
		table->has_grown |= hash_get_num_entries(table->hash) > SMALL_TABLE;
	}
	return listen;
}

void
listen_table_remove(ListenTable *table, Listen *listen)
{
	const char *long_name = listen->key.length > MAX_SHORT_NAME ? listen->key.name : NULL;

	table->prefixes -= listen->key.is_prefix;
	hash_search(table->hash, &listen->key, HASH_REMOVE, NULL);
	if (long_name != NULL)
		pfree(unconstify(char *, long_name));
	if (table->has_grown && hash_get_num_entries(table->hash) == 0)
		listen_table_clear(table);
}

void
listen_table_clear(ListenTable *table)
{
	if (table->context != NULL)
		MemoryContextDelete(table->context);
	*table = (ListenTable){0};
}

void
listen_table_add_ended(ListenTable *ended, const Listen *listen, uint64 until)
{
	Listen *latest = listen_table_enter(ended, &listen->key);
	Listen *earlier = NULL;
	ChannelKey key = latest->key;

	if (latest->kinds != 0)
	{
		earlier = MemoryContextAlloc(ended->context, sizeof(Listen));
		*earlier = *latest;
	}
	*latest = *listen;
	latest->key = key; /* which points to this table's copy of the name */
	latest->until = until;
	latest->earlier = earlier;
}

/* Returns the last of these listens of one key that had begun by this stamp, and wants the message. */
static const Listen *
begun_by(const Listen *listen, const Message *message, uint64 stamp)
{
	for (; listen != NULL; listen = listen->earlier)
	{
		if (listen->kinds == 0)
			continue;
		if (!message->is_copy
				? stamp >= listen->start
				: listen->hears_copies && stamp >= listen->copies_start &&
					  ((listen->kinds & LISTEN_FAST) || pg_ntoh32(message->pid) != MyProcPid))
			break;
	}
	return listen;
}

/*
 * Steps through the listens that match a channel: its own, and then its prefixes from the longest.
 * "step" starts at zero.  Returns NULL at the end.
 */
const Listen *
listen_table_next_match(const ListenTable *table, Span channel, int *step)
{
	const Listen *listen = NULL;

	if (*step == 0)
	{
		(*step)++;
		listen = listen_table_find_name(table, channel, false);
	}

	/* The prefixes that are left lack at least "step" - 1 of the channel's bytes. */
	while (listen == NULL && table->prefixes > 0)
	{
		int length = length_set_before(&table->prefix_lengths, channel.length + 2 - *step);

		if (length < 0)
			break;
		*step = channel.length + 2 - length;
		listen = listen_table_find_name(table, (Span){channel.data, length}, true);
	}
	return listen;
}

/* Returns a listen for this message that was in force at this stamp, or NULL. */
static const Listen *
in_force_at(const ListenTable *table, bool has_ended, const Message *message, uint64 stamp)
{
	const Listen *listen;
	int step = 0;

	while ((listen = listen_table_next_match(table, message_channel(message), &step)) != NULL)
	{
		listen = begun_by(listen, message, stamp);
		if (listen != NULL && (!has_ended || stamp < listen->until))
			break;
	}
	return listen;
}

/*
 * Has some listen covered this message's channel from this stamp until now, with no
 * break?  If one takes over from another, it begins before the other's "until".
 */
bool
listen_table_hears(const ListenTable *table, const ListenTable *ended, const Message *message,
				   uint64 stamp)
{
	while (in_force_at(table, false, message, stamp) == NULL)
	{
		const Listen *listen = in_force_at(ended, true, message, stamp);

		if (listen == NULL)
			return false;
		stamp = listen->until;
	}
	return true;
}
