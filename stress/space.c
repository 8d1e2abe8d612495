/*
 * space.c
 *	  Checks that the backlog takes no more room than it may.
 *
 * Memory must stay within fastnotify.queue_memory.  Disk must stay within twice
 * the distinct pending notifications, plus an allowance, however many readers
 * wait for them.  Each matching prefix may keep a further copy.
 *
 * A client cannot tell at which moment the server lets go of a notification.
 * So while a round runs, all that was sent in it counts as pending.  That is
 * close to the truth in a crowded round, where most readers stall to its end.
 * That room is also given back is shown by the hermit: a subscription to a
 * channel of its own, which is read only when all other readers have gone.
 */
#include "stress.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define BYTES_PER_NOTIFICATION 64
#define DISK_ALLOWANCE (16 * 1024 * 1024)

/* Counts a transaction as pending.  Call this before its commit is requested. */
void
count_as_sent(const Transaction *transaction)
{
	uint64_t bytes[CHANNELS] = {0};

	for (size_t i = 0; i < transaction->expected_count; i++)
	{
		const Message *message = &transaction->messages[transaction->expected[i]];

		bytes[message->channel] +=
			strlen(channel_names[message->channel]) + message->length + BYTES_PER_NOTIFICATION;
	}
	for (int channel = 0; channel < CHANNELS; channel++)
		this_round.bytes_sent[channel] += bytes[channel];
}

/* Returns the disk space that this round's notifications on some channels may take. */
static uint64_t
disk_bound(ChannelSet channels)
{
	uint64_t pending = 0;

	for (int channel = 0; channel < CHANNELS; channel++)
	{
		uint64_t copies = 1;

		for (int prefix = 0; prefix < PREFIXES; prefix++)
			copies += this_round.prefix_used[prefix] && (prefix_channels(prefix) & ONLY(channel));
		if (channels & ONLY(channel))
			pending += copies * this_round.bytes_sent[channel];
	}
	return 2 * pending + DISK_ALLOWANCE;
}

/* Checks the use of memory, and returns that of disk. */
static uint64_t
measure(Connection *connection)
{
	insist(connection,
		   "SELECT disk_bytes AS answer, memory_bytes, memory_limit FROM pg_stat_fastnotify");
	if (answer(connection, 0, 1) > answer(connection, 0, 2))
		fail("space", "the queue takes %" PRIu64 " bytes of memory, and may take %" PRIu64,
			 answer(connection, 0, 1), answer(connection, 0, 2));
	return answer(connection, 0, 0);
}

/* Checks the space that is in use now, at any time in a round. */
void
check_space(Connection *connection)
{
	uint64_t disk = measure(connection);
	uint64_t bound = disk_bound(ALL_CHANNELS);

	if (disk > bound)
		fail("space", "the queue takes %" PRIu64 " bytes of disk, and may take %" PRIu64, disk,
			 bound);
	if (disk > 0)
		counters[COUNT_SPILLS_SEEN]++;
}

/* Waits until only the given channels take space.  Backends take a moment to exit. */
void
await_space(Connection *connection, ChannelSet channels)
{
	double since = seconds();
	uint64_t disk;

	while ((disk = measure(connection)) > disk_bound(channels))
	{
		if (seconds() - since >= options.timeout)
			fail("space", "the last reader holds %" PRIu64 " bytes of disk, and may hold %" PRIu64,
				 disk, disk_bound(channels));
		usleep(5000);
	}
}
