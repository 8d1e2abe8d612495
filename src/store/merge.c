/*
 * merge.c
 *	  Goes through an inbox's streams together, in the one order.
 *
 * A registration's key is only a lower bound until it reaches the top of the heap and its next frame
 * is loaded into a window, which is private to this process.  One that turns out to be at its end
 * is parked, and costs nothing until a sender unparks it; see append.c.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "store/merge.h"
#include "store/places.h"
#include "store/run.h"

/* With more streams than this taking turns, frames are loaded again. */
#define MAX_WINDOWS 256

/* All windows are dropped when they have grown by this much. */
#define MAX_WINDOW_MEMORY (8 * 1024 * 1024)

#define MIN_LOAD (2 * FRAME_SIZE)
#define MAX_LOAD (128 * 1024)

/* So many windows keep their memory between merges, if it is no more than MAX_LOAD. */
#define KEPT_WINDOWS 2

typedef struct Window
{
	Registration *registration;
	uint64 address; /* of the first frame */
	FrameBuffer frames;
	uint32 capacity;
} Window;

typedef enum LoadResult
{
	LOADED,
	LOAD_AGAIN,	  /* the window must be larger, or the run has been moved */
	LOAD_PARKED,  /* there is nothing more */
	LOAD_BLOCKED, /* a sender is committing */
	LOAD_FAILED
} LoadResult;

static Window windows[MAX_WINDOWS];

void
merge_begin(Merge *merge, Inbox *inbox, uint64 expected_size)
{
	merge->inbox = inbox;
	merge->load_size = Min(expected_size, MAX_LOAD);
	merge->window_memory = merge->nwindows = 0;
	merge->avoids_files = merge->has_failed = false;
}

/* Returns a registration's window, which is empty if it is new. */
static inline Window *
window_for(Merge *merge, Registration *registration)
{
	Window *window = &windows[registration->window];

	if (registration->window < merge->nwindows && window->registration == registration)
		return window;
	if (merge->window_memory > MAX_WINDOW_MEMORY)
		merge_end(merge);
	registration->window = merge->nwindows++ % MAX_WINDOWS;
	window = &windows[registration->window];
	window->registration = registration;
	window->frames.length = window->frames.needed = 0;

	/* The more streams there are, the less of each is likely to be wanted. */
	window->frames.room = merge->load_size / merge->nwindows / merge->nwindows;
	return window;
}

/* Empties a window, and gives it room for its next load.  Returns false if memory is short. */
static bool
size_window(Merge *merge, Window *window)
{
	FrameBuffer *frames = &window->frames;
	uint32 room = Max(frames->room, MIN_LOAD);

	/* If the last load was used up, the next is larger. */
	if (frames->length > 0)
		room = Min(2 * room, MAX_LOAD);
	frames->room = Max(room, frames->needed);
	frames->length = frames->needed = 0;
	if (frames->room <= window->capacity)
		return true;

	merge->window_memory += frames->room - window->capacity;
	if (frames->data != NULL)
		pfree(frames->data);
	frames->data = MemoryContextAllocExtended(TopMemoryContext, frames->room, MCXT_ALLOC_NO_OOM);
	window->capacity = frames->data != NULL ? frames->room : 0;
	return frames->data != NULL;
}

/*
 * Copies the top registration's next frames if they are in memory, or else says where they are.
 * If a sender is committing, gives a lower bound on their key.  The caller has the stream's lock.
 */
static LoadResult
load_from_memory(Registration *top, Window *window, Extent *extent, OrderKey *bound)
{
	Stream *stream = top->stream;
	Run *committing = stream->first_committing;
	uint64 address = window->address = top->read.address;
	uint64 limit = registration_limit(top);
	Run *run;

	if (address == limit)
		return LOAD_PARKED;
	if (committing != NULL && committing->address <= address)
	{
		*bound = (OrderKey){committing->origin.stamp, committing->origin.pid};
		return LOAD_BLOCKED;
	}

	run = top->hint = stream_find_run(stream, address, top->hint);
	if (run->is_on_disk)
		*extent = run_extent(run, address);
	while (address < limit && run != committing && !run->is_on_disk)
	{
		top->hint = run;
		frames_read_memory(run, address, &window->frames);
		address = window->address + window->frames.length;
		if (address < run_end(run))
			break;
		run = stream_run_at(stream, run->link.next);
	}
	return window->frames.length > 0 ? LOADED : LOAD_AGAIN;
}

/* Fills the top registration's window from its "read" place on, or parks it. */
static LoadResult
load_window(Merge *merge, Registration *top, Window *window, OrderKey *bound)
{
	uint64 failed_file = PG_UINT64_MAX;
	LoadResult result;

	do
	{
		Extent extent = {0};

		if (!size_window(merge, window))
		{
			merge->problem = (FileProblem){FAULT_MEMORY};
			return LOAD_FAILED;
		}
		LWLockAcquire(stream_lock(top->stream), LW_SHARED);
		result = load_from_memory(top, window, &extent, bound);
		if (result == LOAD_PARKED)
		{
			/* Once the lock is gone, a sender may use the heap's node. */
			places_remove(merge->inbox, top);
			top->is_parked = true;

			/* An abort can empty a closed registration.  The next consumption frees it. */
			if (top->end != NO_END)
				places_note_ahead(merge->inbox, top);
		}
		LWLockRelease(stream_lock(top->stream));
		if (extent.size == 0)
			continue;
		if (merge->avoids_files)
			return LOAD_FAILED;

		/* A failure counts only if the run is still in that file afterwards. */
		if (extent.file == failed_file)
			return LOAD_FAILED;
		if (!frames_read_disk(&extent, &window->frames, &merge->problem))
			failed_file = extent.file;
		if (window->frames.length > 0)
			result = LOADED;
	} while (result == LOAD_AGAIN);
	return result;
}

