/*
 * parcel.c
 *	  Places parcels in memory or on disk, frees them, and counts their size.
 *
 * Whole parcels live in the heap, of fastnotify.queue_memory.  The headers of
 * those on disk live in an area of their own, the index, so that a full heap
 * cannot keep a sender from using the disk.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/shared.h"
#include "store/parcel.h"
#include "store/parcel_file.h"

/* Even a tiny file costs a block. */
#define MIN_LOOSE_FILE_SIZE 4096

/* More of them than this show that the heap is full, whatever its count says. */
#define MAX_LOOSE_FILES 256

/* Sizes in bytes.  Besides memory and disk, the total has reservations. */
typedef struct ParcelShared
{
	pg_atomic_uint64 total;
	pg_atomic_uint64 memory;
	pg_atomic_uint64 disk;
	pg_atomic_uint64 next_file;
	pg_atomic_uint32 loose_files; /* how many there are; see is_loose_file() */
} ParcelShared;

static ParcelShared *shared;
static dsa_area *heap;
static dsa_area *file_index;

/* What this backend has added to the total and not yet made into parcels. */
static uint64 reserved;

/* Enough for 16 GB of backlog, and more with more memory. */
static Size
index_size(void)
{
	return SETTING_BYTES(queue_memory) / 8 + 8 * 1024 * 1024;
}

static void
parcel_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(ParcelShared));
	shmem_area_request(SETTING_BYTES(queue_memory));
	shmem_area_request(index_size());
	named_locks_request("FastnotifyHeap", 1);
}

static void
parcel_shmem_init(void)
{
	int tranche = named_locks("FastnotifyHeap")->lock.tranche;
	bool found;

	shared = ShmemInitStruct("fastnotify queue size", sizeof(ParcelShared), &found);
	heap = shmem_area_init("fastnotify queue", SETTING_BYTES(queue_memory), tranche);
	file_index = shmem_area_init("fastnotify file index", index_size(), tranche);
	if (found)
		return;
	pg_atomic_init_u64(&shared->total, 0);
	pg_atomic_init_u64(&shared->memory, 0);
	pg_atomic_init_u64(&shared->disk, 0);
	pg_atomic_init_u64(&shared->next_file, 0);
	pg_atomic_init_u32(&shared->loose_files, 0);
	parcel_files_remove_all();
}

/* Claims room for parcel_create(), unless that would pass the queue's limit. */
bool
parcel_reserve(uint64 footprint)
{
	uint64 total = pg_atomic_read_u64(&shared->total);

	do
	{
		if (total + footprint > SETTING_BYTES(max_queue_size))
			return false;
	} while (!pg_atomic_compare_exchange_u64(&shared->total, &total, total + footprint));
	reserved += footprint;
	return true;
}

/* Gives back what parcel_create() has not used. */
void
parcel_unreserve(void)
{
	if (reserved > 0)
		pg_atomic_sub_fetch_u64(&shared->total, reserved);
	reserved = 0;
}

static bool
is_loose_file(const Parcel *parcel)
{
	return !parcel->spilled && parcel_is_small_file(parcel);
}

static Parcel *
allocate(dsa_area *area, Size size)
{
	dsa_pointer pointer = dsa_allocate_extended(area, size, DSA_ALLOC_NO_OOM | DSA_ALLOC_HUGE);
	Parcel *parcel;

	if (!DsaPointerIsValid(pointer))
		return NULL;
	parcel = dsa_get_address(area, pointer);
	memset(parcel, 0, offsetof(Parcel, entries));
	parcel->self = pointer;
	return parcel;
}

static Parcel *
allocate_in_memory(uint64 footprint)
{
	uint64 limit = SETTING_BYTES(queue_memory);
	Parcel *parcel = NULL;

	/* No one transaction may crowd out the others. */
	if (footprint > limit / 16)
		return NULL;
	if (pg_atomic_add_fetch_u64(&shared->memory, footprint) <= limit)
		parcel = allocate(heap, footprint);
	if (parcel == NULL)
		pg_atomic_sub_fetch_u64(&shared->memory, footprint);
	else
		parcel->footprint = footprint;
	return parcel;
}

