/*
 * frames.h
 *	  How messages are laid out in a run, and how they are read back.
 */
#ifndef FASTNOTIFY_FRAMES_H
#define FASTNOTIFY_FRAMES_H

#include "port/pg_crc32c.h"

#include "store/file_io.h"
#include "store/run.h"

/* A frame is closed once it has this size.  Reading one message reads its whole frame. */
#define FRAME_SIZE 1024

/*
 * Precedes some messages of one transaction, each with its "ordinal" set.  It is aligned to
 * four bytes only, so it is copied before use.  A sender does not know its stamp and its commit
 * when it writes, and leaves them zero; reading fills them in from the run.
 */
typedef struct Frame
{
	pg_crc32c checksum; /* on disk: of the frame's place, and of all that follows */
	uint32 size : 31;	/* with this header */
	uint32 has_gap : 1;
	uint64 stamp;
	CommitStamp commit;
	int32 pid;

	/* What follows in the stream.  A reader that knows this need not load it before its turn. */
	union
	{
		uint32 next_ordinal; /* of the transaction's next message, or zero */
		uint32 gap;			 /* the next frame's stamp is at least so much higher */
	};
} Frame;

/* Where the rest of a run lies on disk.  This is a copy, and can be used with no lock held. */
typedef struct Extent
{
	uint64 file;
	uint32 offset;
	uint32 size;
	Origin origin;
} Extent;

/* Receives whole frames. */
typedef struct FrameBuffer
{
	char *data;
	uint32 length;
	uint32 room;   /* the length not to pass */
	uint32 needed; /* set to the size of a frame that did not fit, if that is known */
} FrameBuffer;

static inline Frame
frame_at(const char *data)
{
	Frame frame;

	memcpy(&frame, data, sizeof(Frame));
	return frame;
}

extern uint64 frames_max_size(uint64 count, uint64 messages_size);
extern void frames_note_gaps(char *data, uint32 length);
extern void frames_seal(uint64 file, char *data, uint32 length);

extern Extent run_extent(const Run *run, uint64 address);
extern void frames_read_memory(Run *run, uint64 address, FrameBuffer *buffer);
extern bool frames_read_disk(const Extent *extent, FrameBuffer *buffer, FileProblem *problem);

#endif
