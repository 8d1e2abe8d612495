/*
 * windows.c
 *	  A process's own copies of the frames that it is reading.
 *
 * A reader that takes turns among many streams needs only a message or two of each for one peek.
 * So a window outlasts the peek, and goes when its stream has been read to the end.  It cannot
 * become wrong meanwhile: it has committed frames only, with nothing committing before them, and
 * those keep their address and their contents wherever they are moved.
 *
 * A window starts small, and doubles each time that it has been used up.  What a reader has loaded
 * in vain when it stops is therefore about what it has used, at most.  (One that will not stop
 * starts with larger windows on files, to save calls.)  Each stream that is being
 * read may have a window of one ordinary frame, however many there are.  Only larger windows
 * share a budget.  If another process has read from the inbox meanwhile, it is likely to read on
 * after this peek too.  Windows then do not grow, and each gets a quarter of its share of the peek, or
 * just one frame.
 *
 * A process has a set of windows for each inbox that it is reading.  Whenever it turns to one, it
 * frees the sets that are of no more use, and those beyond a budget that it has read longest ago.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/prefetch.h"
#include "store/windows.h"

/* A frame of short messages fits into the first of these, and nearly any into the second. */
#define MIN_WINDOW (FRAME_SIZE + FRAME_SIZE / 4)
#define SMALL_WINDOW (2 * FRAME_SIZE + FRAME_SIZE / 4)
#define MAX_WINDOW (64 * 1024)

/* The windows of an inbox grow until they have an equal share of this, or of less among many sets. */
#define READ_AHEAD (2 * 1024 * 1024)

/*
 * Large messages can take them further, up to this.  One more window is then lent to each stream in
 * turn, so that a frame may be loaded twice: to learn its place in the order, and to deliver it.
 */
#define MAX_LARGE_MEMORY (8 * 1024 * 1024)

/* The sets of all other inboxes than the one being read may take so much together. */
#define MAX_KEPT_MEMORY (32 * 1024 * 1024)

#define FEW_BUCKETS 16

/* What is prefetched for more windows than this would not stay in the processor's cache. */
#define MAX_PREFETCHED 1024

struct WindowSet
{
	dlist_node link;
	const Inbox *inbox;
	uint64 generation;	/* of the inbox */
	uint64 shared_peek; /* the size of this peek if another process made the last, or zero */
	MemoryContext context;
	uint32 count;
	uint32 nbuckets; /* a power of two */
	Window **buckets;
	Window *few_buckets[FEW_BUCKETS];
	uint64 large_memory;
	Window *lent; /* the one beyond MAX_LARGE_MEMORY */
	Window first; /* not in use if its serial is zero */

	/* The first window, while it is small, has its frames here.  Most peeks allocate nothing. */
	uint32 first_frames[SMALL_WINDOW / sizeof(uint32)];
};

/* The one that was used last comes first. */
static dlist_head sets = DLIST_STATIC_INIT(sets);
static uint32 set_count;

static void
reset_set(WindowSet *set)
{
	MemoryContextReset(set->context);
	memset(set->few_buckets, 0, sizeof(set->few_buckets));
	set->buckets = set->few_buckets;
	set->nbuckets = FEW_BUCKETS;
	set->count = set->large_memory = set->first.serial = 0;
	set->lent = NULL;
}

/* Drops all of an inbox's windows. */
void
windows_clear(WindowSet *set)
{
	if (set->count > 0 || set->nbuckets > FEW_BUCKETS)
		reset_set(set);
}

static WindowSet *
find_set(const Inbox *inbox)
{
	dlist_iter iter;

	dlist_foreach(iter, &sets)
	{
		WindowSet *set = dlist_container(WindowSet, link, iter.cur);

		if (set->generation == inbox->status.generation)
			return set;
	}
	return NULL;
}

static WindowSet *
create_set(void)
{
	/* With small blocks, a window is not rounded up, and is really freed. */
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify windows", ALLOCSET_SMALL_SIZES);
	WindowSet *set = MemoryContextAllocZero(TopMemoryContext, sizeof(WindowSet));

	MemoryContextSetParent(context, TopMemoryContext);
	set->context = context;
	reset_set(set);
	dlist_push_head(&sets, &set->link);
	set_count++;
	return set;
}

