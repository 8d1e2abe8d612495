/*
 * shmem_dir.c
 *	  The channel registry: which inboxes hear a channel.
 *
 * A partitioned hash table maps each channel and each prefix to the list of its
 * registrations.  An entry exists only while that list is not empty.  Senders
 * take a partition's lock in shared mode; no caller holds two of them.
 *
 * Space is counted in units that each pay for one registration with a channel
 * of its own.  So the count, not the allocator, says when the registry is full.
 */
#include "postgres.h"

#include "lib/dshash.h"
#include "lib/ilist.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/shared.h"
#include "shmem_dir.h"
#include "store/consumer.h"

/* An entry, a registration and their buckets while the table doubles, rounded up. */
#define UNIT_SIZE (208 + NAMEDATALEN - 16)

/* With 10,000 prefixes, one probe in 13 leads to a needless lookup. */
#define PREFIX_FILTER_SIZE (128 * 1024)

/* The list is protected by the partition's lock; senders update the counters. */
typedef struct Channel
{
	ChannelKey key;
	int count;
	dlist_head registrations;
	pg_atomic_uint64 sent;
	pg_atomic_uint64 sent_bytes;
	pg_atomic_uint64 last_send;
} Channel;

/* Protected by the channel's partition lock; only its owner changes it. */
struct Registration
{
	dlist_node link;
	Channel *channel;
	int inbox;
	bool core_only; /* skips what is sent through core, which delivers that itself */
};

/* Precedes each object from registry_alloc(). */
typedef struct Allocation
{
	dsa_pointer self;
	Oid role;
	uint32 units;
} Allocation;

typedef struct RoleUsage
{
	Oid role;
	uint64 units;
} RoleUsage;

typedef struct RegistryShared
{
	dshash_table_handle channels;
	dshash_table_handle roles;
	pg_atomic_uint64 units;
	char pad[PG_CACHE_LINE_SIZE];

	/*
	 * A count of the registered prefixes, and a counting filter over them.  A
	 * sender that misses a change to these has an older epoch than the
	 * listener that made it.
	 */
	pg_atomic_uint32 prefixes;
	pg_atomic_uint32 prefix_filter[PREFIX_FILTER_SIZE];
} RegistryShared;

/* Steps through the entries that match a channel: its own, then its prefixes. */
typedef struct Matches
{
	const ChannelKey *key;
	int length; /* of the prefix last tried, or -1 at the start */
	uint32 hash;
} Matches;

static RegistryShared *shared;
static dsa_area *area;
static dshash_table *channels;
static dshash_table *roles;

static uint32
hash_key(const void *key, size_t size, void *arg)
{
	return ((const ChannelKey *) key)->hash;
}

static int
compare_keys(const void *a, const void *b, size_t size, void *arg)
{
	return !channel_keys_equal(a, b);
}

static void
registry_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(RegistryShared));
	shmem_area_request(SETTING_BYTES(max_registry_memory));
	named_locks_request("FastnotifyRegistry", 1);
}

static void
registry_shmem_init(void)
{
	int tranche = named_locks("FastnotifyRegistry")->lock.tranche;
	dshash_parameters for_channels =
		DSHASH_PARAMETERS(ChannelKey, Channel, compare_keys, hash_key, tranche);
	dshash_parameters for_roles =
		DSHASH_PARAMETERS(Oid, RoleUsage, dshash_memcmp, dshash_memhash, tranche);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	bool found;

	shared = ShmemInitStruct("fastnotify registry", sizeof(RegistryShared), &found);
	area = shmem_area_init("fastnotify channels", SETTING_BYTES(max_registry_memory), tranche);
	if (found)
	{
		channels = dshash_attach(area, &for_channels, shared->channels, NULL);
		roles = dshash_attach(area, &for_roles, shared->roles, NULL);
	}
	else
	{
		channels = dshash_create(area, &for_channels, NULL);
		roles = dshash_create(area, &for_roles, NULL);
		shared->channels = dshash_get_hash_table_handle(channels);
		shared->roles = dshash_get_hash_table_handle(roles);
		pg_atomic_init_u64(&shared->units, 0);
		pg_atomic_init_u32(&shared->prefixes, 0);
		for (int i = 0; i < PREFIX_FILTER_SIZE; i++)
			pg_atomic_init_u32(&shared->prefix_filter[i], 0);
	}
	MemoryContextSwitchTo(caller);
}

