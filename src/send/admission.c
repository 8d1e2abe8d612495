/*
 * admission.c
 *	  Enforces fastnotify.max_queue_size.
 *
 * The end of the queue is headroom for listeners that keep up.  Once a
 * transaction reaches into it, it may take no more than half of what is still
 * free, and none of its inboxes may end up holding more than that.  However many
 * listeners get stuck, they therefore leave room for one whose inbox is empty.
 *
 * Core holds nothing for a LISTEN that has yet to commit, and so fails no sender
 * for one.  Before anybody is refused or evicted, the inboxes that are to blame
 * therefore lose what they hold for such listens.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/message.h"
#include "base/settings.h"
#include "base/shared.h"
#include "send/admission.h"
#include "store/consumer.h"
#include "store/evict.h"
#include "store/frames.h"
#include "store/inbox.h"
#include "store/queue_size.h"
#include "store/run.h"
#include "store/stream.h"

/* The headroom is a quarter of the queue, up to this. */
#define MAX_HEADROOM ((uint64) 256 * 1024 * 1024)

#define WARNING_INTERVAL (5 * USECS_PER_SEC)

#define NOBODY (-1)

/* The most that a stored message takes besides its text. */
#define MAX_MESSAGE_OVERHEAD (sizeof(Frame) + message_size_for(3))

/* The inbox that would hold most if the transaction were admitted. */
typedef struct Fullest
{
	int inbox;
	uint64 held;  /* so far */
	uint64 added; /* by the transaction */
} Fullest;

typedef struct Survey
{
	int largest;	/* the inbox with most backlog, or NOBODY */
	uint64 backlog; /* of all inboxes, counting what they share for each */
} Survey;

/* What a backend's transaction in progress was admitted with.  Only it writes this. */
typedef union Admitted
{
	pg_atomic_uint64 size;
	char pad[PG_CACHE_LINE_SIZE];
} Admitted;

static pg_atomic_uint64 *last_warning;
static Admitted *admitted;

static void
set_up_shmem(bool is_new)
{
	last_warning = shared_struct("fastnotify last warning", sizeof(pg_atomic_uint64));
	if (is_new)
		pg_atomic_init_u64(last_warning, 0);
	admitted = shared_struct("fastnotify admissions", MaxBackends * sizeof(Admitted));
	for (int i = 0; i < MaxBackends && is_new; i++)
		pg_atomic_init_u64(&admitted[i].size, 0);
}

static uint64
held_by(int inbox)
{
	return inbox == NOBODY ? 0 : inbox_size(inbox);
}

static Survey
survey_inboxes(void)
{
	Survey survey = {NOBODY, 0};
	uint64 most = 0;

	for (int inbox = 0; inbox < inbox_count(); inbox++)
	{
		Intake *intake = &inbox_at(inbox)->intake;
		uint64 committed = pg_atomic_read_u64(&intake->pending_bytes) +
						   pg_atomic_read_u64(&intake->pending) * MAX_MESSAGE_OVERHEAD;
		uint64 own = Min(committed, held_by(inbox));

		survey.backlog += own;
		if (own > most)
		{
			survey.largest = inbox;
			most = own;
		}
	}
	return survey;
}

static int
errdetail_holder(int inbox)
{
	return inbox == NOBODY ? 0 : consumer_of(inbox)->describe(inbox, held_by(inbox) / 1024);
}

static void
warn_of_backlog(void)
{
	TimestampTz now = GetCurrentTimestamp();
	uint64 last = pg_atomic_read_u64(last_warning);
	int holder;

	if (now - (TimestampTz) last < WARNING_INTERVAL ||
		!pg_atomic_compare_exchange_u64(last_warning, &last, now))
		return;
	holder = survey_inboxes().largest;
	ereport(WARNING, (errmsg("fastnotify queue is %.0f%% full", 100 * queue_usage()),
					  errdetail_holder(holder),
					  errhint("pg_stat_fastnotify_listeners shows why a listener is behind.")));
}

static uint64
headroom(void)
{
	return Min(SETTING_BYTES(max_queue_size) / 4, MAX_HEADROOM);
}

static uint64
max_transaction_size(void)
{
	return SETTING_BYTES(max_queue_size) - headroom();
}

/* Tells whether an empty queue would take messages of this size on one channel. */
bool
transaction_could_fit(uint64 messages_size)
{
	return frames_max_size(PG_UINT64_MAX, messages_size) + sizeof(Run) <= max_transaction_size();
}

