/*
 * frames.c
 *	  How messages are laid out in a run, and how they are read back.
 *
 * Nothing here can fail: a problem with a file is returned to the caller.
 */
#include "postgres.h"

#include "store/frames.h"

/* Returns an upper bound on the size of some messages of one transaction, with their frames. */
uint64
frames_max_size(uint64 count, uint64 messages_size)
{
	uint64 frames = messages_size / (FRAME_SIZE - sizeof(Frame)) + 1;

	return messages_size + Min(count, frames) * sizeof(Frame);
}

/* Fills in the gaps between consecutive frames of one stream, which have their stamps. */
void
frames_note_gaps(char *data, uint32 length)
{
	for (char *end = data + length, *next; data < end; data = next)
	{
		Frame frame = frame_at(data);

		next = data + frame.size;
		if (next == end || frame.next_ordinal != 0)
			continue;
		frame.has_gap = true;
		frame.gap = Min(frame_at(next).stamp - frame.stamp, PG_UINT32_MAX);
		memcpy(data, &frame, sizeof(Frame));
	}
}

/* Computes a frame's checksum.  Including its place shows up a frame from anywhere else. */
static pg_crc32c
checksum_of(uint64 file, uint64 offset, const char *frame, uint32 size)
{
	uint64 place[] = {file, offset};
	pg_crc32c checksum;

	INIT_CRC32C(checksum);
	COMP_CRC32C(checksum, place, sizeof(place));
	COMP_CRC32C(checksum, frame + sizeof(pg_crc32c), size - sizeof(pg_crc32c));
	FIN_CRC32C(checksum);
	return checksum;
}

/* Sets the checksums of the frames that are about to become a file. */
void
frames_seal(uint64 file, char *data, uint32 length)
{
	for (uint32 offset = 0, size; offset < length; offset += size)
	{
		pg_crc32c checksum;

		size = frame_at(data + offset).size;
		checksum = checksum_of(file, offset, data + offset, size);
		memcpy(data + offset, &checksum, sizeof(checksum));
	}
}

/*
 * Adds to the buffer's length the whole frames among the bytes that were copied to its end, and
 * fills in their origin.  Returns false if a frame from disk is damaged.
 */
static bool
accept_frames(FrameBuffer *buffer, uint32 copied, const Extent *source, bool on_disk)
{
	uint32 done = 0;

	while (copied - done >= sizeof(Frame))
	{
		char *data = buffer->data + buffer->length;
		Frame frame = frame_at(data);

		if (frame.size <= sizeof(Frame) || frame.size > source->size - done)
			return false;
		if (frame.size > copied - done)
		{
			buffer->needed = frame.size;
			break;
		}
		if (on_disk && !EQ_CRC32C(frame.checksum, checksum_of(source->file, source->offset + done,
															  data, frame.size)))
			return false;
		if (frame.stamp == 0)
		{
			frame.stamp = source->origin.stamp;
			frame.commit = source->origin.commit;
			memcpy(data, &frame, sizeof(Frame));
		}
		done += frame.size;
		buffer->length += frame.size;
	}
	return true;
}

/* Describes a committed run from the frame at this address on.  The caller has the stream's lock. */
Extent
run_extent(const Run *run, uint64 address)
{
	uint32 skip = address - run->address;

	Assert(!run->is_committing && address >= run->address && skip < run->size);
	return (Extent){run->is_on_disk ? queue_file_number(run->file) : 0, run->file_offset + skip,
					run->size - skip, run->origin};
}

/* Appends a run's frames from an address on, as far as they fit.  The caller has the stream's lock. */
void
frames_read_memory(Run *run, uint64 address, FrameBuffer *buffer)
{
	Extent source = run_extent(run, address);
	uint32 length = Min(source.size, buffer->room - buffer->length);
	bool is_intact PG_USED_FOR_ASSERTS_ONLY;

	run_prefetch(run);
	run_read_memory(run, source.offset, buffer->data + buffer->length, length);
	is_intact = accept_frames(buffer, length, &source, false);
	Assert(is_intact);
}

/*
 * Appends an extent's frames, as far as they fit, or returns false.  A failure may only mean that
 * the run has been moved or freed since the extent was taken.
 */
bool
frames_read_disk(const Extent *extent, FrameBuffer *buffer, FileProblem *problem)
{
	uint32 length = Min(extent->size, buffer->room - buffer->length);
	uint32 got =
		file_read(extent->file, extent->offset, buffer->data + buffer->length, length, problem);

	if (accept_frames(buffer, got, extent, true))
		return got == length;
	problem->fault = FAULT_DAMAGE;
	return false;
}
