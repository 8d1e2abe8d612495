/*
 * shared.h
 *	  What the modules that keep state in shared memory have in common.
 */
#ifndef FASTNOTIFY_SHARED_H
#define FASTNOTIFY_SHARED_H

#include "port/atomics.h"
#include "storage/lwlock.h"
#include "utils/dsa.h"

extern void named_locks_request(const char *tranche, int count);
extern LWLockPadded *named_locks(const char *tranche);

extern void shmem_area_request(Size usable);
extern dsa_area *shmem_area_init(const char *name, Size usable, int tranche);

/* Adds to an atomic that has one writer at a time, without a locked instruction. */
static inline void
single_writer_add(pg_atomic_uint64 *counter, uint64 amount)
{
	pg_atomic_write_u64(counter, pg_atomic_read_u64(counter) + amount);
}

/*
 * Tells whether a role must be refused more of something that roles compete for.  One role
 * may hold three quarters of what the others leave.
 */
static inline bool
role_has_its_share(uint64 own, uint64 used, uint64 capacity)
{
	return used >= capacity || own >= 3 * (capacity - used);
}

#endif
