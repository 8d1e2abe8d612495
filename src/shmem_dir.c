/*
 * shmem_dir.c
 *	  The channel registry: the stream of each channel and prefix that someone listens on.
 *
 * It is a partitioned hash table.  Senders take a partition's lock in shared mode, and no
 * caller holds two of them.
 *
 * The count of what is in use, not the allocator, says when the registry is full.  The listen that
 * makes a channel's entry, its founder, pays for that too, and further listens only for themselves.
 * An entry that outlasts its founder still counts toward the limit, but toward no role's share.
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

/* With 10,000 prefixes, one probe in 13 leads to a needless lookup. */
#define PREFIX_FILTER_SIZE (128 * 1024)

/* Pins go from zero and back to zero only under the partition's exclusive lock. */
typedef struct Channel
{
	ChannelKey key;
	pg_atomic_uint32 pins;
	Stream stream;

	/* Where the key's name is.  A long one is an object of its own. */
	union
	{
		char short_name[MAX_SHORT_NAME + 1];
		dsa_pointer long_name;
	};
} Channel;

#define channel_of(member) ((Channel *) ((char *) (member) -offsetof(Channel, stream)))

/* Precedes each object from registry_alloc(). */
typedef struct Allocation
{
	dsa_pointer self;
	Oid role;
	uint32 charged;
} Allocation;

/*
 * DSA keeps each size class in blocks of its own, and one object keeps a block from all other
 * classes.  Registrations and entries therefore take the same space, so that either can use what
 * the other has left, and so do long names.  An entry has a header of dshash's.
 */
#define ENTRY_HEADER 16
#define OBJECT_SPACE                                                                               \
	TYPEALIGN(32, Max(sizeof(Allocation) + sizeof(Registration), ENTRY_HEADER + sizeof(Channel)))

StaticAssertDecl(OBJECT_SPACE <= 256, "DSA rounds larger objects to more than 32 bytes");

#define LONG_NAME_SPACE (MAX_CHANNEL_LENGTH + 1)

/*
 * The room for small objects of listens' owners; see registry_alloc().  It takes one for a reserved
 * listen, or two of half the size, since the price of a founder buys nearly two further listens.
 */
#define COVERED_SPACE 80

/*
 * The most that can be taken for the price of a listen with its entry.  An entry has buckets in two
 * arrays while the table doubles.
 */
#define FOUNDER_SIZE (LISTEN_SIZE + CHANNEL_SIZE)
#define FOUNDER_SPACE (2 * OBJECT_SPACE + 4 * sizeof(void *) + COVERED_SPACE)

StaticAssertDecl(LONG_NAME_SPACE *FOUNDER_SIZE <= FOUNDER_SPACE * LONG_NAME_SIZE,
				 "the price of a long name must buy its space");

typedef struct RoleUsage
{
	Oid role;
	uint64 bytes;
} RoleUsage;

typedef struct RegistryShared
{
	dshash_table_handle channels;
	dshash_table_handle roles;
	pg_atomic_uint64 bytes;			 /* what counts toward the limit */
	pg_atomic_uint64 reserved_bytes; /* of the reserved listens in use, which do not */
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

	for_channels.entry_size = OBJECT_SPACE - ENTRY_HEADER;
	shared = shared_struct("fastnotify registry", sizeof(RegistryShared));
	area = shared_area("fastnotify channels",
					   max_channels() * FOUNDER_SPACE + max_reserved_listens() * LONG_NAME_SPACE,
					   model);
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
		pg_atomic_init_u64(&shared->bytes, 0);
		pg_atomic_init_u64(&shared->reserved_bytes, 0);
		pg_atomic_init_u32(&shared->prefixes, 0);
		for (int i = 0; i < PREFIX_FILTER_SIZE; i++)
			pg_atomic_init_u32(&shared->prefix_filter[i], 0);
	}
}

