/*
 * inflight.c
 *	  Settles the race between a new listener and a sender that is committing.
 *
 * A sender announces its channels as a Bloom filter.  A false match only makes
 * a listener wait for a commit that is already under way.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "base/compat.h"
#include "store/inflight.h"

/* With 100 channels in a transaction, one listen in 2,500 waits needlessly. */
#define FILTER_BITS 4096
#define FILTER_PROBES 3

/*
 * Written by its backend only.  The other fields are written while lxid is
 * invalid; a listener that reads them in that state has missed a transaction
 * that is already over.
 */
typedef struct Announcement
{
	pg_atomic_uint32 lxid;
	Oid dbid;
	uint64 filter[FILTER_BITS / 64];
} Announcement;

typedef union PaddedAnnouncement
{
	Announcement announcement;
	char pad[CACHELINEALIGN(sizeof(Announcement))];
} PaddedAnnouncement;

typedef struct InflightShared
{
	pg_atomic_uint64 epoch;
	/* A bit for each backend that has sent, so that listeners skip the others. */
	pg_atomic_uint64 senders[FLEXIBLE_ARRAY_MEMBER];
} InflightShared;

static InflightShared *shared;
static PaddedAnnouncement *announcements;
static Announcement *mine;

static int
sender_words(void)
{
	return (MaxBackends + 63) / 64;
}

static Size
shared_size(void)
{
	return offsetof(InflightShared, senders) + sender_words() * sizeof(pg_atomic_uint64);
}

static Size
announcements_size(void)
{
	return mul_size(MaxBackends, sizeof(PaddedAnnouncement));
}

static void
inflight_shmem_request(void)
{
	RequestAddinShmemSpace(add_size(shared_size(), announcements_size()));
}

static void
inflight_shmem_init(void)
{
	bool found;

	shared = ShmemInitStruct("fastnotify senders", shared_size(), &found);
	announcements = ShmemInitStruct("fastnotify announcements", announcements_size(), &found);
	if (found)
		return;
	pg_atomic_init_u64(&shared->epoch, 0);
	for (int i = 0; i < sender_words(); i++)
		pg_atomic_init_u64(&shared->senders[i], 0);
	for (int i = 0; i < MaxBackends; i++)
		pg_atomic_init_u32(&announcements[i].announcement.lxid, InvalidLocalTransactionId);
}

/* What goes through core sets other bits, because LISTEN need not wait for it. */
static uint32
filter_bit(uint32 hash, bool via_core, int probe)
{
	return murmurhash32(hash + (via_core ? FILTER_PROBES : 0) + probe) % FILTER_BITS;
}

static bool
filter_has(const Announcement *announcement, uint32 hash, bool via_core)
{
	for (int probe = 0; probe < FILTER_PROBES; probe++)
	{
		uint32 bit = filter_bit(hash, via_core, probe);

		if (!(announcement->filter[bit / 64] & (UINT64CONST(1) << (bit % 64))))
			return false;
	}
	return true;
}

static void
leave_senders(int code, Datum arg)
{
	int backend = DatumGetInt32(arg);

	pg_atomic_fetch_and_u64(&shared->senders[backend / 64], ~(UINT64CONST(1) << (backend % 64)));
}

static void
join_senders(void)
{
	int backend = my_backend_number();

	on_shmem_exit(leave_senders, Int32GetDatum(backend));
	pg_atomic_fetch_or_u64(&shared->senders[backend / 64], UINT64CONST(1) << (backend % 64));
	mine = &announcements[backend].announcement;
}

/* Announces the current transaction's channels, and returns its epoch. */
uint64
inflight_announce(const Mailing *mailing)
{
	const Message *previous = NULL;
	uint64 epoch;

	if (mine == NULL)
		join_senders();

	mine->dbid = mailing->dbid;
	memset(mine->filter, 0, sizeof(mine->filter));
	foreach_message(message, mailing)
	{
		uint32 hash;

		if (previous != NULL && same_route(previous, message))
			continue;
		previous = message;
		hash = channel_hash(mailing->dbid, message_channel(message));
		for (int probe = 0; probe < FILTER_PROBES; probe++)
		{
			uint32 bit = filter_bit(hash, message->via_core, probe);

			mine->filter[bit / 64] |= UINT64CONST(1) << (bit % 64);
		}
	}

	/*
	 * The filter is out before lxid, and lxid before we read.  An atomic exchange is
	 * not enough: on Arm without LSE, a later plain load can overtake its store.
	 */
	pg_write_barrier();
	pg_atomic_write_u32(&mine->lxid, proc_local_xid(MyProc));
	pg_memory_barrier();
	epoch = pg_atomic_read_u64(&shared->epoch);

	/* The registry is read after the epoch. */
	pg_read_barrier();
	return epoch;
}

void
inflight_withdraw(void)
{
	if (mine == NULL)
		return;

	/* Whoever sees the announcement gone must also see the commit. */
	pg_write_barrier();
	pg_atomic_write_u32(&mine->lxid, InvalidLocalTransactionId);
	pg_write_barrier();
}

/* A full barrier. */
uint64
inflight_next_epoch(void)
{
	return pg_atomic_add_fetch_u64(&shared->epoch, 1);
}

List *
interests_add(List *interests, const ChannelKey *key, bool via_core)
{
	Interest *interest = palloc(sizeof(Interest));

	interest->key = key;
	interest->via_core = via_core;
	return lappend(interests, interest);
}

static bool
is_interesting(const Announcement *announcement, const List *interests)
{
	ListCell *cell;

	if (announcement->dbid != MyDatabaseId)
		return false;
	foreach(cell, interests)
	{
		const Interest *interest = lfirst(cell);

		/* A filter cannot tell which prefixes its channels have. */
		if (interest->key->is_prefix || filter_has(announcement, interest->key->hash, false) ||
			(interest->via_core && filter_has(announcement, interest->key->hash, true)))
			return true;
	}
	return false;
}

static void
await_senders(const List *interests, bool all)
{
	for (int word = 0; word < sender_words(); word++)
	{
		for (uint64 bits = pg_atomic_read_u64(&shared->senders[word]); bits != 0; bits &= bits - 1)
		{
			int backend = word * 64 + pg_rightmost_one_pos64(bits);
			Announcement *announcement = &announcements[backend].announcement;
			VirtualTransactionId vxid = {server_backend_id(backend),
										 pg_atomic_read_u32(&announcement->lxid)};

			if (!LocalTransactionIdIsValid(vxid.localTransactionId))
				continue;
			pg_read_barrier();
			if (all || is_interesting(announcement, interests))
				VirtualXactLock(vxid, true);
		}
	}

	/* The next snapshot is taken after all of the reads above. */
	pg_read_barrier();
}

/*
 * Waits for the transactions that have announced one of these interests.  The
 * caller has announced nothing yet, so two listeners never wait for each other.
 */
void
inflight_await(const List *interests)
{
	await_senders(interests, false);
}

void
inflight_await_all(void)
{
	await_senders(NIL, true);
}

const Module inflight_module = {.shmem_request = inflight_shmem_request,
								.shmem_init = inflight_shmem_init};
