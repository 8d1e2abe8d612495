/*
 * move.c
 *	  Copies runs of several streams into one new file, and puts that in their place.
 *
 * A piece is some consecutive runs of one stream, which become one run.  Senders and readers go
 * on while it is copied, so its head may be consumed meanwhile; only what is left is replaced.
 * A stream is moved by one process at a time, and nobody waits for another's move.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "shmem_dir.h"
#include "store/frames.h"
#include "store/move.h"
#include "store/queue_size.h"

/* Bounds the time that a move of many small pieces takes. */
#define MAX_PIECES 256

/* However full the queue is, a move may have this size. */
#define MIN_MOVE_SIZE (64 * 1024)

/*
 * A piece takes in an earlier run if that no more than triples it, so each byte is copied few times.
 * Once the index is crowded, it takes in any that is this small, which bounds their number.
 */
#define SMALL_RUN_SIZE (32 * 1024)

/* Bounds the work of merging for one stream. */
#define MAX_MERGED_SIZE (1024 * 1024)

/* Its offsets count from the stream's move_address, which an abort before it can change. */
typedef struct Piece
{
	Stream *stream; /* pinned, and marked as moving */
	uint32 start;	/* of what was copied; "end" if that is nothing */
	uint32 end;
	uint32 file_offset;
} Piece;

static struct
{
	Piece pieces[MAX_PIECES];
	int npieces;
	uint32 size; /* of the pieces as they were claimed */
	uint32 max_size;
	QueueFile *file;
} move;

/* Starts a move, and ends one that an error has left behind. */
void
move_begin(void)
{
	uint64 size = queue_room() / 8;

	move_end();
	move.size = 0;

	/* Until the move is done, its copy takes room beside the queue. */
	move.max_size = Min(Max(size, MIN_MOVE_SIZE), FILE_SIZE);
}

bool
move_is_full(void)
{
	return move.npieces == MAX_PIECES || move.size >= move.max_size;
}

int
move_pieces(void)
{
	return move.npieces;
}

static bool
is_movable(const Run *run)
{
	return run != NULL && !run->is_committing && !run->is_damaged;
}

/* Finds the addresses around a run within which no registration's range ends. */
static void
find_bounds(Stream *stream, const Run *run, uint64 *low, uint64 *high)
{
	*low = 0;
	*high = NO_END;
	if (stream->closed == 0)
		return;
	foreach_registration(registration, stream)
	{
		if (registration->end <= run->address)
			*low = Max(*low, registration->end);
		else
			*high = Min(*high, registration->end);
	}
}

/*
 * Claims a run with the loose runs that follow it, and the small ones before.  Without a run,
 * starts at the first loose one.  Does nothing if the stream is being moved already.  The caller
 * has the stream's exclusive lock.
 */
void
move_claim(Stream *stream, Run *run)
{
	uint64 low, high, start, end;
	Run *other;

	Assert(LWLockHeldByMeInMode(stream_lock(stream), LW_EXCLUSIVE));
	if (stream->is_moving || move_is_full())
		return;
	if (run == NULL)
	{
		run = stream_run_at(stream, stream->runs.head.next);
		while (run != NULL && !(run->is_loose && is_movable(run)))
			run = stream_run_at(stream, run->link.next);
	}
	if (!is_movable(run))
		return;

	find_bounds(stream, run, &low, &high);
	start = run->address;
	end = run_end(run);
	for (other = stream_run_at(stream, run->link.next);
		 is_movable(other) && other->is_loose && other->address == end && end < high &&
		 move.size + (end - start) < move.max_size;
		 other = stream_run_at(stream, other->link.next))
		end += other->size;
	for (other = stream_run_at(stream, run->link.prev);
		 is_movable(other) && run_end(other) == start && start > low &&
		 (other->size <= 2 * (end - start) ||
		  (other->size < SMALL_RUN_SIZE && queue_index_is_crowded())) &&
		 end - other->address <= Min(MAX_MERGED_SIZE, move.max_size) + SMALL_RUN_SIZE;
		 other = stream_run_at(stream, other->link.prev))
		start = other->address;

	registry_pin(stream);
	stream->is_moving = true;
	stream->move_address = start;
	move.pieces[move.npieces++] = (Piece){stream, 0, end - start};
	move.size += end - start;
}

/*
 * Tells whether the run at a piece's offset is still in a file that could not be read.
 * If so, marks it as damaged, unless the problem may pass.
 */
static bool
blame_file(const Piece *piece, uint32 offset, const FileProblem *problem)
{
	Stream *stream = piece->stream;
	Run *run;
	bool is_there;

	LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
	run = stream_find_run(stream, stream->move_address + offset, NULL);
	is_there = run != NULL && run->is_on_disk && queue_file_number(run->file) == problem->number;
	if (is_there &&
		(problem->fault == FAULT_DAMAGE || problem->error == ENOENT || problem->error == EIO))
		run->is_damaged = true;
	LWLockRelease(stream_lock(stream));
	return is_there;
}

