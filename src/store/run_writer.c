/*
 * run_writer.c
 *	  Turns a transaction's messages into runs.
 *
 * They go to shared memory if the transaction is small and there is room.  Otherwise the runs
 * of all streams are packed into files, one at a time.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/test_step.h"
#include "store/file_io.h"
#include "store/frames.h"
#include "store/queue_size.h"
#include "store/run.h"
#include "store/run_writer.h"
#include "store/squeeze.h"

/* Bounds the walk along a chain of cells to a frame. */
#define MEMORY_RUN_SIZE (32 * 1024)

/* A smaller run that has a file to itself is worth merging with its neighbours. */
#define LOOSE_RUN_SIZE (256 * 1024)

/*
 * The buffer outlives a transaction that has gone to memory.  With payloads of a megabyte, malloc
 * would otherwise return it to the system each time, and faulting it in again doubles their cost.
 */
static StringInfoData buffer; /* the next file, and at its end the open run */

/* Starts on a transaction that will store no more than this, in so many streams. */
void
run_writer_begin(RunWriter *writer, int32 pid, uint64 size, int streams)
{
	/* No one transaction may crowd out the others. */
	*writer =
		(RunWriter){pid, size <= SETTING_BYTES(queue_memory) / 16, streams == 1, .frame_start = -1};

	/* Each file takes a cell, and cuts a run in two.  So may the change from memory to disk. */
	writer->cells_to_reserve = streams + 2 * (size / FILE_SIZE + 1) + 1;
	if (buffer.data == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		initStringInfo(&buffer);
		MemoryContextSwitchTo(caller);
	}
	buffer.len = 0;
}

static void
write_file(RunWriter *writer)
{
	uint64 number = queue_file_next_number();
	FileProblem problem;
	QueueFile *file;
	ListCell *cell;

	test_step("file-write");
	file_io_get_ready();
	frames_seal(number, buffer.data, buffer.len);
	file = queue_file_create(number, buffer.data, buffer.len, &problem);
	if (file == NULL)
		file_report(ERROR, &problem);
	foreach(cell, writer->unwritten)
		queue_file_add_run(file, lfirst(cell));
	queue_file_finish(file);
	queue_unreserve(buffer.len);

	list_free(writer->unwritten);
	writer->unwritten = NIL;
	writer->run_start = buffer.len = 0;
	CHECK_FOR_INTERRUPTS();
}

static void
close_frame(RunWriter *writer, uint32 next_ordinal)
{
	Frame frame = {
		.size = buffer.len - writer->frame_start, .pid = writer->pid, .next_ordinal = next_ordinal};

	memcpy(buffer.data + writer->frame_start, &frame, sizeof(Frame));
	writer->frame_start = -1;
}

static void
close_run(RunWriter *writer, StreamAppend *append)
{
	int partition = append->stream->partition;
	uint32 size = buffer.len - writer->run_start;
	Run *run = NULL;

	if (writer->tries_memory)
		run = run_create_in_memory(partition, buffer.data + writer->run_start, size);
	if (run == NULL)
	{
		if (writer->cells_to_reserve > 0)
			squeeze_and_reserve(writer->cells_to_reserve);
		writer->cells_to_reserve = 0;
		run = run_create_on_disk(writer->run_start, size,
								 writer->has_one_stream && size < LOOSE_RUN_SIZE);
	}
	run->origin.ordinal = ((Message *) (buffer.data + writer->run_start + sizeof(Frame)))->ordinal;
	dlist_push_tail(&append->runs, &run->link);
	append->nruns++;

	if (!run->is_on_disk)
	{
		buffer.len = writer->run_start;
		queue_unreserve(size);
		return;
	}
	writer->tries_memory = false;
	writer->unwritten = lappend(writer->unwritten, run);
	writer->run_start = buffer.len;
	if (buffer.len >= FILE_SIZE)
		write_file(writer);
}

void
run_writer_add(RunWriter *writer, StreamAppend *append, const Message *message, uint32 ordinal)
{
	size_t size = message_size(message);
	Message *copy;

	if (writer->frame_start >= 0 && buffer.len - writer->frame_start >= FRAME_SIZE)
	{
		close_frame(writer, ordinal);
		if (writer->tries_memory ? buffer.len - writer->run_start >= MEMORY_RUN_SIZE
								 : buffer.len >= FILE_SIZE)
			close_run(writer, append);
	}
	if (buffer.len + sizeof(Frame) + size >= buffer.maxlen)
		enlargeStringInfo(&buffer, sizeof(Frame) + size);
	if (writer->frame_start < 0)
	{
		writer->frame_start = buffer.len;
		buffer.len += sizeof(Frame);
	}

	copy = memcpy(buffer.data + buffer.len, message, size);
	copy->ordinal = ordinal;
	buffer.len += size;
}

void
run_writer_end_append(RunWriter *writer, StreamAppend *append)
{
	if (writer->frame_start < 0)
		return;
	close_frame(writer, 0);
	close_run(writer, append);
}

void
run_writer_end(RunWriter *writer)
{
	Assert(writer->frame_start < 0);
	if (writer->unwritten != NIL)
		write_file(writer);
	if (!writer->tries_memory)
	{
		pfree(buffer.data);
		buffer.data = NULL;
	}
}
