/*
 * counters.c
 *	  The server-wide statistics.
 *
 * Each backend number has a row of counters that only its current holder
 * writes, so counting shares no cache line.  Rows are never cleared: a reset
 * remembers the sums, and readers subtract them.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/shared.h"

/* Written by its backend only, which holds the lock to change what follows that. */
typedef struct BackendCounters
{
	pg_atomic_uint64 values[NUM_COUNTERS];
	LWLock lock;
	TimestampTz unheard_time;
	Oid unheard_dbid;
	uint8 unheard_length;
	char unheard_name[MAX_SHORT_NAME]; /* see unheard_name_of() */
} BackendCounters;

typedef union CounterRow
{
	BackendCounters row;
	char pad[CACHELINEALIGN(sizeof(BackendCounters))];
} CounterRow;

/* Protected by baseline_lock. */
typedef struct Baseline
{
	TimestampTz time;
	uint64 sums[NUM_COUNTERS];
} Baseline;

static CounterRow *rows;
static Baseline *baseline;
static LWLock *baseline_lock;

/* For each backend.  These take no memory until they are used. */
static char (*long_names)[MAX_CHANNEL_LENGTH + 1];

static void
sum_rows(uint64 sums[NUM_COUNTERS])
{
	memset(sums, 0, NUM_COUNTERS * sizeof(uint64));
	for (int backend = 0; backend < MaxBackends; backend++)
		for (int i = 0; i < NUM_COUNTERS; i++)
			sums[i] += pg_atomic_read_u64(&rows[backend].row.values[i]);
}

static void
set_up_shmem(bool is_new)
{
	baseline_lock = shared_lock("FastnotifyStats");
	baseline = shared_struct("fastnotify counter baseline", sizeof(Baseline));
	rows = shared_struct("fastnotify counters", mul_size(MaxBackends, sizeof(CounterRow)));
	long_names =
		shared_mapping("fastnotify unheard channels", mul_size(MaxBackends, sizeof(*long_names)));
	if (!is_new)
		return;
	for (int backend = 0; backend < MaxBackends; backend++)
	{
		for (int i = 0; i < NUM_COUNTERS; i++)
			pg_atomic_init_u64(&rows[backend].row.values[i], 0);
		LWLockInitialize(&rows[backend].row.lock, baseline_lock->tranche);
		rows[backend].row.unheard_time = 0;
	}
	counters_reset();
}

void
counter_add(Counter counter, uint64 amount)
{
	single_writer_add(&rows[my_backend_number()].row.values[counter], amount);
}

/* Counts notifications of one transaction that are being written to the client. */
void
counters_add_pushed(uint64 count, int64 latency)
{
	int bucket = latency <= 1 ? 0 : (int) pg_ceil_log2_64(latency);

	counter_add(COUNTER_DELIVERED, count);
	counter_add(COUNTER_LATENCY + Min(bucket, LATENCY_BUCKETS - 1), count);
}

/* Gives the counts since the last reset, and returns its time. */
TimestampTz
counters_read(uint64 values[NUM_COUNTERS])
{
	TimestampTz reset_time;

	LWLockAcquire(baseline_lock, LW_SHARED);
	sum_rows(values);
	for (int i = 0; i < NUM_COUNTERS; i++)
		values[i] -= baseline->sums[i];
	reset_time = baseline->time;
	LWLockRelease(baseline_lock);
	return reset_time;
}

/* Returns where a backend keeps the name of its unheard channel, which has no terminating zero. */
static inline char *
unheard_name_of(BackendCounters *row)
{
	return likely(row->unheard_length <= MAX_SHORT_NAME) ? row->unheard_name
														 : long_names[(CounterRow *) row - rows];
}

/* Remembers the channel of a committed notification that nobody heard. */
void
counters_note_unheard(Oid dbid, Span channel)
{
	BackendCounters *mine = &rows[my_backend_number()].row;
	TimestampTz now = GetCurrentTimestamp();

	LWLockAcquire(&mine->lock, LW_EXCLUSIVE);
	mine->unheard_time = now;
	mine->unheard_dbid = dbid;
	mine->unheard_length = channel.length;
	memcpy(unheard_name_of(mine), channel.data, channel.length);
	LWLockRelease(&mine->lock);
}

/* Returns the latest such channel of any backend, since the last reset. */
UnheardChannel
counters_last_unheard(void)
{
	UnheardChannel last = {0};

	LWLockAcquire(baseline_lock, LW_SHARED);
	for (int backend = 0; backend < MaxBackends; backend++)
	{
		BackendCounters *other = &rows[backend].row;

		LWLockAcquire(&other->lock, LW_SHARED);
		if (other->unheard_time > Max(last.time, baseline->time))
		{
			last = (UnheardChannel){other->unheard_time, other->unheard_dbid};
			memcpy(last.name, unheard_name_of(other), other->unheard_length);
		}
		LWLockRelease(&other->lock);
	}
	LWLockRelease(baseline_lock);
	return last;
}

void
counters_reset(void)
{
	TimestampTz now = GetCurrentTimestamp();

	LWLockAcquire(baseline_lock, LW_EXCLUSIVE);
	sum_rows(baseline->sums);
	baseline->time = now;
	LWLockRelease(baseline_lock);
}

const Module counters_module = {.set_up_shmem = set_up_shmem};
