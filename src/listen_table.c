/*
 * listen_table.c
 *	  A backend's own table of channels and prefixes, for listens.c.
 */
#include "postgres.h"

#include "fastnotify.h"
#include "listen_table.h"
#include "listens.h"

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

/* A new entry has no kinds. */
Listen *
listen_table_enter(ListenTable *table, const ChannelKey *key)
{
	Listen *listen;
	bool found;

	if (table->hash == NULL)
	{
		HASHCTL control = {.keysize = sizeof(ChannelKey),
						   .entrysize = sizeof(Listen),
						   .hash = hash_key,
						   .match = compare_keys};

		table->hash = hash_create("fastnotify listens", 16, &control,
								  HASH_ELEM | HASH_FUNCTION | HASH_COMPARE);
	}
	listen = hash_search(table->hash, key, HASH_ENTER, &found);
	if (!found)
	{
		*listen = (Listen){.key = *key};
		table->prefixes += key->is_prefix;
		table->has_grown |= hash_get_num_entries(table->hash) > SMALL_TABLE;
	}
	return listen;
}

void
listen_table_remove(ListenTable *table, Listen *listen)
{
	table->prefixes -= listen->key.is_prefix;
	hash_search(table->hash, &listen->key, HASH_REMOVE, NULL);
	if (table->has_grown && hash_get_num_entries(table->hash) == 0)
		listen_table_clear(table);
}

void
listen_table_clear(ListenTable *table)
{
	hash_destroy(table->hash);
	*table = (ListenTable){0};
}

static bool
listen_hears(const Listen *listen, const Message *message, const uint64 *epoch)
{
	if (listen == NULL || !(listen->kinds & (message->via_core ? LISTEN_FAST : LISTEN_ANY)))
		return false;
	return epoch == NULL ||
		   !counter_precedes(*epoch, message->via_core ? listen->via_core_since : listen->since);
}

/* Is there a listen for this message and, if an epoch is given, was it in force by then? */
bool
listen_table_hears(const ListenTable *table, const Message *message, const uint64 *epoch)
{
	Span name = message_channel(message);

	if (listen_hears(listen_table_find_name(table, name, false), message, epoch))
		return true;
	for (; table->prefixes > 0 && name.length > 0; name.length--)
		if (listen_hears(listen_table_find_name(table, name, true), message, epoch))
			return true;
	return false;
}
