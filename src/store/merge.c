/*
 * merge.c
 *	  Goes through an inbox's streams together, in the one order.
 *
 * A registration's key is only a lower bound until it reaches the top of the heap and its next frame
 * is in a window; see windows.c.  One that turns out to be at its end is parked, and costs nothing
 * until a sender unparks it; see append.c.
 */
#include "postgres.h"

#include "base/prefetch.h"
#include "store/merge.h"
#include "store/places.h"
#include "store/run.h"

typedef enum LoadResult
{
	LOADED,
	LOAD_AGAIN,	  /* the window must be larger, or the run has been moved */
	LOAD_PARKED,  /* there is nothing more */
	LOAD_LATER,	  /* the next run is on disk, and its key is higher than was known */
	LOAD_BLOCKED, /* a sender is committing */
	LOAD_FAILED
} LoadResult;

/* Starts a merge.  Nothing else here can raise an error. */
void
merge_begin(Merge *merge, Inbox *inbox, uint64 expected_size)
{
	merge->inbox = inbox;
	merge->windows = windows_of(inbox, expected_size);
	merge->load_size = Min(expected_size, PG_UINT32_MAX);
	windows_prefetch(merge->windows, expected_size);
	merge->avoids_files = merge->reads_on = merge->has_failed = false;
	merge->holdup = (Holdup){0};
}

static OrderKey
run_key(const Run *run)
{
	return (OrderKey){run->origin.stamp, run->origin.pid, run->origin.ordinal};
}

/*
 * Copies the top registration's next frames if they are in memory, or else says where they are.
 * If it is too soon for them, gives a lower bound on their key.  The caller has the stream's lock.
 */
static LoadResult
load_from_memory(Merge *merge, Registration *top, Extent *extent, OrderKey *bound)
{
	Stream *stream = top->stream;
	Run *committing = stream->first_committing;
	uint64 address = top->read.address;
	uint64 limit = registration_limit(top);
	uint32 guess = merge->load_size;
	Window *window;
	Run *run;

	if (address == limit)
		return LOAD_PARKED;
	if (committing != NULL && committing->address <= address)
	{
		*bound = (OrderKey){committing->origin.stamp, committing->origin.pid};
		return LOAD_BLOCKED;
	}

	run = top->read_hint = stream_find_run(stream, address, top->read_hint);
	if (run->is_on_disk)
	{
		/* Runs are thus read when their turn comes, which is the order that their sender wrote. */
		*bound = run_key(run);
		if (order_keys_compare(*bound, top->key) > 0)
			return LOAD_LATER;
		*extent = run_extent(run, address);
		limit = run_end(run);

		/* A frame that is cut off is read again, which wastes no more than this half. */
		if (merge->reads_on)
			guess = Max(guess, Min(extent->size / 2, windows_share(merge->inbox)));
	}

	window = merge->window = window_renew(merge->windows, top, guess, limit - address);
	if (window == NULL)
	{
		*extent = (Extent){0};
		merge->problem = (FileProblem){FAULT_MEMORY};
		return LOAD_FAILED;
	}

	/* The more streams there are, the less of each is likely to be wanted. */
	merge->load_size /= 2;
	while (address < limit && run != committing && !run->is_on_disk)
	{
		top->read_hint = run;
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
load_window(Merge *merge, Registration *top, OrderKey *bound)
{
	uint64 failed_file = PG_UINT64_MAX;
	LoadResult result;

	do
	{
		Extent extent = {0};

		LWLockAcquire(stream_lock(top->stream), LW_SHARED);
		result = load_from_memory(merge, top, &extent, bound);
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
		if (result == LOAD_PARKED)
			window_drop(merge->inbox, top);
		if (extent.size == 0)
			continue;
		if (merge->avoids_files)
			return LOAD_FAILED;

		/* A failure counts only if the run is still in that file afterwards. */
		if (extent.file == failed_file)
			return LOAD_FAILED;
		if (!frames_read_disk(&extent, &merge->window->frames, &merge->problem))
			failed_file = extent.file;
		if (merge->window->frames.length > 0)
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
		const char *frame;
		const Message *message;
		OrderKey key = {0};

		/* What arrives after a promise has a higher stamp, though its key may not show that yet. */
		if (at_most == NULL)
			places_take_arrivals(inbox);
		top = places_top(inbox);
		if (top == NULL || (at_most != NULL && order_keys_compare(top->key, *at_most) > 0))
			return NULL;

		merge->window = window_find(merge->windows, top);
		if ((frame = window_frame_at(merge->window, top->read.address)) == NULL)
		{
			LoadResult result = load_window(merge, top, &key);

			merge->has_failed = result == LOAD_FAILED;
			if (result == LOAD_FAILED)
				return NULL;

			/*
			 * The sender's key may be below the top's, which then does not name that sender.  Its
			 * run lies before the registration's start: a new listen does not wait for a sender
			 * that uses the stream as a host.
			 */
			if (result == LOAD_BLOCKED && order_keys_compare(key, top->key) <= 0)
			{
				merge->holdup = (Holdup){key.pid, top->key.stamp};
				return NULL;
			}
			if (result == LOAD_BLOCKED || result == LOAD_LATER)
				places_raise_top_key(inbox, key);
			if (result != LOADED)
				continue;
			frame = merge->window->frames.data;
		}

		if (merge->window->frame_address != top->read.address)
		{
			merge->window->frame_address = top->read.address;
			merge->window->frame = frame_at(frame);
		}
		merge->frame = merge->window->frame;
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

/* Returns a lower bound on what follows the frame that the top registration has just passed. */
static OrderKey
key_after_frame(const Merge *merge, const Registration *top)
{
	const char *data = window_frame_at(merge->window, top->read.address);
	Frame frame = data != NULL ? frame_at(data) : merge->frame;

	if (data != NULL)
		return (OrderKey){frame.stamp, frame.pid,
						  ((const Message *) (data + sizeof(Frame)))->ordinal};
	if (frame.has_gap)
		return (OrderKey){frame.stamp + frame.gap};
	if (frame.next_ordinal != 0)
		return (OrderKey){frame.stamp, frame.pid, frame.next_ordinal};
	return (OrderKey){frame.stamp + 1};
}

/* Moves the top registration past its message. */
static void
pass_message(Merge *merge, const Message *message)
{
	Registration *top = places_top(merge->inbox);
	uint32 offset = top->read.offset + message_size(message);
	OrderKey key = top->key;

	/* With many streams taking turns, the processor cannot guess what each will need next. */
	merge->window->next_message = message_after(message);
	prefetch(message_after(message), MESSAGE_PREFETCH);

	if (!top->is_unmarked)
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
		key = key_after_frame(merge, top);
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

/* Ends a merge.  After a failure, it leaves the inbox as if nothing had been read. */
void
merge_end(Merge *merge)
{
	file_stop_reading();

	/* Any windows that are left are of streams that another process has read to their end. */
	if (places_top(merge->inbox) == NULL)
		windows_clear(merge->windows);
	if (merge->has_failed)
		places_rewind(merge->inbox, false);
}