/*
 * Finds the lowest message, at the top of the heap, unless its key is above "at_most".  Returns
 * NULL if there is none, or if something that is still committing may come before it.
 */
static const Message *
find_lowest(Merge *merge, const OrderKey *at_most)
{
	Inbox *inbox = merge->inbox;

	for (;;)
	{
		Registration *top;
		Window *window;
		const char *frame;
		const Message *message;
		OrderKey key = {0};

		/* What arrives after a promise has a higher stamp, though its key may not show that yet. */
		if (at_most == NULL)
			places_take_arrivals(inbox);
		top = places_top(inbox);
		if (top == NULL || (at_most != NULL && order_keys_compare(top->key, *at_most) > 0))
			return NULL;

		window = window_for(merge, top);
		if (window->frames.length == 0 ||
			top->read.address == window->address + window->frames.length)
		{
			LoadResult result = load_window(merge, top, window, &key);

			merge->has_failed = result == LOAD_FAILED;
			if (result == LOAD_FAILED ||
				(result == LOAD_BLOCKED && order_keys_compare(key, top->key) <= 0))
				return NULL;
			if (result == LOAD_BLOCKED)
				places_raise_top_key(inbox, key);
			if (result != LOADED)
				continue;
		}

		frame = window->frames.data + (top->read.address - window->address);
		merge->frame = frame_at(frame);
		message = (const Message *) (frame + sizeof(Frame) + top->read.offset);
		key = (OrderKey){merge->frame.stamp, merge->frame.pid, message->ordinal};
		Assert(order_keys_compare(key, top->key) >= 0);
		if (order_keys_compare(key, top->key) == 0)
			return message;
		places_raise_top_key(inbox, key);
	}
}

/* Returns the next message, which is valid until merge_advance(), or NULL if there is none for now. */
const Message *
merge_next(Merge *merge)
{
	Intake *intake = &merge->inbox->intake;
	const Message *message;

	while (!merge->has_failed && (message = find_lowest(merge, NULL)) != NULL)
	{
		Registration *top = places_top(merge->inbox);

		if (top->tentative_for != 0)
			break;
		merge->key = top->key;
		if (top->key.stamp <= pg_atomic_read_u64(&intake->promised))
			return message;

		/* The promise is out before we look for arrivals again; see append.c. */
		pg_atomic_write_u64(&intake->promised, top->key.stamp);
		pg_memory_barrier();
	}
	return NULL;
}

/* Moves the top registration past its message. */
static void
pass_message(Merge *merge, const Message *message)
{
	Registration *top = places_top(merge->inbox);
	uint32 offset = top->read.offset + message_size(message);
	OrderKey key = top->key;

	places_note_unmarked(merge->inbox, top);
	top->read.count++;
	top->read.bytes += message_bytes(message);
	if (sizeof(Frame) + offset < merge->frame.size)
	{
		top->read.offset = offset;
		key.ordinal = message_after(message)->ordinal;
	}
	else
	{
		top->read.address += merge->frame.size;
		top->read.offset = 0;
		key = merge->frame.continues ? (OrderKey){key.stamp, key.pid, key.ordinal + 1}
									 : (OrderKey){key.stamp + 1};
	}
	places_raise_top_key(merge->inbox, key);
}

/* Moves past the message that merge_next() has returned, and its copies in other streams. */
void
merge_advance(Merge *merge, const Message *message)
{
	Inbox *inbox = merge->inbox;

	do
		pass_message(merge, message);
	while (order_keys_compare(places_top(inbox)->key, merge->key) <= 0 &&
		   (message = find_lowest(merge, &merge->key)) != NULL);
	inbox->read_at++;
	inbox->reached = Max(inbox->reached, inbox->read_at);
}

/* Tells whether the transaction of the last message may have more for this inbox. */
bool
merge_is_in_transaction(Merge *merge)
{
	Registration *top = places_top(merge->inbox);

	return top != NULL && top->key.stamp == merge->key.stamp && top->key.pid == merge->key.pid;
}

/* Frees what a merge has used.  After a failure, it leaves the inbox as if nothing had been read. */
void
merge_end(Merge *merge)
{
	for (int i = 0; i < Min(merge->nwindows, MAX_WINDOWS); i++)
	{
		if (windows[i].frames.data != NULL && (i >= KEPT_WINDOWS || windows[i].capacity > MAX_LOAD))
		{
			pfree(windows[i].frames.data);
			windows[i] = (Window){0};
		}
	}
	merge->window_memory = merge->nwindows = 0;
	if (merge->has_failed)
		places_rewind(merge->inbox, false);
}
