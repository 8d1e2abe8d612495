/*
 * admission.c
 *	  Enforces fastnotify.max_queue_size.
 *
 * The end of the queue is headroom for listeners that keep up.  Once a
 * transaction reaches into it, none of its inboxes may end up holding more than
 * half of what is still free.  However many listeners get stuck, they therefore
 * leave room for one whose inbox is empty.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "admission.h"
#include "counters.h"
#include "evict.h"
#include "fastnotify.h"
#include "queue.h"
#include "subscription.h"
#include "worker_group.h"

/* The headroom is a quarter of the queue, up to this. */
#define MAX_HEADROOM ((uint64) 256 * 1024 * 1024)

#define WARNING_INTERVAL (5 * USECS_PER_SEC)

#define NOBODY (-1)

static pg_atomic_uint64 *last_warning;

void
admission_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(pg_atomic_uint64));
}

void
admission_shmem_init(void)
{
	bool found;

	last_warning = ShmemInitStruct("fastnotify last warning", sizeof(pg_atomic_uint64), &found);
	if (!found)
		pg_atomic_init_u64(last_warning, 0);
}

double
queue_usage(void)
{
	return Min((double) parcels_total_size() / SETTING_BYTES(max_queue_size), 1.0);
}

static uint64
held_by(int inbox)
{
	return inbox == NOBODY ? 0 : pg_atomic_read_u64(&inbox_at(inbox)->held);
}

static int
largest_holder(void)
{
	int largest = NOBODY;

	for (int inbox = 0; inbox < inbox_count(); inbox++)
		if (held_by(inbox) > held_by(largest))
			largest = inbox;
	return largest;
}

static int
errdetail_holder(int inbox)
{
	unsigned long long kilobytes = held_by(inbox) / 1024;

	if (inbox == NOBODY)
		return 0;
	if (inbox_kind(inbox) == INBOX_SUBSCRIPTION)
		return errdetail("A subscription holds %llu kB; see pg_stat_fastnotify_subscriptions.",
						 kilobytes);
	if (inbox_kind(inbox) == INBOX_GROUP)
		return errdetail("The worker group of the listener with PID %d holds %llu kB.",
						 group_any_pid(inbox), kilobytes);
	return errdetail("The listener with PID %d holds %llu kB.", inbox_status(inbox).pid, kilobytes);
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
	holder = largest_holder();
	ereport(WARNING, (errmsg("fastnotify queue is %.0f%% full", 100 * queue_usage()),
					  errdetail_holder(holder),
					  errhint("pg_stat_fastnotify_listeners shows why a listener is behind.")));
}

/* Returns the recipient that would hold most, if that is more than "allowance". */
static const Recipient *
find_laggard(const Routing *routing, uint64 allowance)
{
	const Recipient *laggard = NULL;

	for (int i = 0; i < routing->nrecipients; i++)
	{
		const Recipient *recipient = &routing->recipients[i];
		uint64 size = held_by(recipient->inbox) + audience_footprint(recipient->audience);

		if (size > allowance)
		{
			laggard = recipient;
			allowance = size;
		}
	}
	return laggard;
}

/* Returns whose backlog may be thrown away so that the sender can go on. */
static int
choose_victim(const Recipient *laggard, int largest)
{
	if (largest != NOBODY && (inbox_kind(largest) == INBOX_SUBSCRIPTION ||
							  fastnotify_settings.on_queue_full == QUEUE_FULL_DISCONNECT))
		return largest;
	if (laggard != NULL && inbox_kind(laggard->inbox) == INBOX_SUBSCRIPTION &&
		held_by(laggard->inbox) >= audience_footprint(laggard->audience))
		return laggard->inbox;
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

/* Reserves room for the transaction's parcels, or raises an error. */
void
admit(const Routing *routing)
{
	uint64 limit = SETTING_BYTES(max_queue_size);
	uint64 open_to_all = limit - Min(limit / 4, MAX_HEADROOM);
	uint64 needed = 0;
	ListCell *cell;

	foreach(cell, routing->audiences)
		needed += audience_footprint(lfirst(cell));
	if (needed > open_to_all)
		refuse(NOBODY, needed);

	for (;;)
	{
		uint64 total = Min(parcels_total_size(), limit);
		const Recipient *laggard = NULL;
		int largest;
		int victim;

		if (total >= limit / 2)
			warn_of_backlog();
		if (total + needed > open_to_all)
			laggard = find_laggard(routing, (limit - total) / 2);
		if (laggard == NULL && parcel_reserve(needed))
			return;

		largest = largest_holder();
		victim = choose_victim(laggard, largest);
		if (victim == NOBODY)
			refuse(laggard != NULL && held_by(laggard->inbox) > 0 ? laggard->inbox : largest,
				   needed);
		evict(victim, EVICT_QUEUE_FULL);
		CHECK_FOR_INTERRUPTS();
	}
}
