/*
 * inflight.c
 *	  Settles the race between a new listener and a sender that is committing.
 *
 * A sender announces the names of its channels, so a listener waits for no other.  Announcing
 * allocates nothing and cannot fail: names that do not fit are replaced by a digest, which now and
 * then makes a listener wait for a sender that has nothing for it.  A digest of more than about 750
 * names would do that too often in a backend's own room, so it borrows a larger one if one is free.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "base/compat.h"
#include "base/shared.h"
#include "store/digest.h"
#include "store/inflight.h"

/* Each backend's room, for the names of some hundred channels if they are short. */
#define OWN_ROOM_SIZE Max(4000, 2 * sizeof(Digest))

/* The rooms that all share.  One serves 32,000 channels well, and 100,000 tolerably. */
#define SPARE_ROOMS 16
#define SPARE_ROOM_SIZE (128 * 1024)
#define NO_SPARE (-1)

/* Each name follows two bytes: its length, and whether its messages are copies. */
#define NAME_HEADER_SIZE 2

/* Where the channels of an announcement are. */
typedef struct Contents
{
	bool is_digest; /* or else the names */
	int8 spare;		/* the spare room that has the digest, or NO_SPARE */
	uint32 size;
} Contents;

/*
 * Written by its backend only.  The other fields are written while lxid is invalid, so what
 * a listener has read of them counts only if lxid is the same afterwards.
 */
typedef struct Announcement
{
	pg_atomic_uint32 lxid;
	int32 pid;
	Oid dbid;
	Contents contents;
	uint64 room[OWN_ROOM_SIZE / sizeof(uint64)];
} Announcement;

typedef union PaddedAnnouncement
{
	Announcement announcement;
	char pad[CACHELINEALIGN(sizeof(Announcement))];
} PaddedAnnouncement;

/* A bit for each backend that has sent, so that listeners skip the others. */
static pg_atomic_uint64 *senders;

static PaddedAnnouncement *announcements;
static Announcement *mine;

static char *spare_rooms;
static pg_atomic_uint32 *spares_in_use; /* a bit for each, set and cleared by its borrower */
static int my_spare = NO_SPARE;

static int
sender_words(void)
{
	return (MaxBackends + 63) / 64;
}

static void
set_up_shmem(bool is_new)
{
	senders = shared_struct("fastnotify senders", sender_words() * sizeof(pg_atomic_uint64));
	announcements = shared_struct("fastnotify announcements",
								  mul_size(MaxBackends, sizeof(PaddedAnnouncement)));
	spare_rooms = shared_struct("fastnotify wide announcements", SPARE_ROOMS * SPARE_ROOM_SIZE);
	spares_in_use = shared_struct("fastnotify wide senders", sizeof(pg_atomic_uint32));
	if (!is_new)
		return;
	pg_atomic_init_u32(spares_in_use, 0);
	for (int i = 0; i < sender_words(); i++)
		pg_atomic_init_u64(&senders[i], 0);
	for (int i = 0; i < MaxBackends; i++)
	{
		pg_atomic_init_u32(&announcements[i].announcement.lxid, InvalidLocalTransactionId);
		announcements[i].announcement.pid = 0;
	}
}

static void
leave_senders(int code, Datum arg)
{
	int backend = DatumGetInt32(arg);

	pg_atomic_fetch_and_u64(&senders[backend / 64], ~(UINT64CONST(1) << (backend % 64)));
}

static void
join_senders(void)
{
	int backend = my_backend_number();

	on_shmem_exit(leave_senders, Int32GetDatum(backend));
	pg_atomic_fetch_or_u64(&senders[backend / 64], UINT64CONST(1) << (backend % 64));
	mine = &announcements[backend].announcement;
	mine->pid = MyProcPid;
}

static int
borrow_spare_room(void)
{
	for (int spare = 0; spare < SPARE_ROOMS; spare++)
		if (!(pg_atomic_fetch_or_u32(spares_in_use, 1 << spare) & 1 << spare))
			return spare;
	return NO_SPARE;
}

