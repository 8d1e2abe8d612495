/*
 * alarm.c
 *	  Tells when history expires in a database that nobody is using.
 *
 * A worker that slept until then would take a slot for days.  Instead, each process of the server looks
 * at the alarm as it ends a transaction, at least once a second.  Even an idle server has such processes,
 * since the launcher of autovacuum is one.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/shared.h"
#include "durable/alarm.h"
#include "durable/state.h"

/* While work is due, the alarm rings again after so long. */
#define SNOOZE USECS_PER_SEC

/* No database's history is due before this time. */
static pg_atomic_uint64 *alarm_time;

static void
set_up_shmem(bool is_new)
{
	alarm_time = shared_struct("fastnotify history alarm", sizeof(pg_atomic_uint64));
	if (is_new)
		pg_atomic_init_u64(alarm_time, DT_NOEND);
}

const Module alarm_module = {.set_up_shmem = set_up_shmem};

/* Makes the alarm ring no later than this.  Cannot fail. */
void
alarm_set(TimestampTz time)
{
	uint64 old = pg_atomic_read_u64(alarm_time);

	while (time < (TimestampTz) old && !pg_atomic_compare_exchange_u64(alarm_time, &old, time))
		;
}

static bool
set_again(const DurableDatabase *database)
{
	if (database->history_due != 0)
		alarm_set(Max(database->history_due, GetCurrentTimestamp() + SNOOZE));
	return false;
}

/* Tells whether some database's history may be due, and if so sets the alarm anew.  Cannot fail. */
bool
alarm_has_rung(void)
{
	uint64 time = pg_atomic_read_u64(alarm_time);

	if (likely(time == DT_NOEND) || GetCurrentTimestamp() < (TimestampTz) time ||
		!pg_atomic_compare_exchange_u64(alarm_time, &time, DT_NOEND))
		return false;
	(void) durable_database_search(set_again);
	return true;
}
