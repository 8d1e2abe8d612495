/*
 * spill.c
 *	  Moves backlog from shared memory to disk.
 *
 * A spill copies a run of an inbox's committed parcels into one new parcel on
 * disk, with no lock held, and then replaces their entries with a single one.
 * So the references leave memory too, and the file has only what is addressed
 * to that inbox.  Other inboxes that hold the same run get the same file.  Small
 * files are merged in the same way, but apart from what is in memory: inboxes
 * whose older files differ can then still share each new one.
 *
 * Senders do this work before they add their own parcels, while an error can
 * still abort them.  None waits for another's spill.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/test_step.h"
#include "store/consumer.h"
#include "store/frames.h"
#include "store/inbox.h"
#include "store/parcel.h"
#include "store/spill.h"

/* Bounds how long the inbox's lock is held, and how long the sender is delayed. */
#define MAX_RUN 8192

/* A copy counts towards the queue's limit, so it takes only a part of what is left. */
#define ROOM_PER_RUN 8

/* See may_take_latecomers().  A merge ends below this many bytes for each entry. */
#define LATECOMER_SIZE_PER_SHARER (4 * FILE_SIZE_PER_ENTRY)

/* The spill in progress.  All parcels here are referenced, and their "copying" is ours. */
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

/* A sender ends the doubt of its entries in order.  Other inboxes' are only a hint. */
static bool
can_join_run(const InboxEntry *entry, uint64 max_size)
{
	return entry != NULL && entry->state == ENTRY_COMMITTED &&
		   entry->parcel->entries[entry->parcel->nentries - 1].state != ENTRY_COMMITTING &&
		   spill.size + entry->parcel->size <= max_size;
}

static bool
is_loose(const InboxEntry *entry, uint64 max_size)
{
	return can_join_run(entry, max_size) && parcel_spillable_size(entry->parcel) > 0;
}

/* An entry that starts inside its parcel can only be the first of a run. */
static bool
is_whole(const InboxEntry *entry)
{
	return entry->count == entry->parcel->count;
}

static InboxEntry *
first_loose(Inbox *inbox, uint64 max_size)
{
	InboxEntry *entry = entry_at(inbox, inbox->entries.head.next);

	while (entry != NULL && !is_loose(entry, max_size))
		entry = entry_at(inbox, entry->link.next);
	return entry;
}

/* Fails if someone is copying the parcel for another inbox, and maybe for this one. */
static bool
add_to_run(const InboxEntry *entry)
{
	if (!pg_atomic_test_set_flag(&entry->parcel->copying))
		return false;
	parcel_retain(entry->parcel, 1);
	spill.run[spill.length++] = entry->parcel;
	return true;
}

/* Picks a run, with the inbox's lock held, and returns whether to copy it. */
typedef bool (*Collector)(Inbox *inbox, uint64 max_size);

static bool
collect_loose(Inbox *inbox, uint64 max_size)
{
	for (InboxEntry *entry = first_loose(inbox, max_size);
		 is_loose(entry, max_size) && spill.length < MAX_RUN;
		 entry = entry_at(inbox, entry->link.next))
	{
		if (!add_to_run(entry))
			return false;
		spill.size += entry->parcel->size;
	}
	return spill.length > 0;
}

/*
 * Goes back over the small files before the loose entries for as long as each about
 * doubles the run at most.  That makes files grow while each byte is copied only a
 * logarithmic number of times.
 */
static bool
collect_small_files(Inbox *inbox, uint64 max_size)
{
	InboxEntry *first = first_loose(inbox, max_size);
	InboxEntry *entry;
	int length = 0;

	if (first == NULL)
		return false;
	while (can_join_run(entry = entry_at(inbox, first->link.prev), max_size) && length < MAX_RUN &&
		   parcel_is_small_file(entry->parcel) &&
		   (length == 0 || (is_whole(first) && entry->parcel->size <= spill.size + spill.size / 2)))
	{
		spill.size += entry->parcel->size;
		length++;
		first = entry;
	}
	if (length < 2)
		return false;

	for (entry = first; spill.length < length; entry = entry_at(inbox, entry->link.next))
		if (!add_to_run(entry))
			return false;
	return true;
}

/*
 * Puts "replacement" in the place of the entries that end at "last" and match
 * the end of the run.  An inbox has less than the whole run if its reader has gone
 * on meanwhile, or if only the later parcels were addressed to it.  They must then
 * cover "min_size" of it, or, if "at_head" allows, be the inbox's first entries.
 */