static Digest *
digest_of(Announcement *announcement, Contents contents)
{
	return contents.spare == NO_SPARE ? (Digest *) announcement->room
									  : (Digest *) (spare_rooms + contents.spare * SPARE_ROOM_SIZE);
}

static void
write_digest(const Message *const *samples, int count)
{
	uint64 wanted = offsetof(Digest, filter) + (uint64) count * DIGEST_BYTES_PER_NAME;

	if (wanted > OWN_ROOM_SIZE)
		my_spare = borrow_spare_room();
	mine->contents = (Contents){
		true, my_spare, my_spare == NO_SPARE ? OWN_ROOM_SIZE : Min(2 * wanted, SPARE_ROOM_SIZE)};
	digest_make(digest_of(mine, mine->contents), mine->contents.size, samples, count);
}

static void
write_names(const Message *const *samples, int count)
{
	char *names = (char *) mine->room;

	for (int i = 0; i < count; i++)
	{
		*names++ = samples[i]->channel_length;
		*names++ = samples[i]->is_copy;
		memcpy(names, samples[i]->text, samples[i]->channel_length);
		names += samples[i]->channel_length;
	}
	mine->contents = (Contents){false, NO_SPARE, names - (char *) mine->room};
}

/* Announces the current transaction's channels, of which each has a sample message. */
void
inflight_announce(Oid dbid, const Message *const *samples, int count)
{
	uint32 size = 0;

	if (mine == NULL)
		join_senders();

	for (int i = 0; i < count && size <= OWN_ROOM_SIZE; i++)
		size += NAME_HEADER_SIZE + samples[i]->channel_length;
	mine->dbid = dbid;
	if (size <= OWN_ROOM_SIZE)
		write_names(samples, count);
	else
		write_digest(samples, count);

	/*
	 * The names are out before lxid, and lxid before we read the registry.  An atomic exchange is
	 * not enough: on Arm without LSE, a later plain load can overtake its store.
	 */
	pg_write_barrier();
	pg_atomic_write_u32(&mine->lxid, proc_local_xid(MyProc));
	pg_memory_barrier();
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

	if (my_spare != NO_SPARE)
		pg_atomic_fetch_and_u32(spares_in_use, ~(1 << my_spare));
	my_spare = NO_SPARE;
}

List *
interests_add(List *interests, const ChannelKey *key, bool takes_copies)
{
	Interest *interest = palloc(sizeof(Interest));

	interest->key = key;
	interest->takes_copies = takes_copies;
	return lappend(interests, interest);
}

#define interest_at(list, index) ((const Interest *) list_nth(list, index))

static int
compare_interests(const ListCell *a, const ListCell *b)
{
	const ChannelKey *one = ((const Interest *) lfirst(a))->key;
	const ChannelKey *other = ((const Interest *) lfirst(b))->key;

	return one->is_prefix != other->is_prefix
			   ? other->is_prefix - one->is_prefix
			   : (one->hash > other->hash) - (one->hash < other->hash);
}

static bool
interest_matches(const Interest *interest, Span name, bool is_copy)
{
	const ChannelKey *key = interest->key;

	return (interest->takes_copies || !is_copy) &&
		   (key->is_prefix ? key->length <= name.length : key->length == name.length) &&
		   memcmp(key->name, name.data, key->length) == 0;
}

/* Tells whether a channel matches one of some interests, which are sorted: prefixes, then by hash. */
static bool
is_interesting(const List *sorted, Span name, bool is_copy)
{
	int low = 0;
	int high = list_length(sorted);
	uint32 hash;

	for (; low < high && (high - low == 1 || interest_at(sorted, low)->key->is_prefix); low++)
		if (interest_matches(interest_at(sorted, low), name, is_copy))
			return true;
	if (low == high)
		return false;

	hash = channel_hash(MyDatabaseId, name);
	while (low < high)
	{
		int middle = (low + high) / 2;

		if (interest_at(sorted, middle)->key->hash < hash)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < list_length(sorted) && interest_at(sorted, low)->key->hash == hash; low++)
		if (interest_matches(interest_at(sorted, low), name, is_copy))
			return true;
	return false;
}

