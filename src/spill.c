/*
 * spill.c
 *	  Moves backlog from shared memory to disk.
 *
 * A spill copies a run of an inbox's committed parcels into one new parcel on
 * disk, with no lock held, and then replaces their entries with a single one.
 * So the references leave memory too, and the file has only what is addressed
 * to that inbox.  Other inboxes that hold the same run get the same file.
 *
 * Senders do this work before they add their own parcels, while an error can
 * still abort them.  None waits for another's spill.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "fastnotify.h"
#include "frames.h"
#include "queue.h"
#include "spill.h"

/* Bounds how long the inbox's lock is held, and how long the sender is delayed. */
#define MAX_RUN 8192

/* A copy counts towards the queue's limit, so it takes only a part of what is left. */
#define ROOM_PER_RUN 8

/* The spill in progress.  All parcels here are referenced. */
static struct
{
	Inbox *claimed; /* whose "spilling" flag this backend has set */
	Parcel **run;
	int length;
	uint64 size; /* of the run's frames */
	Parcel *file;
} spill;

static InboxEntry *
entry_at(Inbox *inbox, dlist_node *node)
{
	return node == &inbox->entries.head ? NULL : dlist_container(InboxEntry, link, node);
}

static bool
can_join_run(const InboxEntry *entry, uint64 max_size)
{
	return entry != NULL && entry->state == ENTRY_COMMITTED &&
		   spill.size + entry->parcel->size <= max_size;
}

static bool
is_loose(const InboxEntry *entry, uint64 max_size)
{
	return can_join_run(entry, max_size) && parcel_loose_size(entry->parcel) > 0;
}

/*
 * Picks the oldest run of loose entries.  It takes in the small files before it
 * for as long as each at most doubles the run, which makes files grow while
 * each byte is copied only a logarithmic number of times.
 */
static void
collect_run(Inbox *inbox)
{
	InboxEntry *first = entry_at(inbox, inbox->entries.head.next);
	InboxEntry *entry;
	uint64 max_size = parcels_room() / ROOM_PER_RUN;
	int length = 0;

	spill.size = 0;
	while (first != NULL && !is_loose(first, max_size))
		first = entry_at(inbox, first->link.next);
	if (first == NULL)
		return;

	for (entry = first; is_loose(entry, max_size) && length < MAX_RUN - 64;
		 entry = entry_at(inbox, entry->link.next))
	{
		spill.size += entry->parcel->size;
		length++;
	}
	while ((entry = entry_at(inbox, first->link.prev)) != NULL && length < MAX_RUN &&
		   can_join_run(entry, max_size) && parcel_is_small_file(entry->parcel) &&
		   entry->parcel->size <= spill.size + spill.size / 2)
	{
		spill.size += entry->parcel->size;
		length++;
		first = entry;
	}

	for (entry = first; spill.length < length; entry = entry_at(inbox, entry->link.next))
	{
		parcel_retain(entry->parcel, 1);
		spill.run[spill.length++] = entry->parcel;
	}
}

/*
 * Puts "replacement" in the place of the entries that end at "last" and match
 * the end of the run, if they cover at least "min_size" of it.  An inbox has
 * less than the whole run if its reader has gone on meanwhile, or if only the
 * later parcels were addressed to it.
 */
static bool
replace_run(InboxEntry *last, InboxEntry *replacement, uint64 min_size)
{
	int number = last->inbox;
	Inbox *inbox = inbox_at(number);
	dlist_head garbage = DLIST_STATIC_INIT(garbage);
	InboxEntry *entry = last;
	uint64 size = 0;
	int matched = 0;
	bool replace;

	LWLockAcquire(inbox_lock(number), LW_EXCLUSIVE);
	while (entry != NULL && matched < spill.length && entry->state == ENTRY_COMMITTED &&
		   entry->parcel == spill.run[spill.length - 1 - matched])
	{
		size += entry->parcel->size;
		matched++;

		/* An entry that starts inside its parcel can only be the first. */
		if (entry->count < entry->parcel->count)
			break;
		entry = entry_at(inbox, entry->link.prev);
	}

	replace = matched > 0 && size >= min_size;
	if (replace)
	{
		dlist_node *successor = last->link.next;

		replacement->inbox = number;
		while (matched-- > 0)
		{
			entry = entry_at(inbox, successor->prev);
			replacement->count += entry->count;
			replacement->bytes += entry->bytes;
			replacement->time = entry->time;
			inbox_unlink(inbox, entry, &garbage);
		}
		inbox_link(inbox, successor, replacement, ENTRY_COMMITTED);
	}
	LWLockRelease(inbox_lock(number));
	entries_release(&garbage);
	return replace;
}

