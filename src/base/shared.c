/*
 * shared.c
 *	  What the modules that keep state in shared memory have in common.
 *
 * Our allocators are DSA areas inside the reserved segment, which may not grow.  Allocating and
 * freeing therefore make no system call, and an object has the same address in every process, so
 * shared structures link to each other with ordinary pointers.  Backends inherit the postmaster's
 * attachment.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "storage/shmem.h"

#include "base/compat.h"
#include "base/shared.h"

/* DSA keeps a partly used 64 kB block for each of about 40 size classes. */
#define SIZE_CLASS_SLACK ((Size) 3 * 1024 * 1024)

/* Is the server only adding up what the libraries need? */
static bool is_requesting;

void
shared_set_requesting(bool on)
{
	is_requesting = on;
}

void *
shared_struct(const char *name, Size size)
{
	bool found;

	if (!is_requesting)
		return ShmemInitStruct(name, size, &found);
	RequestAddinShmemSpace(CACHELINEALIGN(size));
	return NULL;
}

/* A hash table with room for exactly so many entries. */
HTAB *
shared_hash(const char *name, int entries, Size key_size, Size entry_size)
{
	HASHCTL control = {.keysize = key_size, .entrysize = entry_size};

	if (!is_requesting)
		return shmem_init_fixed_hash(name, entries, &control, HASH_ELEM | HASH_BLOBS);
	RequestAddinShmemSpace(hash_estimate_size(entries, entry_size));
	return NULL;
}

/*
 * Some locks, in a tranche of their own.  Under EXEC_BACKEND only the postmaster can look them
 * up, so it leaves the address for its children.
 */
LWLockPadded *
shared_locks(const char *tranche, int count)
{
	LWLockPadded **address = shared_struct(tranche, sizeof(LWLockPadded *));

	if (is_requesting)
	{
		RequestNamedLWLockTranche(tranche, count);
		return NULL;
	}
	if (!IsUnderPostmaster)
		*address = GetNamedLWLockTranche(tranche);
	return *address;
}

/*
 * Returns the size of an area with so much usable space.  DSA's page map takes one
 * pointer for each 4 kB.
 */
static Size
area_size(Size usable)
{
	return TYPEALIGN(4096, add_size(usable, SIZE_CLASS_SLACK + usable / 256));
}

/* An allocator.  Its own locks are in the tranche of the given one. */
dsa_area *
shared_area(const char *name, Size usable, const LWLock *lock)
{
	Size size = area_size(usable);
	void *place = shared_struct(name, size);
	dsa_area *area;

	if (is_requesting)
		return NULL;
	if (IsUnderPostmaster)
		return dsa_attach_in_place(place, NULL);
	area = dsa_create_in_place(place, size, lock->tranche, NULL);
	dsa_set_size_limit(area, size);
	return area;
}
