/*
 * worker_slots.c
 *	  Counts the free slots of max_worker_processes.
 *
 * The server has no function for this.  Counting its workers' processes would miss those that hold
 * a slot while they wait to be started, such as the launcher of logical replication on a standby.
 * Asking for a worker to find out would take the very slot that another may need.  So this reads
 * the server's own table, whose layout is private but the same in all supported versions.  The
 * lookup fails if the table's size is not the expected one.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/shmem.h"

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
	uint32 unused_counts[3];
	WorkerSlot slots[FLEXIBLE_ARRAY_MEMBER];
} WorkerTable;

static const volatile WorkerTable *
find_table(void)
{
	Size size = offsetof(WorkerTable, slots) + max_worker_processes * sizeof(WorkerSlot);
	bool found;
	WorkerTable *table = ShmemInitStruct(TABLE_NAME, size, &found);

	if (!found)
		elog(ERROR, "could not find \"%s\" in shared memory", TABLE_NAME);
	return table;
}

/*
 * Tells whether at least so many slots are free.  It takes no lock, since the answer can be out of
 * date by the time that it is used in any case.
 */
bool
worker_slots_are_free(int wanted)
{
	static const volatile WorkerTable *table;

	if (table == NULL)
		table = find_table();
	for (int i = 0; i < max_worker_processes && wanted > 0; i++)
		wanted -= !table->slots[i].is_taken;
	return wanted <= 0;
}