/* Takes units for a role, or with a negative number gives them back. */
static bool
charge(Oid role, int64 units)
{
	bool found;
	RoleUsage *usage =
		units < 0 ? dshash_find(roles, &role, true) : dshash_find_or_insert(roles, &role, &found);
	uint64 used = pg_atomic_add_fetch_u64(&shared->units, units);
	bool granted = true;

	if (units > 0 && !found)
		usage->units = 0;
	if (units > 0 && role_has_its_share(usage->units + units - 1, used - 1,
										SETTING_BYTES(max_registry_memory) / UNIT_SIZE))
	{
		pg_atomic_sub_fetch_u64(&shared->units, units);
		granted = false;
	}
	else
		usage->units += units;

	if (usage->units == 0)
		dshash_delete_entry(roles, usage);
	else
		dshash_release_lock(roles, usage);
	return granted;
}

/* Allocates shared memory that counts as the role's use of the registry. */
void *
registry_alloc(Size size, Oid role)
{
	Size total = sizeof(Allocation) + size;
	int64 units = (total + UNIT_SIZE - 1) / UNIT_SIZE;
	dsa_pointer pointer = InvalidDsaPointer;
	Allocation *allocation;

	if (charge(role, units))
	{
		pointer = dsa_allocate_extended(area, total, DSA_ALLOC_NO_OOM);
		if (!DsaPointerIsValid(pointer))
			charge(role, -units);
	}
	if (!DsaPointerIsValid(pointer))
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				 errmsg("too many listens in the fastnotify channel registry"),
				 errdetail("A role may use three quarters of the space that other roles leave."),
				 errhint("Listen on fewer channels, or increase \"%s\".",
						 "fastnotify.max_registry_memory")));

	allocation = dsa_get_address(area, pointer);
	*allocation = (Allocation){.self = pointer, .role = role, .units = units};
	return allocation + 1;
}

void
registry_free(void *object)
{
	Allocation allocation = ((Allocation *) object)[-1];

	dsa_free(area, allocation.self);
	charge(allocation.role, -(int64) allocation.units);
}

/* A hash that can be computed for all prefixes of a name in one pass. */
static inline uint32
extend_prefix_hash(uint32 hash, char next)
{
	return murmurhash32(hash + (unsigned char) next + 1);
}

static void
count_prefix(const ChannelKey *key, int32 change)
{
	uint32 hash = key->dbid;

	for (int i = 0; i < key->length; i++)
		hash = extend_prefix_hash(hash, key->name[i]);
	pg_atomic_fetch_add_u32(&shared->prefix_filter[hash % PREFIX_FILTER_SIZE], change);
	pg_atomic_fetch_add_u32(&shared->prefixes, change);
}

static void
clear_stats(Channel *channel)
{
	pg_atomic_init_u64(&channel->sent, 0);
	pg_atomic_init_u64(&channel->sent_bytes, 0);
	pg_atomic_init_u64(&channel->last_send, 0);
}

Registration *
registry_add(const ChannelKey *key, int inbox, Oid role, bool core_only)
{
	Registration *registration = registry_alloc(sizeof(Registration), role);
	Channel *channel;
	bool found;

	/* The space is paid for, so only fragmentation can make this fail. */
	PG_TRY();
	{
		registration->channel = dshash_find_or_insert(channels, key, &found);
	}
	PG_CATCH();
	{
		registry_free(registration);
		PG_RE_THROW();
	}
	PG_END_TRY();

	channel = registration->channel;
	if (!found)
	{
		channel->count = 0;
		dlist_init(&channel->registrations);
		clear_stats(channel);
	}
	registration->inbox = inbox;
	registration->core_only = core_only;
	dlist_push_tail(&channel->registrations, &registration->link);
	channel->count++;
	dshash_release_lock(channels, channel);

	if (key->is_prefix)
		count_prefix(key, 1);
	return registration;
}

/* Cannot fail. */
void
registry_remove(Registration *registration)
{
	Channel *channel = dshash_find(channels, registry_key(registration), true);

	if (channel->key.is_prefix)
		count_prefix(&channel->key, -1);
	dlist_delete(&registration->link);
	if (--channel->count == 0)
		dshash_delete_entry(channels, channel);
	else
		dshash_release_lock(channels, channel);
	registry_free(registration);
}