static void
free_set(WindowSet *set)
{
	dlist_delete(&set->link);
	set_count--;
	MemoryContextDelete(set->context);
	pfree(set);
}

/* This looks at the inbox without its lock.  A wrong answer only costs a read, or delays a freeing. */
static bool
is_of_use(const WindowSet *set)
{
	return set->count > 0 && set->inbox->status.open &&
		   set->inbox->status.generation == set->generation &&
		   !inbox_is_empty(set->inbox->intake.inbox);
}

/* Frees the other sets that are not worth keeping.  Without an own one, returns one of those instead. */
static WindowSet *
prune_sets(WindowSet *own)
{
	uint64 kept = 0;
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &sets)
	{
		WindowSet *set = dlist_container(WindowSet, link, iter.cur);

		if (set == own)
			continue;
		if (is_of_use(set) &&
			(kept += sizeof(WindowSet) + MemoryContextMemAllocated(set->context, false)) <=
				MAX_KEPT_MEMORY)
			continue;
		if (own == NULL)
			windows_clear(own = set);
		else
			free_set(set);
	}
	return own;
}

/* Returns an inbox's windows for a merge of about this size.  They stay valid until the next call. */
WindowSet *
windows_of(Inbox *inbox, uint64 expected_size)
{
	WindowSet *set = prune_sets(find_set(inbox));

	if (set == NULL)
		set = create_set();
	dlist_move_head(&sets, &set->link);
	set->inbox = inbox;
	set->generation = inbox->status.generation;
	set->shared_peek = inbox->last_reader != MyProcPid && set->count > 0 ? expected_size : 0;
	inbox->last_reader = MyProcPid;

	/* A registration that another process has ended leaves its window here. */
	if (set->count > 2 * inbox->registration_count)
		windows_clear(set);
	return set;
}

/* Returns the link that points to a window, or that would. */
static inline Window **
find_link(WindowSet *set, uint64 serial)
{
	/* Multiples of the golden ratio spread consecutive serials without collisions. */
	uint32 hash = (uint32) serial * 0x9E3779B9;
	Window **link = &set->buckets[(uint64) hash * set->nbuckets >> 32];

	while (*link != NULL && (*link)->serial != serial)
		link = &(*link)->next;
	return link;
}

Window *
window_find(WindowSet *set, const Registration *registration)
{
	return *find_link(set, registration->serial);
}

/*
 * Prefetches where each stream was left, if a merge of this size is likely to come to all of them.
 * A reader with backlog sleeps between peeks, until its client has room, and its cache goes cold.
 */
void
windows_prefetch(const WindowSet *set, uint64 expected_size)
{
	if (set->count < FEW_BUCKETS || set->count > expected_size / MESSAGE_PREFETCH ||
		set->nbuckets > MAX_PREFETCHED)
		return;
	for (uint32 i = 0; i < set->nbuckets; i++)
		prefetch(set->buckets[i], sizeof(Window));
	for (uint32 i = 0; i < set->nbuckets; i++)
	{
		for (const Window *window = set->buckets[i]; window != NULL; window = window->next)
		{
			prefetch(window->registration, sizeof(Registration));
			prefetch(window->next_message, MESSAGE_PREFETCH);
		}
	}
}

static void *
allocate(WindowSet *set, Size size, int flags)
{
	return MemoryContextAllocExtended(set->context, size, flags | MCXT_ALLOC_NO_OOM);
}

/*
 * Makes the table larger if there is memory for that.  The server's hash tables would raise an
 * error, which a merge cannot take between two copies of one message.
 */
static void
grow_table(WindowSet *set)
{
	Window **old = set->buckets;
	uint32 nold = set->nbuckets;
	Window **buckets =
		allocate(set, 4 * sizeof(Window *) * nold, MCXT_ALLOC_ZERO | MCXT_ALLOC_HUGE);

	if (buckets == NULL)
		return;
	set->buckets = buckets;
	set->nbuckets = 4 * nold;
	for (uint32 i = 0; i < nold; i++)
	{
		for (Window *window = old[i], *next; window != NULL; window = next)
		{
			next = window->next;
			window->next = NULL;
			*find_link(set, window->serial) = window;
		}
	}
	if (old != set->few_buckets)
		pfree(old);
}