static bool
replace_run(InboxEntry *last, InboxEntry *replacement, uint64 min_size, bool at_head)
{
	int number = last->inbox;
	Inbox *inbox = inbox_at(number);
	dlist_head garbage = DLIST_STATIC_INIT(garbage);
	InboxEntry *entry = last;
	uint64 size = 0;
	int matched = 0;
	bool whole = true;
	bool replace;

	LWLockAcquire(inbox_lock(number), LW_EXCLUSIVE);
	while (whole && entry != NULL && matched < spill.length && entry->state == ENTRY_COMMITTED &&
		   entry->parcel == spill.run[spill.length - 1 - matched])
	{
		size += entry->parcel->size;
		matched++;
		whole = is_whole(entry);
		entry = entry_at(inbox, entry->link.prev);
	}

	replace = matched > 0 && (size >= min_size || (at_head && entry == NULL));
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

/* Whether another inbox has this entry, and holds at least so much; only a hint. */
static bool
may_share(const InboxEntry *entry, uint64 min_size)
{
	return entry->state == ENTRY_COMMITTED && entry->inbox >= 0 &&
		   pg_atomic_read_u64(&inbox_at(entry->inbox)->size) >= min_size;
}

static int
count_sharers(const InboxEntry *own, uint64 min_size)
{
	int count = 0;

	for (int i = 0; i < own->parcel->nentries; i++)
		count += &own->parcel->entries[i] != own && may_share(&own->parcel->entries[i], min_size);
	return count;
}

/*
 * An inbox gets a file only if half of it is its own.  But where many inboxes of one
 * channel have fallen behind at different times, each would then keep files of its
 * own beside the shared ones, and stand in the way of merges.  So a file that is
 * small for its sharers also takes the inboxes that begin somewhere inside it.
 */
static bool
may_take_latecomers(const InboxEntry *own)
{
	return spill.size <= count_sharers(own, spill.size / 2) * LATECOMER_SIZE_PER_SHARER;
}

static void
write_run(int number)
{
	Parcel *last = spill.run[spill.length - 1];
	InboxEntry *own = last->entries;
	bool latecomers;
	uint64 min_held;
	int used = 0;
	FrameWriter writer;

	while (own->inbox != number)
		own++;
	latecomers = may_take_latecomers(own);
	min_held = latecomers ? 0 : spill.size / 2;

	if (!parcel_reserve(spill.size))
		return;
	spill.file = parcel_create(spill.size, 1 + count_sharers(own, min_held), true);

	/* A merge would leave behind the inboxes that have yet to get this file. */
	pg_atomic_test_set_flag(&spill.file->copying);

	frames_begin_write(&writer, spill.file, 0);
	for (int i = 0; i < spill.length; i++)
	{
		CHECK_FOR_INTERRUPTS();
		frames_add_parcel(&writer, spill.run[i]);
	}
	frames_end_write(&writer);
	test_step("spill-written");

	if (replace_run(own, &spill.file->entries[used], 0, false))
		used++;
	for (int i = 0; i < last->nentries && used < spill.file->nentries; i++)
	{
		InboxEntry *other = &last->entries[i];

		if (other != own && may_share(other, min_held) &&
			replace_run(other, &spill.file->entries[used], spill.size / 2, latecomers))
			used++;
	}
}

static void
release_parcel(Parcel *parcel)
{
	pg_atomic_clear_flag(&parcel->copying);
	parcel_release(parcel);
}

static void
release_run(void)
{
	while (spill.length > 0)
		release_parcel(spill.run[--spill.length]);
	spill.size = 0;
	if (spill.file != NULL)
		release_parcel(spill.file);
	spill.file = NULL;
	parcel_unreserve();
}

static bool
copy_run(int number, Collector collect)
{
	bool found;

	LWLockAcquire(inbox_lock(number), LW_SHARED);
	found = collect(inbox_at(number), parcels_room() / ROOM_PER_RUN);
	LWLockRelease(inbox_lock(number));

	if (found)
	{
		test_step("spill-collected");
		write_run(number);
	}
	release_run();
	return found;
}

/* Merging comes first, so that readers that keep up have left the last file. */
static bool
spill_inbox(int number)
{
	Inbox *inbox = inbox_at(number);
	bool found;

	if (spill.run == NULL)
		spill.run = MemoryContextAlloc(TopMemoryContext, MAX_RUN * sizeof(Parcel *));
	if (!pg_atomic_test_set_flag(&inbox->spilling))
		return false;
	spill.claimed = inbox;

	copy_run(number, collect_small_files);
	found = copy_run(number, collect_loose);
	spill_cleanup();
	return found;
}

/* One inbox may keep an eighth of the memory. */
void
spill_if_behind(int inbox)
{
	if (pg_atomic_read_u64(&inbox_at(inbox)->spillable) > SETTING_BYTES(queue_memory) / 8)
		spill_inbox(inbox);
}

static bool
spill_largest(void)
{
	int largest = -1;
	uint64 largest_size = 0;

	for (int number = 0; number < inbox_count(); number++)
	{
		Inbox *inbox = inbox_at(number);
		uint64 size = pg_atomic_read_u64(&inbox->spillable);

		if (size > largest_size && pg_atomic_unlocked_test_flag(&inbox->spilling))
		{
			largest = number;
			largest_size = size;
		}
	}
	return largest >= 0 && spill_inbox(largest);
}

/*
 * Many inboxes can fill the memory together; then the largest go.  To keep pace, a
 * sender may have to empty as many as it is about to add to.
 */
void
spill_if_memory_is_short(int nrecipients)
{
	for (int i = 0; i < nrecipients && parcels_need_spilling(); i++)
		if (!spill_largest())
			break;
}

/* Ends the spill in progress, if any, whether or not it has succeeded. */
void
spill_cleanup(void)
{
	if (spill.claimed == NULL)
		return;
	release_run();
	pg_atomic_clear_flag(&spill.claimed->spilling);
	spill.claimed = NULL;
}
