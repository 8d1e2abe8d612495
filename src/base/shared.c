/*
 * shared.c
 *	  What the modules that keep state in shared memory have in common.
 *
 * Our allocators are DSA areas in mappings of the postmaster's, which may not grow.  Allocating and
 * freeing therefore make no system call, and an object has the same address in every process, so
 * shared structures link to each other with ordinary pointers.  Backends inherit the postmaster's
 * attachment.
 */
#include "postgres.h"

#include <sys/mman.h>

#include "nodes/pg_list.h"
#include "portability/mem.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "base/compat.h"
#include "base/shared.h"

/* DSA keeps a partly used 64 kB block for each of about 40 size classes. */
#define SIZE_CLASS_SLACK ((Size) 3 * 1024 * 1024)

#ifdef EXEC_BACKEND
#define BACKENDS_INHERIT_MEMORY false
#else
#define BACKENDS_INHERIT_MEMORY true
#endif

typedef struct Mapping
{
	const char *name;
	void *address;
} Mapping;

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

/*
 * Gives a mapping's pages back to the operating system, where it can take them.  A crash is often for
 * lack of memory, and a core dump makes it provide every page.
 */
static void
discard_pages(void *address, Size size)
{
#ifdef MADV_REMOVE
	(void) madvise(address, size, MADV_REMOVE);
#endif
}

/*
 * Like shared_struct(), for memory that is sized for a limit which few servers come near.
 *
 * In the server's own segment it would take huge pages, used or not, and a pool of those that is too
 * small is given up altogether.  So it gets a mapping of ordinary pages, which the operating system
 * provides when they are first touched.  After a crash the postmaster uses the same mapping again,
 * since the logger would keep an old one alive.  So the caller must not expect zeroes, and must ask
 * for the same size each time.
 */
void *
shared_mapping(const char *name, Size size)
{
	static List *mappings;
	Mapping *mapping;
	ListCell *cell;

	if (!BACKENDS_INHERIT_MEMORY)
		return shared_struct(name, size);
	if (is_requesting)
		return NULL;
	foreach(cell, mappings)
	{
		mapping = lfirst(cell);
		if (strcmp(mapping->name, name) == 0)
		{
			discard_pages(mapping->address, size);
			return mapping->address;
		}
	}

	mapping = palloc(sizeof(Mapping));
	mapping->name = name;
	mapping->address = mmap(NULL, size, PROT_READ | PROT_WRITE,
							MAP_SHARED | MAP_ANONYMOUS | MAP_HASSEMAPHORE, -1, 0);
	if (mapping->address == MAP_FAILED)
		ereport(FATAL,
				(errcode(ERRCODE_OUT_OF_MEMORY),
				 errmsg("could not map %zu bytes of shared memory for \"%s\": %m", size, name),
				 errhint("Reduce \"%s\" or \"%s\".", "fastnotify.max_registry_memory",
						 "fastnotify.max_subscriptions")));
	mappings = lappend(mappings, mapping);
	return mapping->address;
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
	void *place = shared_mapping(name, size);
	dsa_area *area;

	if (is_requesting)
		return NULL;
	if (IsUnderPostmaster)
		return dsa_attach_in_place(place, NULL);
	area = dsa_create_in_place(place, size, lock->tranche, NULL);
	dsa_set_size_limit(area, size);
	return area;
}