/* Whether another inbox may be far enough behind to share the file; only a hint. */
static bool
may_share(const InboxEntry *entry)
{
	return entry->inbox >= 0 && pg_atomic_read_u64(&inbox_at(entry->inbox)->held) >= spill.size / 2;
}

static void
write_run(int number)
{
	Parcel *last = spill.run[spill.length - 1];
	InboxEntry *own = NULL;
	int nentries = 1;
	int used = 0;
	FrameWriter writer;

	for (int i = 0; i < last->nentries; i++)
	{
		if (last->entries[i].inbox == number)
			own = &last->entries[i];
		else if (may_share(&last->entries[i]))
			nentries++;
	}
	Assert(own != NULL);

	if (!parcel_reserve(spill.size))
		return;
	spill.file = parcel_create(spill.size, nentries, true);

	frames_begin_write(&writer, spill.file, 0);
	for (int i = 0; i < spill.length; i++)
	{
		CHECK_FOR_INTERRUPTS();
		frames_add_parcel(&writer, spill.run[i]);
	}
	frames_end_write(&writer);
	test_step("spill-written");

	if (replace_run(own, &spill.file->entries[used], 0))
		used++;
	for (int i = 0; i < last->nentries && used < nentries; i++)
	{
		InboxEntry *other = &last->entries[i];

		if (other != own && may_share(other) &&
			replace_run(other, &spill.file->entries[used], spill.size / 2))
			used++;
	}
}

static void
spill_inbox(int number)
{
	Inbox *inbox = inbox_at(number);

	if (spill.run == NULL)
		spill.run = MemoryContextAlloc(TopMemoryContext, MAX_RUN * sizeof(Parcel *));
	if (!pg_atomic_test_set_flag(&inbox->spilling))
		return;
	spill.claimed = inbox;

	LWLockAcquire(inbox_lock(number), LW_SHARED);
	collect_run(inbox);
	LWLockRelease(inbox_lock(number));

	if (spill.length > 0)
	{
		test_step("spill-collected");
		write_run(number);
	}
	spill_cleanup();
}

/* One inbox may keep an eighth of the memory. */
void
spill_if_behind(int inbox)
{
	if (pg_atomic_read_u64(&inbox_at(inbox)->loose) > SETTING_BYTES(queue_memory) / 8)
		spill_inbox(inbox);
}

/* Many inboxes can fill the memory together; then the largest goes. */
void
spill_if_memory_is_short(void)
{
	int largest = -1;
	uint64 largest_size = 0;

	if (parcels_memory_size() <= SETTING_BYTES(queue_memory) / 4 * 3)
		return;
	for (int number = 0; number < inbox_count(); number++)
	{
		Inbox *inbox = inbox_at(number);
		uint64 size = pg_atomic_read_u64(&inbox->loose);

		if (size > largest_size && pg_atomic_unlocked_test_flag(&inbox->spilling))
		{
			largest = number;
			largest_size = size;
		}
	}
	if (largest >= 0)
		spill_inbox(largest);
}

/* Ends the spill in progress, if any, whether or not it has succeeded. */
void
spill_cleanup(void)
{
	if (spill.claimed == NULL)
		return;
	while (spill.length > 0)
		parcel_release(spill.run[--spill.length]);
	if (spill.file != NULL)
		parcel_release(spill.file);
	spill.file = NULL;
	parcel_unreserve();
	pg_atomic_clear_flag(&spill.claimed->spilling);
	spill.claimed = NULL;
}
