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
#include "utils/memutils.h"

#include "base/shared.h"

/* DSA keeps a partly used 64 kB block for each of about 40 size classes. */
#define SIZE_CLASS_SLACK ((Size) 3 * 1024 * 1024)

/* Requests some locks, in a tranche of their own. */
void
named_locks_request(const char *tranche, int count)
{
	RequestAddinShmemSpace(PG_CACHE_LINE_SIZE);
	RequestNamedLWLockTranche(tranche, count);
}

/*
 * Returns the locks of a tranche, while shared memory is being initialized.  Under
 * EXEC_BACKEND only the postmaster can look them up, so it leaves the address for its children.
 * Call it once for each tranche: from 19 on, the postmaster cannot ask for one struct twice.
 */
LWLockPadded *
named_locks(const char *tranche)
{
	bool found;
	LWLockPadded **address = ShmemInitStruct(tranche, sizeof(LWLockPadded *), &found);

	if (!found)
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

void
shmem_area_request(Size usable)
{
	RequestAddinShmemSpace(area_size(usable));
}

dsa_area *
shmem_area_init(const char *name, Size usable, int tranche)
{
	Size size = area_size(usable);
	bool found;
	void *place = ShmemInitStruct(name, size, &found);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	dsa_area *area;

	if (found)
		area = dsa_attach_in_place(place, NULL);
	else
	{
		area = dsa_create_in_place(place, size, tranche, NULL);
		dsa_set_size_limit(area, size);
	}
	MemoryContextSwitchTo(caller);
	return area;
}
