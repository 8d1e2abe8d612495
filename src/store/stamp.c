/*
 * stamp.c
 *	  Places in the one order of transactions.
 *
 * Stamps come from one counter.  A clock would spare the senders that shared cache line, but
 * CLOCK_MONOTONIC ticks only every few milliseconds on some machines, and steps back on others.
 * Either would put an effect before its cause, and a listen's start on the wrong side of a send.
 */
#include "postgres.h"

#include "port/atomics.h"

#include "base/shared.h"
#include "store/stamp.h"

/* It starts at one, so that zero can stand for no stamp.  It would take centuries to wrap around. */
static pg_atomic_uint64 *next;

static void
set_up_shmem(bool is_new)
{
	next = shared_struct("fastnotify stamps", sizeof(pg_atomic_uint64));
	if (is_new)
		pg_atomic_init_u64(next, 1);
}

const Module stamp_module = {.set_up_shmem = set_up_shmem};

/* Returns a stamp that is higher than all before it. */
uint64
stamp_take(void)
{
	return pg_atomic_fetch_add_u64(next, 1);
}

/*
 * Returns a boundary between the stamps so far and those to come.  It is above the stamp of any
 * transaction that the caller has learned of under a lock, and no later stamp is below it.
 */
uint64
stamp_next(void)
{
	return pg_atomic_read_u64(next);
}