static Parcel *
allocate_on_disk(uint64 size, int nentries)
{
	Parcel *parcel = allocate(file_index, parcel_footprint(0, nentries));

	if (parcel == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				 errmsg("too many files in the fastnotify queue"),
				 errhint("Look for stuck listeners in pg_stat_fastnotify_listeners, or increase "
						 "\"%s\".",
						 "fastnotify.queue_memory")));
	parcel->on_disk = true;
	parcel->file = pg_atomic_fetch_add_u64(&shared->next_file, 1);
	parcel->footprint = size;
	pg_atomic_add_fetch_u64(&shared->disk, size);
	return parcel;
}

/*
 * Makes an empty parcel with room for "size" bytes of frames, out of this
 * backend's reservation.  The caller gets its one reference.
 */
Parcel *
parcel_create(uint64 size, int nentries, bool spilled)
{
	Parcel *parcel = spilled ? NULL : allocate_in_memory(parcel_footprint(size, nentries));

	if (parcel == NULL)
		parcel = allocate_on_disk(size, nentries);
	Assert(reserved >= parcel->footprint);
	reserved -= parcel->footprint;

	pg_atomic_init_u32(&parcel->references, 1);
	pg_atomic_init_flag(&parcel->copying);
	pg_atomic_init_u64(&parcel->bookmark, 0);
	parcel->pid = MyProcPid;
	parcel->spilled = spilled;
	parcel->nentries = nentries;
	for (int i = 0; i < nentries; i++)
		parcel->entries[i] = (InboxEntry){.parcel = parcel, .inbox = -1};
	if (is_loose_file(parcel))
		pg_atomic_add_fetch_u32(&shared->loose_files, 1);
	return parcel;
}

/* The caller has a reference, or the lock of an inbox that has one. */
void
parcel_retain(Parcel *parcel, uint32 references)
{
	Assert(pg_atomic_read_u32(&parcel->references) > 0);
	pg_atomic_fetch_add_u32(&parcel->references, references);
}

/* Cannot fail.  May remove a file, so the caller holds no lock. */
void
parcel_release(Parcel *parcel)
{
	uint64 footprint = parcel->footprint;

	if (pg_atomic_sub_fetch_u32(&parcel->references, 1) > 0)
		return;
	if (parcel->on_disk)
	{
		if (is_loose_file(parcel))
			pg_atomic_sub_fetch_u32(&shared->loose_files, 1);
		parcel_file_remove(parcel->file);
		dsa_free(file_index, parcel->self);
		pg_atomic_sub_fetch_u64(&shared->disk, footprint);
	}
	else
	{
		dsa_free(heap, parcel->self);
		pg_atomic_sub_fetch_u64(&shared->memory, footprint);
	}
	pg_atomic_sub_fetch_u64(&shared->total, footprint);
}

bool
parcel_is_small_file(const Parcel *parcel)
{
	return parcel->on_disk &&
		   parcel->footprint < Min(parcel->nentries * FILE_SIZE_PER_ENTRY, FILE_SIZE_CAP);
}

/* How much a spill would tidy up: zero if the parcel can stay as it is. */
uint64
parcel_spillable_size(const Parcel *parcel)
{
	if (!parcel->on_disk)
		return parcel->footprint;
	if (is_loose_file(parcel))
		return Max(parcel->footprint, MIN_LOOSE_FILE_SIZE);
	return 0;
}

bool
parcels_need_spilling(void)
{
	return parcels_memory_size() > SETTING_BYTES(queue_memory) / 4 * 3 ||
		   pg_atomic_read_u32(&shared->loose_files) > MAX_LOOSE_FILES;
}

uint64
parcels_total_size(void)
{
	return pg_atomic_read_u64(&shared->total);
}

/* What is left below the queue's limit, which may have been lowered. */
uint64
parcels_room(void)
{
	uint64 limit = SETTING_BYTES(max_queue_size);
	uint64 total = parcels_total_size();

	return total < limit ? limit - total : 0;
}

uint64
parcels_memory_size(void)
{
	return pg_atomic_read_u64(&shared->memory);
}

uint64
parcels_disk_size(void)
{
	return pg_atomic_read_u64(&shared->disk);
}

const Module parcel_module = {.shmem_request = parcel_shmem_request,
							  .shmem_init = parcel_shmem_init};