void
registry_set_core_only(Registration *registration, bool core_only)
{
	Channel *channel;

	if (registration->core_only == core_only)
		return;
	channel = dshash_find(channels, registry_key(registration), true);
	registration->core_only = core_only;
	dshash_release_lock(channels, channel);
}

/* Valid for as long as the registration is. */
const ChannelKey *
registry_key(const Registration *registration)
{
	return &registration->channel->key;
}

/* Returns the next matching entry, share-locked, or NULL. */
static Channel *
next_match(Matches *matches)
{
	const ChannelKey *key = matches->key;
	Channel *channel = NULL;

	if (matches->length < 0)
	{
		matches->length = 0;
		matches->hash = key->dbid;
		channel = dshash_find(channels, key, false);
	}
	while (channel == NULL && matches->length < key->length &&
		   pg_atomic_read_u32(&shared->prefixes) > 0)
	{
		matches->hash = extend_prefix_hash(matches->hash, key->name[matches->length++]);
		if (pg_atomic_read_u32(&shared->prefix_filter[matches->hash % PREFIX_FILTER_SIZE]) > 0)
		{
			ChannelKey prefix;

			channel_key_init(&prefix, key->dbid, (Span){key->name, matches->length}, true);
			channel = dshash_find(channels, &prefix, false);
		}
	}
	return channel;
}

/*
 * Visits the inboxes that a notification on this channel goes to, some perhaps
 * more than once.  Returns whether anyone listens, through core included.
 */
bool
registry_lookup(const ChannelKey *key, bool via_core, InboxVisitor visit, void *arg)
{
	static int *inboxes;
	Matches matches = {key, -1};
	Channel *channel;
	bool heard = false;

	/* A subscription that is changing its channels can be registered twice. */
	if (inboxes == NULL)
		inboxes = MemoryContextAlloc(TopMemoryContext, 2 * sizeof(int) * inbox_count());

	while ((channel = next_match(&matches)) != NULL)
	{
		dlist_iter iter;
		int count = 0;

		dlist_foreach(iter, &channel->registrations)
		{
			const Registration *registration = dlist_container(Registration, link, iter.cur);

			if (!(via_core && registration->core_only))
				inboxes[count++] = registration->inbox;
		}
		dshash_release_lock(channels, channel);
		visit(inboxes, count, arg);
		heard = true;
	}
	return heard;
}

void
registry_count_sent(const ChannelKey *key, uint64 count, uint64 bytes, TimestampTz now)
{
	Matches matches = {key, -1};
	Channel *channel;

	while ((channel = next_match(&matches)) != NULL)
	{
		pg_atomic_fetch_add_u64(&channel->sent, count);
		pg_atomic_fetch_add_u64(&channel->sent_bytes, bytes);
		pg_atomic_write_u64(&channel->last_send, now);
		dshash_release_lock(channels, channel);
	}
}

/* Returns a ChannelInfo for each entry.  Locks are shared, so senders go on. */
List *
registry_channels(void)
{
	List *result = NIL;
	dshash_seq_status scan;
	Channel *channel;

	dshash_seq_init(&scan, channels, false);
	while ((channel = dshash_seq_next(&scan)) != NULL)
	{
		ChannelInfo *info = palloc(offsetof(ChannelInfo, registrations) +
								   channel->count * sizeof(RegistrationInfo));
		dlist_iter iter;

		info->key = channel->key;
		info->sent = pg_atomic_read_u64(&channel->sent);
		info->sent_bytes = pg_atomic_read_u64(&channel->sent_bytes);
		info->last_send = pg_atomic_read_u64(&channel->last_send);
		info->count = 0;
		dlist_foreach(iter, &channel->registrations)
		{
			Registration *registration = dlist_container(Registration, link, iter.cur);

			info->registrations[info->count++] =
				(RegistrationInfo){registration->inbox, ((Allocation *) registration)[-1].role};
		}
		result = lappend(result, info);
	}
	dshash_seq_term(&scan);
	return result;
}

uint64
registry_bytes(void)
{
	return pg_atomic_read_u64(&shared->units) * UNIT_SIZE;
}

void
registry_reset_stats(void)
{
	dshash_seq_status scan;
	Channel *channel;

	dshash_seq_init(&scan, channels, true);
	while ((channel = dshash_seq_next(&scan)) != NULL)
		clear_stats(channel);
	dshash_seq_term(&scan);
}

const Module registry_module = {.shmem_request = registry_shmem_request,
								.shmem_init = registry_shmem_init};
