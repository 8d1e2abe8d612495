/*
 * shmem_dir.c
 *	  The channel registry: the stream of each channel and prefix that someone listens on.
 *
 * It is a partitioned hash table.  Senders take a partition's lock in shared mode, and no
 * caller holds two of them.
 *
 * Space is counted in units that each pay for one listen with a channel of its own.  So the
 * count, not the allocator, says when the registry is full.
 */
#include "postgres.h"

#include "lib/dshash.h"
#include "lib/ilist.h"
#include "storage/lwlock.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/shared.h"
#include "shmem_dir.h"
#include "store/consumer.h"

/*
 * What a unit may take: an entry, its buckets while the table doubles, and a small object of the
 * listen's owner.
 */
#define UNIT_SPACE (LISTEN_SIZE + NAMEDATALEN - 16 + COVERED_SPACE)
#define COVERED_SPACE 96

/* With 10,000 prefixes, one probe in 13 leads to a needless lookup. */
#define PREFIX_FILTER_SIZE (128 * 1024)

/* Pins go from zero and back to zero only under the partition's exclusive lock. */
typedef struct Channel
{
	ChannelKey key;
	pg_atomic_uint32 pins;
	Stream stream;
} Channel;

StaticAssertDecl(sizeof(Channel) + 16 <= UNIT_SPACE - COVERED_SPACE - 32,
				 "a unit must pay for an entry");

#define channel_of(member) ((Channel *) ((char *) (member) -offsetof(Channel, stream)))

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
	pg_atomic_uint64 reserved_listens; /* those in use; they are charged to no role */
	char pad[PG_CACHE_LINE_SIZE];

	/*
	 * A count of the registered prefixes, and a counting filter over them.  The
	 * listener that changes these waits for any sender that misses the change.
	 */
	pg_atomic_uint32 prefixes;
	pg_atomic_uint32 prefix_filter[PREFIX_FILTER_SIZE];
} RegistryShared;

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
set_up_shmem(bool is_new)
{
	const LWLock *model = shared_lock("FastnotifyRegistry");
	int tranche = model != NULL ? model->tranche : 0;
	dshash_parameters for_channels =
		DSHASH_PARAMETERS(ChannelKey, Channel, compare_keys, hash_key, tranche);
	dshash_parameters for_roles =
		DSHASH_PARAMETERS(Oid, RoleUsage, dshash_memcmp, dshash_memhash, tranche);

	shared = shared_struct("fastnotify registry", sizeof(RegistryShared));
	area = shared_area("fastnotify channels", max_listens() * UNIT_SPACE, model);
	if (area != NULL && !is_new)
	{
		channels = dshash_attach(area, &for_channels, shared->channels, NULL);
		roles = dshash_attach(area, &for_roles, shared->roles, NULL);
	}
	else if (is_new)
	{
		channels = dshash_create(area, &for_channels, NULL);
		roles = dshash_create(area, &for_roles, NULL);
		shared->channels = dshash_get_hash_table_handle(channels);
		shared->roles = dshash_get_hash_table_handle(roles);
		pg_atomic_init_u64(&shared->units, 0);
		pg_atomic_init_u64(&shared->reserved_listens, 0);
		pg_atomic_init_u32(&shared->prefixes, 0);
		for (int i = 0; i < PREFIX_FILTER_SIZE; i++)
			pg_atomic_init_u32(&shared->prefix_filter[i], 0);
	}
}

/* Takes units for a role, or with a negative number gives them back. */
static bool
charge(Oid role, int64 units)
{
	bool found;
	RoleUsage *usage;
	uint64 used;
	bool granted = true;

	if (units == 0)
		return true;
	usage =
		units < 0 ? dshash_find(roles, &role, true) : dshash_find_or_insert(roles, &role, &found);
	used = pg_atomic_add_fetch_u64(&shared->units, units);
	if (units > 0 && !found)
		usage->units = 0;
	if (units > 0 && role_has_its_share(usage->units + units - 1, used - 1,
										SETTING_BYTES(max_registry_memory) / LISTEN_SIZE))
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

/* Ends the inboxes that nobody reads any more, whose listens may be in the way. */
static void
expire_abandoned(void)
{
	for (int inbox = 0; inbox < inbox_count(); inbox++)
		if (consumer_of(inbox)->expire_if_abandoned != NULL)
			consumer_of(inbox)->expire_if_abandoned(inbox);
}

/* Takes units for a role, if need be from what has been abandoned. */
static bool
charge_or_expire(Oid role, int64 units)
{
	if (charge(role, units))
		return true;
	expire_abandoned();
	return charge(role, units);
}

static void
report_full(void)
{
	ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("too many listens in the fastnotify channel registry"),
					errdetail("A role may use three quarters of the space that other roles leave."),
					errhint("Listen on fewer channels, or increase \"%s\".",
							"fastnotify.max_registry_memory")));
}

/* Counts a listen, or raises an error if the role has its share.  A reserved one is free. */
void
registry_charge_listen(Oid role, bool is_reserved)
{
	if (is_reserved)
		pg_atomic_fetch_add_u64(&shared->reserved_listens, 1);
	else if (!charge_or_expire(role, 1))
		report_full();
}

/* Undoes registry_charge_listen().  Cannot fail. */
void
registry_refund_listen(Oid role, bool is_reserved)
{
	if (is_reserved)
		pg_atomic_fetch_sub_u64(&shared->reserved_listens, 1);
	else
		charge(role, -1);
}

/*
 * Allocates shared memory that counts as the role's use of the registry.  Without a role, it is
 * a small object that comes with a listen, and which that has paid for.
 */
