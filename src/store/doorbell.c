/*
 * doorbell.c
 *	  Tells a courier which listeners to visit.
 *
 * Each office has a doorbell: its courier's latch, and a mark for each backend.  Anyone sets a
 * mark and then the latch.  The courier resets the latch and then clears the marks, so it misses
 * none.  A ring with no courier may wake some other process, which does no harm.
 *
 * The backends are dealt out among partitions, each in cache lines of its own, so that senders
 * to different listeners seldom write the same one.  Of the senders in one pass of the courier,
 * only the first writes its latch.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "storage/latch.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/shared.h"
#include "store/doorbell.h"

#define PARTITIONS 16
#define WORDS_PER_PARTITION ((MaxBackends + PARTITIONS * 64 - 1) / (PARTITIONS * 64))
#define PARTITION_SIZE CACHELINEALIGN(WORDS_PER_PARTITION * sizeof(pg_atomic_uint64))
#define MARKS_SIZE (PARTITION_SIZE * PARTITIONS * MAX_COURIERS)
#define LATCHES_SIZE (sizeof(Latch *) * MAX_COURIERS)

StaticAssertDecl(MAX_COURIERS <= 32, "a set of offices must fit in a word");

/* A courier writes its own before it takes loans. */
static Latch *volatile *latches;

static char *marks;

static bool deferring;
static uint32 offices_to_wake;

static pg_atomic_uint64 *
marks_of(int office, int partition)
{
	return (pg_atomic_uint64 *) (marks + (office * PARTITIONS + partition) * PARTITION_SIZE);
}

static void
set_up_shmem(bool is_new)
{
	latches = shared_struct("fastnotify doorbells", LATCHES_SIZE);
	marks = shared_struct("fastnotify marks", MARKS_SIZE);
	for (int office = 0; office < MAX_COURIERS && is_new; office++)
	{
		latches[office] = NULL;
		for (int partition = 0; partition < PARTITIONS; partition++)
			for (int word = 0; word < WORDS_PER_PARTITION; word++)
				pg_atomic_init_u64(&marks_of(office, partition)[word], 0);
	}
}

static void
wake_courier(int office)
{
	Latch *latch = latches[office];

	if (latch != NULL)
		SetLatch(latch);
}

/* Makes an office's courier, if there is one, visit a backend. */
void
doorbell_ring(int office, int backend)
{
	int bit = backend / PARTITIONS;

	pg_atomic_fetch_or_u64(&marks_of(office, backend % PARTITIONS)[bit / 64], UINT64CONST(1)
																				  << (bit % 64));
	if (deferring)
		offices_to_wake |= (uint32) 1 << office;
	else
		wake_courier(office);
}

/* While this is on, rings only mark.  Turning it off wakes the couriers that they were for. */
void
doorbells_defer(bool on)
{
	deferring = on;
	for (; !on && offices_to_wake != 0; offices_to_wake &= offices_to_wake - 1)
		wake_courier(pg_rightmost_one_pos32(offices_to_wake));
}

/* Makes this process the one that the doorbell wakes. */
void
doorbell_attach(int office)
{
	latches[office] = &MyProc->procLatch;
}

int
doorbell_count_marks(int office)
{
	int count = 0;

	for (int partition = 0; partition < PARTITIONS; partition++)
		for (int word = 0; word < WORDS_PER_PARTITION; word++)
			count += pg_popcount64(pg_atomic_read_u64(&marks_of(office, partition)[word]));
	return count;
}

/* Clears the marks, and visits each backend that had one. */
void
doorbell_visit_marked(int office, void (*visit)(int backend))
{
	for (int partition = 0; partition < PARTITIONS; partition++)
	{
		for (int word = 0; word < WORDS_PER_PARTITION; word++)
		{
			pg_atomic_uint64 *bits = &marks_of(office, partition)[word];

			if (pg_atomic_read_u64(bits) == 0)
				continue;
			for (uint64 rest = pg_atomic_exchange_u64(bits, 0); rest != 0; rest &= rest - 1)
				visit((word * 64 + pg_rightmost_one_pos64(rest)) * PARTITIONS + partition);
		}
	}
}

const Module doorbell_module = {.set_up_shmem = set_up_shmem};
