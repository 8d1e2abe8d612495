/*
 * shared.h
 *	  What the modules that keep state in shared memory have in common.
 */
#ifndef FASTNOTIFY_SHARED_H
#define FASTNOTIFY_SHARED_H

#include "port/atomics.h"
#include "storage/lwlock.h"
#include "utils/dsa.h"
#include "utils/hsearch.h"

/*
 * These are for a Module's set_up_shmem callback, which thus names each piece of its memory once.
 * While the server is adding up what it needs, they request the piece and return NULL.  Later they
 * return it.  No two pieces may have one name: from 19 on, the postmaster refuses that.
 */
extern void *shared_struct(const char *name, Size size);
extern void *shared_mapping(const char *name, Size size);
extern HTAB *shared_hash(const char *name, int entries, Size key_size, Size entry_size);
extern LWLockPadded *shared_locks(const char *tranche, int count);
extern dsa_area *shared_area(const char *name, Size usable, const LWLock *lock);

static inline LWLock *
shared_lock(const char *tranche)
{
	return (LWLock *) shared_locks(tranche, 1);
}

/* For the hooks. */
extern void shared_set_requesting(bool on);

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
