/*
 * office.c
 *	  The couriers' shared memory, and the start of a courier.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "utils/timestamp.h"

#include "base/bgworkers.h"
#include "base/settings.h"
#include "base/shared.h"
#include "base/worker_slots.h"
#include "courier/office.h"
#include "latch_wakeup.h"
#include "store/doorbell.h"

/* How long a courier has for its start before another is asked for, in milliseconds. */
#define START_INTERVAL 1000

/* The views nap for this many microseconds, and at most so often, to let a courier finish. */
#define NAP_LENGTH 100
#define MAX_NAPS 500

typedef union PaddedOffice
{
	Office office;
	char pad[CACHELINEALIGN(sizeof(Office))];
} PaddedOffice;

typedef union PaddedLoan
{
	Loan loan;
	char pad[CACHELINEALIGN(sizeof(Loan))];
} PaddedLoan;

/*
 * An idle backend does not read the settings again, so all go by this copy of
 * fastnotify.couriers.  The background writer keeps it: it is always there, and sees every reload.
 */
static pg_atomic_uint32 *offices_in_use;

static PaddedOffice *offices;
static PaddedLoan *loans;

void
office_set_up_shmem(bool is_new)
{
	offices_in_use = shared_struct("fastnotify couriers", sizeof(pg_atomic_uint32));
	offices = shared_struct("fastnotify offices", MAX_COURIERS * sizeof(PaddedOffice));
	loans = shared_struct("fastnotify loans", MaxBackends * sizeof(PaddedLoan));
	if (!is_new)
		return;

	pg_atomic_init_u32(offices_in_use, fastnotify_settings.couriers);
	for (int number = 0; number < MAX_COURIERS; number++)
	{
		Office *office = office_at(number);

		pg_atomic_init_u32(&office->pid, 0);
		pg_atomic_init_u32(&office->has_room, false);
		pg_atomic_init_u32(&office->listeners, 0);
		pg_atomic_init_u32(&office->was_deserted, false);
		pg_atomic_init_u64(&office->shift, 0);
		pg_atomic_init_u64(&office->next_start, 0);
		pg_atomic_init_u64(&office->rounds, 0);
		pg_atomic_init_flag(&office->lacks_slot);
	}
	for (int backend = 0; backend < MaxBackends; backend++)
	{
		pg_atomic_init_u64(&loan_at(backend)->ticket, 0);
		loan_at(backend)->office = NO_OFFICE;
	}
}

int
office_count(void)
{
	return pg_atomic_read_u32(offices_in_use);
}

/* Notes a new value of fastnotify.couriers.  On a change, all couriers leave. */
void
office_note_count(int value)
{
	int before;

	if (MyBackendType != B_BG_WRITER || offices_in_use == NULL)
		return;
	before = pg_atomic_exchange_u32(offices_in_use, value);
	for (int number = 0; number < before && value != before; number++)
		doorbell_ring(number, 0);
}

Office *
office_at(int number)
{
	Assert(number >= 0 && number < MAX_COURIERS);
	return &offices[number].office;
}

Loan *
loan_at(int backend)
{
	return &loans[backend].loan;
}

/* Returns whether it is the caller's turn to ask for a courier. */
static bool
take_turn_to_start(Office *office)
{
	uint64 next_start = pg_atomic_read_u64(&office->next_start);
	TimestampTz now = GetCurrentTimestamp();

	return now >= (TimestampTz) next_start &&
		   pg_atomic_compare_exchange_u64(&office->next_start, &next_start,
										  TimestampTzPlusMilliseconds(now, START_INTERVAL));
}

/*
 * Asks the postmaster for a courier, unless there is one or someone has just asked.  Nobody
 * waits for it or follows its start: if it fails, a later call asks again.
 */
void
office_start_courier(int number)
{
	Office *office = office_at(number);

	if (pg_atomic_read_u32(&office->pid) != 0 || !take_turn_to_start(office))
		return;

	if (worker_slots_are_free(SPARE_WORKER_SLOTS + 1) &&
		request_bgworker("fastnotify courier", "fastnotify_courier_main", Int32GetDatum(number),
						 BGWORKER_BACKEND_DATABASE_CONNECTION, BgWorkerStart_ConsistentState))
		pg_atomic_clear_flag(&office->lacks_slot);
	else if (pg_atomic_test_set_flag(&office->lacks_slot))
		ereport(
			LOG_SERVER_ONLY,
			(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			 errmsg("could not start a fastnotify courier because too few worker slots are free"),
			 errdetail("Listeners write their own notifications until %d are free.",
					   SPARE_WORKER_SLOTS + 1),
			 errhint("Increase \"%s\", or decrease \"%s\".", "max_worker_processes",
					 "fastnotify.couriers")));
}

/* Keeps listeners from asking for another courier for so many milliseconds. */
void
office_delay_start(Office *office, int delay)
{
	pg_atomic_write_u64(&office->next_start,
						TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay));
}

/*
 * Makes the couriers count the free worker slots again, if this process is a worker that has just
 * taken one.  That spares them a timer.  No hook runs when a worker starts, but each one that
 * connects commits a transaction to do so.
 */
void
offices_note_new_worker(void)
{
	static bool is_noted;

	if (likely(MyBgworkerEntry == NULL) || is_noted)
		return;
	is_noted = true;
	for (int number = 0; number < office_count(); number++)
		if (pg_atomic_read_u32(&office_at(number)->pid) != 0)
			doorbell_ring(number, 0);
}

/*
 * Waits for the rounds that couriers are in.  A courier can count only after its write, and may
 * lose the processor there.  The views call this, so that they include what a client has
 * already received.  It gives up on a courier that is stuck.
 */
void
offices_await_rounds(void)
{
	for (int number = 0; number < MAX_COURIERS; number++)
	{
		pg_atomic_uint64 *rounds = &office_at(number)->rounds;
		uint64 seen = pg_atomic_read_u64(rounds);

		for (int naps = 0; naps < MAX_NAPS && seen % 2 == 1 && pg_atomic_read_u64(rounds) == seen;
			 naps++)
			pg_usleep(NAP_LENGTH);
	}
	pg_read_barrier();
}