/* Takes space for a role, or with a negative number gives it back. */
static bool
charge(Oid role, int64 bytes)
{
	uint64 limit = SETTING_BYTES(max_registry_memory);
	int64 last = Min(bytes, FOUNDER_SIZE); /* the share may be passed by one listen */
	bool found;
	RoleUsage *usage;
	uint64 used;
	bool granted = true;

	if (bytes == 0)
		return true;
	usage =
		bytes < 0 ? dshash_find(roles, &role, true) : dshash_find_or_insert(roles, &role, &found);
	used = pg_atomic_add_fetch_u64(&shared->bytes, bytes);
	if (bytes > 0 && !found)
		usage->bytes = 0;
	if (bytes > 0 &&
		(used > limit || role_has_its_share(usage->bytes + bytes - last, used - last, limit)))
	{
		pg_atomic_sub_fetch_u64(&shared->bytes, bytes);
		granted = false;
	}
	else
		usage->bytes += bytes;

	if (usage->bytes == 0)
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

/* Takes space for a role, if need be from what has been abandoned. */
static bool
charge_or_expire(Oid role, int64 bytes)
{
	if (charge(role, bytes))
		return true;
	expire_abandoned();
	return charge(role, bytes);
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

/* Allocates an object for which a role pays so much, or raises an error if the role has its share. */
static void *
allocate(Size size, Oid role, uint32 price)
{
	dsa_pointer pointer = InvalidDsaPointer;
	Allocation *allocation;

	if (charge_or_expire(role, price))
	{
		pointer = dsa_allocate_extended(area, sizeof(Allocation) + size, DSA_ALLOC_NO_OOM);
		if (!DsaPointerIsValid(pointer))
			charge(role, -(int64) price);
	}
	if (!DsaPointerIsValid(pointer))
		report_full();

	allocation = dsa_get_address(area, pointer);
	*allocation = (Allocation){.self = pointer, .role = role, .charged = price};
	return allocation + 1;
}

/*
 * Allocates shared memory that counts as the role's use of the registry.  Without a role, it is
 * a small object that comes with a listen, and which that has paid for.
 */
void *
registry_alloc(Size size, Oid role)
{
	Size total = sizeof(Allocation) + size;

	Assert(OidIsValid(role) || total <= COVERED_SPACE);
	return allocate(size, role, OidIsValid(role) ? TYPEALIGN(FOUNDER_SIZE, total) : 0);
}

void
registry_free(void *object)
{
	Allocation allocation = ((Allocation *) object)[-1];

	dsa_free(area, allocation.self);
	charge(allocation.role, -(int64) allocation.charged);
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

static inline bool
has_long_name(const ChannelKey *key)
{
	return unlikely(key->length > MAX_SHORT_NAME);
}

static inline uint32
price_of_entry(const ChannelKey *key)
{
	return CHANNEL_SIZE + (has_long_name(key) ? LONG_NAME_SIZE : 0);
}

/* Gives a new entry, which is locked, its own copy of the name.  Without room, it removes the entry. */
static void
store_name(Channel *channel, const ChannelKey *key)
{
	char *room = channel->short_name;

	Assert(key->length <= MAX_CHANNEL_LENGTH);
	if (has_long_name(key))
	{
		channel->long_name = dsa_allocate_extended(area, LONG_NAME_SPACE, DSA_ALLOC_NO_OOM);
		if (!DsaPointerIsValid(channel->long_name))
		{
			dshash_delete_entry(channels, channel);
			report_full();
		}
		room = dsa_get_address(area, channel->long_name);
	}
	channel_key_copy(&channel->key, key, room);
}

/* Returns the stream of a channel or prefix, pinned, and makes it if need be. */
static Stream *
enter(const ChannelKey *key, bool *is_founder)
{
	bool found;
	Channel *channel = dshash_find_or_insert(channels, key, &found);

	*is_founder = !found;
	if (!found)
	{
		store_name(channel, key);
		pg_atomic_init_u32(&channel->pins, 0);
		stream_init(&channel->stream, key->hash);
		if (key->is_prefix)
			count_prefix(key, 1);
	}
	pg_atomic_fetch_add_u32(&channel->pins, 1);
	dshash_release_lock(channels, channel);
	return &channel->stream;
}

/* Undoes enter().  The entry that a founder leaves behind is counted until it goes. */
static void
leave(Stream *stream, bool is_founder)
{
	if (is_founder)
		pg_atomic_fetch_add_u64(&shared->bytes, price_of_entry(registry_key(stream)));
	registry_unpin(stream);
}

static uint32
price_of_listen(const Stream *stream, bool is_founder)
{
	return LISTEN_SIZE + (is_founder ? price_of_entry(registry_key(stream)) : 0);
}

/*
 * Returns a registration that has only its stream, which it pins, and its role.  Raises an error if
 * the role has its share, unless the listen is a reserved one.
 */
Registration *
registry_add_listen(const ChannelKey *key, Oid role, bool is_reserved)
{
	bool is_founder;
	Stream *stream = enter(key, &is_founder);
	Registration *volatile registration = NULL;

	PG_TRY();
	{
		registration = allocate(OBJECT_SPACE - sizeof(Allocation), role,
								is_reserved ? 0 : price_of_listen(stream, is_founder));
	}
	PG_CATCH();
	{
		leave(stream, is_founder);
		PG_RE_THROW();
	}
	PG_END_TRY();

	if (is_reserved)
		pg_atomic_fetch_add_u64(&shared->reserved_bytes, price_of_listen(stream, is_founder));
	*registration = (Registration){
		.stream = stream, .role = role, .is_reserved = is_reserved, .is_founder = is_founder};
	return registration;
}

/* Undoes registry_add_listen().  Cannot fail. */
void
registry_remove_listen(Registration *registration)
{
	if (registration->is_reserved)
		pg_atomic_fetch_sub_u64(&shared->reserved_bytes,
								price_of_listen(registration->stream, registration->is_founder));
	leave(registration->stream, registration->is_founder);
	registry_free(registration);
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
	uint32 price;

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
	price = price_of_entry(&channel->key);
	if (has_long_name(&channel->key))
		dsa_free(area, channel->long_name);
	dshash_delete_entry(channels, channel);
	pg_atomic_fetch_sub_u64(&shared->bytes, price);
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

/*
 * Pins the streams that a notification on this channel goes to, and returns their number.  The
 * channel's own comes first.
 */
int
registry_lookup(const ChannelKey *key, Stream *matches[MAX_MATCHES])
{
	int count = pin_if_heard(key, matches);
	uint32 hash = key->dbid;

	for (int length = 0; pg_atomic_read_u32(&shared->prefixes) > 0; length++)
	{
		if (pg_atomic_read_u32(&shared->prefix_filter[hash % PREFIX_FILTER_SIZE]) > 0)
		{
			ChannelKey prefix;

			channel_key_init(&prefix, key->dbid, (Span){key->name, length}, true);
			count += pin_if_heard(&prefix, &matches[count]);
		}
		if (length == key->length)
			break;
		hash = extend_prefix_hash(hash, key->name[length]);
	}
	return count;
}

static ChannelInfo *
copy_channel(Channel *channel)
{
	Stream *stream = &channel->stream;
	ChannelInfo *info;
	Size size;

	LWLockAcquire(stream_lock(stream), LW_SHARED);
	size = offsetof(ChannelInfo, registrations) +
		   pg_atomic_read_u32(&stream->listeners) * sizeof(RegistrationInfo);
	info = palloc(size + channel->key.length + 1);
	channel_key_copy(&info->key, &channel->key, (char *) info + size);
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
	return pg_atomic_read_u64(&shared->bytes) + pg_atomic_read_u64(&shared->reserved_bytes);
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
