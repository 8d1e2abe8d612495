/*
 * frames.c
 *	  Writes and reads the contents of a parcel, wherever it is.
 *
 * Frames let a reader find a message without looking at all earlier ones, and
 * bound the buffer that it needs for a file.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/memutils.h"

#include "store/frames.h"
#include "store/parcel_file.h"

/* A frame is closed once its messages reach this size. */
#define FRAME_SIZE (32 * 1024)

/* Files are written and read in pieces of at least this size. */
#define IO_SIZE (128 * 1024)

#define BOOKMARKS 8

/* The part of a file that this process read last.  File numbers are not reused. */
static struct
{
	uint64 file;
	uint64 offset;
	size_t length;
	size_t capacity;
	char *data;
} window;

/*
 * A bookmark is a frame at which a reader has started: its offset, in units of four
 * bytes, in the upper half, and the index of its first message in the lower.  It lets
 * reading on take linear time.  Each parcel has one, for a reader that moves between
 * processes; each process has some for files, whose readers can be far apart.
 */
static struct
{
	uint64 file;
	uint64 place;
} bookmarks[BOOKMARKS];

uint64
frames_max_size(uint64 messages_size)
{
	return messages_size + (messages_size / FRAME_SIZE + 1) * sizeof(Frame);
}

void
frames_begin_write(FrameWriter *writer, Parcel *parcel, uint64 epoch)
{
	*writer = (FrameWriter){.parcel = parcel, .frame.epoch = epoch};
	if (parcel->on_disk)
	{
		writer->capacity = Min(parcel->footprint, IO_SIZE + 2 * FRAME_SIZE);
		writer->buffer = palloc(writer->capacity);
	}
	else
	{
		writer->capacity = parcel->footprint - parcel_footprint(0, parcel->nentries);
		writer->buffer = parcel_memory(parcel);
	}
}

static char *
extend(FrameWriter *writer, size_t length)
{
	writer->used += length;
	if (unlikely(writer->used > writer->capacity))
	{
		Assert(writer->parcel->on_disk);
		writer->capacity = writer->used + FRAME_SIZE;
		writer->buffer = repalloc(writer->buffer, writer->capacity);
	}
	return writer->buffer + writer->used - length;
}

static void
flush_buffer(FrameWriter *writer)
{
	Parcel *parcel = writer->parcel;

	if (parcel->on_disk && writer->used > 0)
		parcel_file_write(parcel->file, parcel->size, writer->buffer, writer->used);
	parcel->size += writer->used;
	writer->used = 0;
}

static void
close_frame(FrameWriter *writer)
{
	memcpy(writer->buffer + writer->frame_start, &writer->frame, sizeof(Frame));
	writer->parcel->count += writer->frame.count;
	writer->frame.size = writer->frame.count = 0;
	if (writer->parcel->on_disk && writer->used >= IO_SIZE)
		flush_buffer(writer);
	writer->frame_start = writer->used;
}

void
frames_add_message(FrameWriter *writer, const Message *message, int32 pid)
{
	size_t size = message_size(message);
	Message *copy;

	if (writer->frame.count == 0)
		extend(writer, sizeof(Frame));
	copy = (Message *) extend(writer, size);
	memcpy(copy, message, size);
	copy->pid = pg_hton32(pid);

	writer->frame.size += size;
	writer->frame.count++;
	if (writer->frame.size >= FRAME_SIZE)
		close_frame(writer);
}

/* Copies all frames of a committed parcel. */
void
frames_add_parcel(FrameWriter *writer, Parcel *source)
{
	FrameReader reader = {.parcel = source};

	while (reader.index < source->count)
	{
		frames_next_frame(&reader);
		writer->frame = reader.frame;
		memcpy(extend(writer, sizeof(Frame) + reader.frame.size) + sizeof(Frame), reader.message,
			   reader.frame.size);
		close_frame(writer);
	}
}

void
frames_end_write(FrameWriter *writer)
{
	if (writer->frame.count > 0)
		close_frame(writer);
	flush_buffer(writer);
	if (writer->parcel->on_disk)
		pfree(writer->buffer);
}

static const char *
look_at(Parcel *parcel, uint64 offset, size_t length)
{
	if (offset + length > parcel->size)
		ereport(ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED), errmsg("invalid frame in the fastnotify queue")));
	if (!parcel->on_disk)
		return parcel_memory(parcel) + offset;

	if (window.file != parcel->file || offset < window.offset ||
		offset + length > window.offset + window.length)
	{
		size_t wanted = Min(Max(length, IO_SIZE), parcel->size - offset);

		window.length = 0;
		if (window.capacity < wanted)
		{
			window.data = window.data == NULL ? MemoryContextAlloc(TopMemoryContext, wanted)
											  : repalloc(window.data, wanted);
			window.capacity = wanted;
		}
		parcel_file_read(parcel->file, offset, window.data, wanted);
		window.file = parcel->file;
		window.offset = offset;
		window.length = wanted;
	}
	return window.data + (offset - window.offset);
}

void
frames_next_frame(FrameReader *reader)
{
	Parcel *parcel = reader->parcel;
	Frame *frame = &reader->frame;

	memcpy(frame, look_at(parcel, reader->offset, sizeof(Frame)), sizeof(Frame));
	if (frame->stamp.time == 0)
		frame->stamp = parcel->stamp;
	reader->message =
		(const Message *) (look_at(parcel, reader->offset, sizeof(Frame) + frame->size) +
						   sizeof(Frame));
	reader->remaining = frame->count;
	reader->offset += sizeof(Frame) + frame->size;
	reader->index += frame->count;
}

static void
skip_to_bookmark(FrameReader *reader, uint64 place, uint32 first)
{
	uint32 index = (uint32) place;

	if (index > reader->index && index <= first)
	{
		reader->offset = (place >> 32) * 4;
		reader->index = index;
	}
}

/* Positions the reader at the parcel's message with this index. */
void
frames_begin_read(FrameReader *reader, Parcel *parcel, uint32 first)
{
	int mark = parcel->file % BOOKMARKS;
	uint64 offset;

	reader->parcel = parcel;
	reader->offset = reader->index = 0;
	skip_to_bookmark(reader, pg_atomic_read_u64(&parcel->bookmark), first);
	if (parcel->on_disk && bookmarks[mark].file == parcel->file)
		skip_to_bookmark(reader, bookmarks[mark].place, first);

	do
	{
		offset = reader->offset;
		frames_next_frame(reader);
	} while (reader->index <= first);

	if (offset > 0 && offset / 4 <= PG_UINT32_MAX)
	{
		uint64 place = (offset / 4) << 32 | (reader->index - reader->frame.count);

		pg_atomic_write_u64(&parcel->bookmark, place);
		if (parcel->on_disk)
		{
			bookmarks[mark].file = parcel->file;
			bookmarks[mark].place = place;
		}
	}
	while (reader->index - reader->remaining < first)
		frames_next_message(reader);
}