static Window *
add_window(WindowSet *set, const Registration *registration)
{
	Window *window = set->first.serial == 0 ? &set->first : allocate(set, sizeof(Window), 0);

	if (window == NULL)
		return NULL;
	if (++set->count > set->nbuckets)
		grow_table(set);
	*window =
		(Window){.serial = registration->serial, .address = NO_END, .registration = registration};
	return *find_link(set, window->serial) = window;
}

static bool
has_static_frames(const WindowSet *set, const Window *window, uint32 room)
{
	return window == &set->first && room <= SMALL_WINDOW;
}

/* Frees a window's frames, and remembers only the size of the first. */
static void
empty_window(WindowSet *set, Window *window)
{
	FrameBuffer *frames = &window->frames;
	uint32 first;

	if (frames->data == NULL)
		return;
	first = frames->length > 0 ? frame_at(frames->data).size : frames->needed;
	if (frames->room > SMALL_WINDOW)
		set->large_memory -= frames->room;
	if (set->lent == window)
		set->lent = NULL;
	if (!has_static_frames(set, window, frames->room))
		pfree(frames->data);
	*frames = (FrameBuffer){.needed = first};
}

/* Returns the size that a window can have even if all of an inbox's streams need one. */
uint32
windows_share(const Inbox *inbox)
{
	return READ_AHEAD / inbox->registration_count;
}

/*
 * Chooses the size of a window, from its last frames if it goes on where those have ended.  The size
 * of the last frame that it has shown is zero if there was none.
 */
static uint32
choose_room(const WindowSet *set, const FrameBuffer *last, uint32 last_size, uint32 guess)
{
	uint32 room = Max(guess, 2 * last->length);
	uint32 read_ahead = Min(READ_AHEAD, MAX_KEPT_MEMORY / 2 / set_count);

	if (set->shared_peek > 0)
		room = Min(set->shared_peek / set->count / 4, MAX_WINDOW);
	room = Min(room, Min(read_ahead / set->count, MAX_WINDOW));
	if (set->large_memory + room > MAX_LARGE_MEMORY)
		room = Min(room, MIN_WINDOW);
	if (set->shared_peek == 0)
		room = Max(room, MIN_WINDOW);
	else if (last->needed == 0 && room < MIN_WINDOW)
		room = last_size == 0 ? Max(room, FRAME_SIZE / 4)
							  : Min(Max(room / last_size, 1) * last_size, MIN_WINDOW);

	/*
	 * A frame that is cut off is read again.  Frames tend to be alike, so aim for the end of one,
	 * and for the header of the next, which has its size.
	 */
	if (last->needed > 0)
		room = Max(room / last->needed, 1) * last->needed + sizeof(Frame);
	return room;
}

/*
 * Returns a registration's window, emptied and with room for frames from its "read" place on, or
 * NULL if memory is short.  So much is available there, and the guess says how much may be wanted.
 */
Window *
window_renew(WindowSet *set, const Registration *registration, uint32 guess, uint64 available)
{
	Window *window = window_find(set, registration);
	FrameBuffer last = {0};
	uint32 room;

	if (window == NULL && (window = add_window(set, registration)) == NULL)
		return NULL;
	if (registration->read.address == window->address + window->frames.length)
		last = window->frames;
	empty_window(set, window);
	window->address = registration->read.address;
	window->frame_address = NO_END;
	window->frames.needed = 0;

	room = choose_room(set, &last, window->frame.size, guess);
	if (available <= room || (available <= SMALL_WINDOW && set->shared_peek == 0))
		room = available;
	if (room > SMALL_WINDOW && set->lent != NULL)
		empty_window(set, set->lent);
	if (has_static_frames(set, window, room))
		window->frames.data = (char *) set->first_frames;
	else if ((window->frames.data = allocate(set, room, 0)) == NULL)
		return NULL;
	window->frames.room = room;
	if (room > SMALL_WINDOW && (set->large_memory += room) > MAX_LARGE_MEMORY)
		set->lent = window;
	return window;
}

/* Frees a registration's window, if this process has one. */
void
window_drop(const Inbox *inbox, const Registration *registration)
{
	WindowSet *set = find_set(inbox);
	Window **link;
	Window *window;

	if (set == NULL || (window = *(link = find_link(set, registration->serial))) == NULL)
		return;
	*link = window->next;
	empty_window(set, window);
	if (window == &set->first)
		window->serial = 0;
	else
		pfree(window);
	if (--set->count == 0)
		windows_clear(set);
}
