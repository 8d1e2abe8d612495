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

/* Written by its backend only, which holds the lock to change "unheard". */
typedef struct BackendCounters
{
	pg_atomic_uint64 values[NUM_COUNTERS];
	LWLock lock;
	UnheardChannel unheard;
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
	if (!is_new)
		return;
	for (int backend = 0; backend < MaxBackends; backend++)
	{
		for (int i = 0; i < NUM_COUNTERS; i++)
			pg_atomic_init_u64(&rows[backend].row.values[i], 0);
		LWLockInitialize(&rows[backend].row.lock, baseline_lock->tranche);
		rows[backend].row.unheard.time = 0;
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

/* Remembers the channel of a committed notification that nobody heard. */
void
counters_note_unheard(Oid dbid, Span channel)
{
	BackendCounters *mine = &rows[my_backend_number()].row;
	TimestampTz now = GetCurrentTimestamp();

	LWLockAcquire(&mine->lock, LW_EXCLUSIVE);
	mine->unheard.time = now;
	mine->unheard.dbid = dbid;
	memcpy(mine->unheard.name, channel.data, channel.length);
	mine->unheard.name[channel.length] = '\0';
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
		if (other->unheard.time > Max(last.time, baseline->time))
			last = other->unheard;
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
