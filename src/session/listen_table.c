/*
 * listen_table.c
 *	  A backend's own table of channels and prefixes, for listens.c.
 */
#include "postgres.h"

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
	if (table->context != NULL)
		MemoryContextDelete(table->context);
	*table = (ListenTable){0};
}

void
listen_table_add_ended(ListenTable *ended, const Listen *listen, uint64 until)
{
	Listen *latest = listen_table_enter(ended, &listen->key);
	Listen *earlier = NULL;

	if (latest->kinds != 0)
	{
		earlier = MemoryContextAlloc(ended->context, sizeof(Listen));
		*earlier = *latest;
	}
	*latest = *listen;
	latest->until = until;
	latest->earlier = earlier;
}

/* Among these listens of one key, the last that had begun by this epoch. */
static const Listen *
begun_by(const Listen *listen, const Message *message, uint64 epoch)
{
	for (; listen != NULL; listen = listen->earlier)
	{
		if ((listen->kinds & (message->via_core ? LISTEN_FAST : LISTEN_ANY)) &&
			epoch >= (message->via_core ? listen->via_core_start : listen->start))
			break;
	}
	return listen;
}

/* A listen for this message that was in force at this epoch, or NULL. */
static const Listen *
in_force_at(const ListenTable *table, bool has_ended, const Message *message, uint64 epoch)
{
	Span name = message_channel(message);
	bool is_prefix = false;

	do
	{
		const Listen *listen =
			begun_by(listen_table_find_name(table, name, is_prefix), message, epoch);

		if (listen != NULL && (!has_ended || epoch < listen->until))
			return listen;
		if (is_prefix)
			name.length--;
		is_prefix = true;
	} while (table->prefixes > 0 && name.length > 0);
	return NULL;
}

/*
 * Has some listen covered this message's channel from this epoch until now, with no
 * break?  If one takes over from another, it begins before the other's "until".
 */
bool
listen_table_hears(const ListenTable *table, const ListenTable *ended, const Message *message,
				   uint64 epoch)
{
	while (in_force_at(table, false, message, epoch) == NULL)
	{
		const Listen *listen = in_force_at(ended, true, message, epoch);

		if (listen == NULL)
			return false;
		epoch = listen->until;
	}
	return true;
}
