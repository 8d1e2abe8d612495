/*
 * frames.h
 *	  Writes and reads the contents of a parcel, wherever it is.
 */
#ifndef FASTNOTIFY_FRAMES_H
#define FASTNOTIFY_FRAMES_H

#include "base/message.h"
#include "store/parcel.h"

typedef struct FrameWriter
{
	Parcel *parcel;
	char *buffer; /* the parcel's memory, or what is not yet in its file */
	size_t capacity;
	size_t used;
	size_t frame_start; /* where the open frame's header goes */
	Frame frame;		/* the open frame, if it has messages */
} FrameWriter;

/* A process uses one reader at a time: readers of files share a buffer. */
typedef struct FrameReader
{
	Parcel *parcel;
	uint64 offset;			/* of the next frame */
	uint32 index;			/* of that frame's first message */
	Frame frame;			/* the current frame, with its stamp filled in */
	const Message *message; /* its next message */
	uint32 remaining;		/* in the current frame */
} FrameReader;

extern uint64 frames_max_size(uint64 messages_size);

extern void frames_begin_write(FrameWriter *writer, Parcel *parcel, uint64 epoch);
extern void frames_add_message(FrameWriter *writer, const Message *message, int32 pid);
extern void frames_add_parcel(FrameWriter *writer, Parcel *source);
extern void frames_end_write(FrameWriter *writer);

extern void frames_begin_read(FrameReader *reader, Parcel *parcel, uint32 first);
extern void frames_next_frame(FrameReader *reader);

/* The caller knows that there is one.  It is valid until the next call. */
static inline const Message *
frames_next_message(FrameReader *reader)
{
	const Message *message;

	if (reader->remaining == 0)
		frames_next_frame(reader);
	message = reader->message;
	reader->message = message_after(message);
	reader->remaining--;
	return message;
}

#endif