static bool
has_interesting_name(const char *names, uint64 size, const List *sorted)
{
	for (const char *end = names + size; names < end; names += NAME_HEADER_SIZE + (uint8) names[0])
		if (is_interesting(sorted, (Span){names + NAME_HEADER_SIZE, (uint8) names[0]}, names[1]))
			return true;
	return false;
}

static bool
may_be_interesting(const Digest *digest, uint32 size, const List *interests)
{
	for (int i = 0; i < list_length(interests); i++)
	{
		const Interest *interest = interest_at(interests, i);
		Span name = channel_key_name(interest->key);

		if (interest->key->is_prefix
				? digest_may_have_prefix(digest, size, name)
				: digest_may_have(digest, size, name, false) ||
					  (interest->takes_copies && digest_may_have(digest, size, name, true)))
			return true;
	}
	return false;
}

/* Tells whether an announcement is still that of this transaction, after all reads so far. */
static bool
is_unchanged(Announcement *announcement, LocalTransactionId lxid)
{
	pg_read_barrier();
	return pg_atomic_read_u32(&announcement->lxid) == lxid;
}

/* Tells whether this transaction is still in flight, and sends on an interesting channel. */
static bool
must_await(Announcement *announcement, LocalTransactionId lxid, const List *sorted)
{
	Contents contents = announcement->contents;
	char names[OWN_ROOM_SIZE];

	if (announcement->dbid != MyDatabaseId || !is_unchanged(announcement, lxid))
		return false;

	/* A digest is overwritten only after its transaction has ended, when any answer will do. */
	if (contents.is_digest)
		return may_be_interesting(digest_of(announcement, contents), contents.size, sorted);
	memcpy(names, announcement->room, contents.size);
	return is_unchanged(announcement, lxid) && has_interesting_name(names, contents.size, sorted);
}

/*
 * Reads all announcements first, and only then waits.  Otherwise each wait would give the next
 * backend the time to begin another commit, which has found our registrations anyway.
 */
static void
await_senders(const List *sorted, bool all)
{
	VirtualTransactionId *awaited = NULL;
	int count = 0;

	/* Our registrations are out before we read, on Arm too. */
	pg_memory_barrier();
	for (int word = 0; word < sender_words(); word++)
	{
		for (uint64 bits = pg_atomic_read_u64(&senders[word]); bits != 0; bits &= bits - 1)
		{
			int backend = word * 64 + pg_rightmost_one_pos64(bits);
			Announcement *announcement = &announcements[backend].announcement;
			VirtualTransactionId vxid = {server_backend_id(backend),
										 pg_atomic_read_u32(&announcement->lxid)};

			if (!LocalTransactionIdIsValid(vxid.localTransactionId))
				continue;
			pg_read_barrier();
			if (!all && !must_await(announcement, vxid.localTransactionId, sorted))
				continue;
			if (awaited == NULL)
				awaited = palloc(MaxBackends * sizeof(VirtualTransactionId));
			awaited[count++] = vxid;
		}
	}

	for (int i = 0; i < count; i++)
		VirtualXactLock(awaited[i], true);
	if (awaited != NULL)
		pfree(awaited);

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
	List *sorted = list_copy(interests);

	list_sort(sorted, compare_interests);
	await_senders(sorted, false);
	list_free(sorted);
}

void
inflight_await_all(void)
{
	await_senders(NIL, true);
}

/* Returns the transaction that a process has announced, or an invalid one. */
VirtualTransactionId
inflight_transaction_of(int32 pid)
{
	VirtualTransactionId vxid = {0};

	for (int backend = 0; backend < MaxBackends && !VirtualTransactionIdIsValid(vxid); backend++)
	{
		Announcement *announcement = &announcements[backend].announcement;

		if (announcement->pid == pid)
			vxid = (VirtualTransactionId){server_backend_id(backend),
										  pg_atomic_read_u32(&announcement->lxid)};
	}

	/* The caller sees all that the process did before that transaction. */
	pg_read_barrier();
	return vxid;
}

const Module inflight_module = {.set_up_shmem = set_up_shmem};
