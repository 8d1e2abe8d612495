/*
 * windows.h
 *	  A process's own copies of the frames that it is reading.
 */
#ifndef FASTNOTIFY_WINDOWS_H
#define FASTNOTIFY_WINDOWS_H

#include "store/frames.h"
#include "store/inbox.h"

/* So much of a stream's next message is asked for ahead. */
#define MESSAGE_PREFETCH 256

/* Some consecutive frames of a registration's stream. */
typedef struct Window
{
	struct Window *next; /* in its bucket */
	uint64 serial;		 /* of the registration */
	uint64 address;		 /* of the first frame */
	FrameBuffer frames;
	uint64 frame_address; /* of the frame that was read last, or NO_END */
	Frame frame; /* its header, which would be another miss of the cache for each message */

	/* These are only for prefetching, and may point to what has been freed. */
	const void *registration;
	const void *next_message;
} Window;

/* The windows of one inbox. */
typedef struct WindowSet WindowSet;

/* All of these need the inbox's exclusive lock.  Only the first can fail. */
extern WindowSet *windows_of(Inbox *inbox, uint64 expected_size);
extern void windows_prefetch(const WindowSet *set, uint64 expected_size);
extern uint32 windows_share(const Inbox *inbox);
extern Window *window_find(WindowSet *set, const Registration *registration);
extern Window *window_renew(WindowSet *set, const Registration *registration, uint32 guess,
							uint64 available);
extern void window_drop(const Inbox *inbox, const Registration *registration);
extern void windows_clear(WindowSet *set);

/* Returns the frame at an address, or NULL if the window does not have it. */
static inline const char *
window_frame_at(const Window *window, uint64 address)
{
	return window != NULL && address - window->address < window->frames.length
			   ? window->frames.data + (address - window->address)
			   : NULL;
}

#endif
