/*
 * queue_size.c
 *	  The size of all backlog, against fastnotify.max_queue_size.
 *
 * It is the sum of the memory in use, the live part of the files, and what senders have
 * reserved.  No total is kept, so a small send to a queue with room writes nothing here.
 */
#include "postgres.h"

#include "base/settings.h"
#include "base/shared.h"
#include "store/queue_size.h"
#include "store/run.h"

static pg_atomic_uint64 *all_reserved;
static uint64 my_reserved;

static void
set_up_shmem(bool is_new)
{
	all_reserved = shared_struct("fastnotify reservations", sizeof(pg_atomic_uint64));
	if (is_new)
		pg_atomic_init_u64(all_reserved, 0);
}

const Module queue_size_module = {.set_up_shmem = set_up_shmem};

/* Returns an upper bound on queue_size() that is cheap enough for every send. */
uint64
queue_size_at_most(void)
{
	return pg_atomic_read_u64(all_reserved) + queue_memory_at_most() + queue_disk_live_size();
}

uint64
queue_size(void)
{
	return pg_atomic_read_u64(all_reserved) + queue_memory_size() + queue_disk_live_size();
}

/* Returns what is left below the queue's limit, which may have been lowered. */
uint64
queue_room(void)
{
	uint64 limit = SETTING_BYTES(max_queue_size);
	uint64 size = queue_size();

	return size < limit ? limit - size : 0;
}

double
queue_usage(void)
{
	return 1.0 - (double) queue_room() / SETTING_BYTES(max_queue_size);
}

/* Claims room for runs that are about to be made, unless that would pass the queue's limit. */
bool
queue_reserve(uint64 size)
{
	pg_atomic_fetch_add_u64(all_reserved, size);
	my_reserved += size;
	if (queue_size() <= SETTING_BYTES(max_queue_size))
		return true;
	queue_unreserve(size);
	return false;
}

/* Gives back up to so much of what this process has reserved.  Cannot fail. */
void
queue_unreserve(uint64 size)
{
	size = Min(size, my_reserved);
	if (size > 0)
		pg_atomic_fetch_sub_u64(all_reserved, size);
	my_reserved -= size;
}