/* Appends what is left of a piece to the buffer.  If that cannot be read, its readers will say so. */
static void
copy_piece(Piece *piece, FrameBuffer *buffer)
{
	Stream *stream = piece->stream;
	Run *run = NULL;

	piece->file_offset = buffer->length;
	for (;;)
	{
		uint32 offset = piece->start + (buffer->length - piece->file_offset);
		Extent extent = {0};
		FileProblem problem;
		uint64 address;

		if (offset == piece->end)
			return;

		LWLockAcquire(stream_lock(stream), LW_SHARED);
		address = stream->move_address + offset;
		run = stream_find_run(stream, address, run);
		if (run == NULL || run->address > address)
		{
			/* This has been consumed, and so has all before it. */
			piece->start =
				run == NULL ? piece->end : Min(run->address - stream->move_address, piece->end);
			buffer->length = piece->file_offset;
		}
		else if (run->is_on_disk)
			extent = run_extent(run, address);
		else
			frames_read_memory(run, address, buffer);
		LWLockRelease(stream_lock(stream));

		if (extent.size > 0 && !frames_read_disk(&extent, buffer, &problem) &&
			blame_file(piece, offset, &problem))
		{
			piece->start = piece->end;
			buffer->length = piece->file_offset;
		}
	}
}

/* Copies the pieces into a new file, or returns false. */
bool
move_write(FileProblem *problem)
{
	FrameBuffer buffer = {.room = move.size};
	uint64 number = queue_file_next_number();

	Assert(move.npieces > 0);
	*problem = (FileProblem){FAULT_MEMORY};
	buffer.data = MemoryContextAllocExtended(TopMemoryContext, move.size, MCXT_ALLOC_NO_OOM);
	if (buffer.data == NULL)
		return false;

	for (int i = 0; i < move.npieces; i++)
		copy_piece(&move.pieces[i], &buffer);
	frames_seal(number, buffer.data, buffer.length);
	if (buffer.length > 0)
		move.file = queue_file_create(number, buffer.data, buffer.length, problem);
	pfree(buffer.data);
	return buffer.length == 0 || move.file != NULL;
}

/* Replaces what is left of a piece with its copy.  Returns the loose size that this removes. */
static uint64
replace_piece(const Piece *piece)
{
	Stream *stream = piece->stream;
	uint64 start = stream->move_address + piece->start;
	uint64 end = stream->move_address + piece->end;
	Run *old = stream_find_run(stream, start, NULL);
	dlist_head garbage = DLIST_STATIC_INIT(garbage);
	uint64 loose_size = 0;
	dlist_node *successor;
	Run *run;

	if (start == end || old == NULL || old->address >= end)
		return 0;
	Assert(old->address >= start);
	run = run_create_on_disk(stream->partition, piece->file_offset + (old->address - start),
							 end - old->address, false);
	if (run == NULL)
		return 0;
	run->address = old->address;
	run->origin = old->origin;

	/* Whoever holds any of the old runs holds the last. */
	do
	{
		successor = old->link.next;
		run->readers = old->readers;
		loose_size += run_loose_size(old);
		stream_remove_run(stream, old, &garbage);
	} while ((old = stream_run_at(stream, successor)) != NULL && old->address < end);

	/* In this order, the queue never seems to hold both. */
	runs_free(&garbage);
	queue_file_add_run(move.file, run);
	stream_insert_run(stream, successor, run);
	stream_trim_run(stream, run);
	return loose_size;
}

/* Puts the file in the place of the pieces.  Returns the loose size that this removes. */
uint64
move_replace(void)
{
	uint64 loose_size = 0;

	for (int i = 0; i < move.npieces && move.file != NULL; i++)
	{
		LWLockAcquire(stream_lock(move.pieces[i].stream), LW_EXCLUSIVE);
		loose_size += replace_piece(&move.pieces[i]);
		LWLockRelease(stream_lock(move.pieces[i].stream));
	}
	return loose_size;
}

/* Ends the move in progress, if any, whether or not it has succeeded. */
void
move_end(void)
{
	if (move.file != NULL)
		queue_file_finish(move.file);
	move.file = NULL;
	while (move.npieces > 0)
	{
		Stream *stream = move.pieces[--move.npieces].stream;

		LWLockAcquire(stream_lock(stream), LW_EXCLUSIVE);
		stream->is_moving = false;
		LWLockRelease(stream_lock(stream));
		registry_unpin(stream);
	}
}