void *
registry_alloc(Size size, Oid role)
{
	Size total = sizeof(Allocation) + size;
	int64 units = OidIsValid(role) ? (total + LISTEN_SIZE - 1) / LISTEN_SIZE : 0;
	dsa_pointer pointer = InvalidDsaPointer;
	Allocation *allocation;

	Assert(units > 0 || total <= COVERED_SPACE);
	if (charge_or_expire(role, units))
	{
		pointer = dsa_allocate_extended(area, total, DSA_ALLOC_NO_OOM);
		if (!DsaPointerIsValid(pointer))
			charge(role, -units);
	}
	if (!DsaPointerIsValid(pointer))
		report_full();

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

/* Returns the stream of a channel or prefix, pinned, and makes it if need be. */
Stream *
registry_enter(const ChannelKey *key)
{
	bool found;
	Channel *channel = dshash_find_or_insert(channels, key, &found);

	if (!found)
	{
		pg_atomic_init_u32(&channel->pins, 0);
		stream_init(&channel->stream, key->hash);
		if (key->is_prefix)
			count_prefix(key, 1);
	}
	pg_atomic_fetch_add_u32(&channel->pins, 1);
	dshash_release_lock(channels, channel);
	return &channel->stream;
}

/* Adds a pin to a stream that is known to have one. */
void
registry_pin(Stream *stream)
{
	Assert(pg_atomic_read_u32(&channel_of(stream)->pins) > 0);
	pg_atomic_fetch_add_u32(&channel_of(stream)->pins, 1);
}

/* Removes a pin, and with the last one the stream.  Cannot fail. */
void
registry_unpin(Stream *stream)
{
	Channel *channel = channel_of(stream);
	uint32 pins = pg_atomic_read_u32(&channel->pins);

	Assert(pins > 0);
	while (pins > 1)
		if (pg_atomic_compare_exchange_u32(&channel->pins, &pins, pins - 1))
			return;

	channel = dshash_find(channels, &channel->key, true);
	if (pg_atomic_sub_fetch_u32(&channel->pins, 1) > 0)
	{
		dshash_release_lock(channels, channel);
		return;
	}
	Assert(dlist_is_empty(&stream->runs) && dlist_is_empty(&stream->registrations));
	if (channel->key.is_prefix)
		count_prefix(&channel->key, -1);
	dshash_delete_entry(channels, channel);
}

/* Returns a stream's key, which is valid for as long as the stream is pinned. */
const ChannelKey *
registry_key(const Stream *stream)
{
	return &channel_of(stream)->key;
}

/* Pins the stream with this key and returns 1, or returns 0 if nobody listens there. */
static int
pin_if_heard(const ChannelKey *key, Stream **match)
{
	Channel *channel = dshash_find(channels, key, false);
	bool is_heard;

	if (channel == NULL)
		return 0;
	is_heard = pg_atomic_read_u32(&channel->stream.listeners) > 0;
	if (is_heard)
		registry_pin(*match = &channel->stream);
	dshash_release_lock(channels, channel);
	return is_heard;
}

/* Pins the streams that a notification on this channel goes to, and returns their number. */
int
registry_lookup(const ChannelKey *key, Stream *matches[MAX_MATCHES])
{
	int count = pin_if_heard(key, matches);
	uint32 hash = key->dbid;

	for (int length = 0; length <= key->length && pg_atomic_read_u32(&shared->prefixes) > 0;
		 length++)
	{
		if (pg_atomic_read_u32(&shared->prefix_filter[hash % PREFIX_FILTER_SIZE]) > 0)
		{
			ChannelKey prefix;

			channel_key_init(&prefix, key->dbid, (Span){key->name, length}, true);
			count += pin_if_heard(&prefix, &matches[count]);
		}
		hash = extend_prefix_hash(hash, key->name[length]);
	}
	return count;
}

static ChannelInfo *
copy_channel(Channel *channel)
{
	Stream *stream = &channel->stream;
	ChannelInfo *info;

	LWLockAcquire(stream_lock(stream), LW_SHARED);
	info = palloc(offsetof(ChannelInfo, registrations) +
				  pg_atomic_read_u32(&stream->listeners) * sizeof(RegistrationInfo));
	info->key = channel->key;
	info->sent = stream->sent.count;
	info->sent_bytes = stream->sent.bytes;
	info->last_send = stream->last_send;
	info->count = 0;
	foreach_registration(registration, stream)
	{
		if (registration->end == NO_END)
			info->registrations[info->count++] = (RegistrationInfo){
				registration->intake->inbox, registration->role, registration->tentative_for != 0};
	}
	LWLockRelease(stream_lock(stream));
	return info;
}

/* Returns a ChannelInfo for each entry. */
List *
registry_channels(void)
{
	List *result = NIL;
	dshash_seq_status scan;
	Channel *channel;

	dshash_seq_init(&scan, channels, false);
	while ((channel = dshash_seq_next(&scan)) != NULL)
		result = lappend(result, copy_channel(channel));
	dshash_seq_term(&scan);
	return result;
}

uint64
registry_bytes(void)
{
	return (pg_atomic_read_u64(&shared->units) + pg_atomic_read_u64(&shared->reserved_listens)) *
		   LISTEN_SIZE;
}

void
registry_reset_stats(void)
{
	dshash_seq_status scan;
	Channel *channel;

	dshash_seq_init(&scan, channels, false);
	while ((channel = dshash_seq_next(&scan)) != NULL)
	{
		LWLockAcquire(stream_lock(&channel->stream), LW_EXCLUSIVE);
		channel->stream.sent = (Tally){0};
		channel->stream.last_send = 0;
		LWLockRelease(stream_lock(&channel->stream));
	}
	dshash_seq_term(&scan);
}

const Module registry_module = {.set_up_shmem = set_up_shmem};