static Fullest
find_fullest(const Routing *routing)
{
	uint64 *added = palloc0(inbox_count() * sizeof(uint64));
	Fullest fullest = {NOBODY};

	for (int i = 0; i < routing->nappends; i++)
	{
		Stream *stream = routing->appends[i].stream;
		uint64 size = route_append_size(routing, i);

		LWLockAcquire(stream_lock(stream), LW_SHARED);
		foreach_registration(registration, stream)
		{
			int inbox = registration->intake->inbox;

			if (size == 0 || registration->end != NO_END)
				continue;
			added[inbox] += size;
			if (held_by(inbox) + added[inbox] > fullest.held + fullest.added)
				fullest = (Fullest){inbox, held_by(inbox), added[inbox]};
		}
		LWLockRelease(stream_lock(stream));
	}
	pfree(added);
	return fullest;
}

static bool
try_to_reserve(const Routing *routing, uint64 needed)
{
	uint64 room = queue_room();

	if (room < needed + headroom())
	{
		Fullest fullest = find_fullest(routing);

		if (Max(needed, fullest.held + fullest.added) > room / 2)
			return false;
	}
	if (!queue_reserve(needed))
		return false;
	pg_atomic_write_u64(&admitted[my_backend_number()].size, needed);
	return true;
}

/* The queue's size without the transactions that are still committing; only an estimate. */
static uint64
settled_size(void)
{
	uint64 size = queue_size();

	for (int i = 0; i < MaxBackends; i++)
	{
		uint64 committing = pg_atomic_read_u64(&admitted[i].size);

		size -= Min(size, committing);
	}
	return size;
}

/* Returns a recipient whose backlog is more in the way than the transaction's size. */
static int
find_laggard(const Routing *routing)
{
	Fullest fullest = find_fullest(routing);

	return fullest.held + fullest.added > queue_room() / 2 && fullest.held >= fullest.added
			   ? fullest.inbox
			   : NOBODY;
}

/* Tells whether backlog is in the way, and not just transactions that are still committing. */
static bool
is_full_of_backlog(Survey survey)
{
	return survey.largest != NOBODY && Min(survey.backlog, settled_size()) >= headroom() / 2;
}

/* Returns whose backlog may be thrown away so that the sender can go on. */
static int
choose_victim(int laggard, Survey survey)
{
	if (!is_full_of_backlog(survey))
		return NOBODY;
	if (consumer_of(survey.largest)->is_expendable ||
		fastnotify_settings.on_queue_full == QUEUE_FULL_DISCONNECT)
		return survey.largest;
	if (laggard != NOBODY && consumer_of(laggard)->is_expendable)
		return laggard;
	return NOBODY;
}

static void
refuse(int holder, uint64 needed)
{
	counter_add(COUNTER_REFUSALS, 1);
	ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("too many notifications in the fastnotify queue"),
					holder != NOBODY ? errdetail_holder(holder)
									 : errdetail("This transaction's notifications need %llu kB.",
												 (unsigned long long) needed / 1024),
					holder != NOBODY
						? errhint("Let that listener catch up or terminate it, or increase \"%s\".",
								  "fastnotify.max_queue_size")
						: errhint("Send fewer in one transaction, or increase \"%s\".",
								  "fastnotify.max_queue_size")));
}

/* Reserves room for the transaction's runs, or raises an error. */
void
admit(const Routing *routing, uint64 needed)
{
	uint64 limit = SETTING_BYTES(max_queue_size);

	/* Even if all backends pass here at once, they leave the headroom alone. */
	if (likely(needed <= limit / 8 / MaxBackends && queue_size_at_most() < limit / 2))
		return;

	if (needed > max_transaction_size())
		refuse(NOBODY, needed);
	if (queue_size() >= limit / 2)
		warn_of_backlog();

	while (!try_to_reserve(routing, needed))
	{
		Survey survey = survey_inboxes();
		int laggard = find_laggard(routing);
		int victim = choose_victim(laggard, survey);

		/* If the real culprit has just gone, the survey blames the next in line. */
		pg_read_barrier();
		if (try_to_reserve(routing, needed))
			return;
		if (is_full_of_backlog(survey) && (evict_uncommitted(survey.largest) ||
										   (laggard != NOBODY && evict_uncommitted(laggard))))
			continue;
		if (victim != NOBODY)
			evict(victim, EVICT_QUEUE_FULL);
		else
			refuse(laggard != NOBODY ? laggard : survey.largest, needed);
		CHECK_FOR_INTERRUPTS();
	}
}

/* Forgets the transaction, once it has committed or aborted.  Cannot fail. */
void
admission_finish(void)
{
	queue_unreserve(PG_UINT64_MAX);
	pg_atomic_write_u64(&admitted[my_backend_number()].size, 0);
}

const Module admission_module = {.set_up_shmem = set_up_shmem};
