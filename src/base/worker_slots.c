/*
 * worker_slots.c
 *	  Counts the free slots of max_worker_processes.
 *
 * The server has no function for this.  Counting its workers' processes would miss those that hold
 * a slot while they wait to be started, such as the launcher of logical replication on a standby.
 * Asking for a worker to find out would take the very slot that another may need.  So this reads
 * the server's own table, whose layout is private but the same in all supported versions.
 *
 * Looking the table up raises an error if that layout has changed.  So only a courier does it, whose
 * failure costs nothing but speed, and leaves the address for the listeners.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/shmem.h"

#include "base/shared.h"
#include "base/worker_slots.h"

#define TABLE_NAME "Background Worker Data"

typedef struct WorkerSlot
{
	bool is_taken;
	bool unused_flag;
	pid_t unused_pid;
	uint64 unused_generation;
	BackgroundWorker unused_worker;
} WorkerSlot;

typedef struct WorkerTable
{
	int total_slots;
	uint32 unused_counts[2];
	WorkerSlot slots[FLEXIBLE_ARRAY_MEMBER];
} WorkerTable;

/* In shared memory; NULL until the first courier has set it. */
static const volatile WorkerTable *volatile *address;

static void
set_up_shmem(bool is_new)
{
	address = shared_struct("fastnotify worker slots", sizeof(*address));
	if (is_new)
		*address = NULL;
}

const Module worker_slots_module = {.set_up_shmem = set_up_shmem};

/* Finds the server's table, or raises an error. */
void
worker_slots_locate(void)
{
	Size size = offsetof(WorkerTable, slots) + max_worker_processes * sizeof(WorkerSlot);
	bool found;
	const WorkerTable *table = ShmemInitStruct(TABLE_NAME, size, &found);

	/* If there was no such table, an earlier call has made an empty one. */
	if (!found || table->total_slots != max_worker_processes)
		elog(ERROR, "could not find \"%s\" in shared memory", TABLE_NAME);
	*address = table;
}

/*
 * Tells whether at least so many slots are free, or may be.  It takes no lock, since the answer can
 * be out of date by the time that it is used in any case.
 */
bool
worker_slots_are_free(int wanted)
{
	const volatile WorkerTable *table = *address;

	if (table == NULL)
		return max_worker_processes >= wanted;
	for (int i = 0; i < max_worker_processes && wanted > 0; i++)
		wanted -= !table->slots[i].is_taken;
	return wanted <= 0;
}
