/*
 * move.c
 *	  Copies runs of several streams into one new file, and puts that in their place.
 *
 * A piece is some consecutive runs of one stream, which become one run.  Senders and readers go
 * on while it is copied, so its head may be consumed meanwhile; only what is left is replaced.
 * A stream is moved by one process at a time, and nobody waits for another's move.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/prefetch.h"
#include "base/test_step.h"
#include "shmem_dir.h"
#include "store/evict.h"
#include "store/frames.h"
#include "store/index.h"
#include "store/move.h"
#include "store/queue_size.h"

/* However full the queue is, a move may have this size. */
#define MIN_MOVE_SIZE (64 * 1024)

/* Bounds the work of merging in a spill. */
#define MAX_MERGED_SIZE (1024 * 1024)

/* Its offsets count from the stream's move_address, which an abort before it can change. */
typedef struct Piece
{
	Stream *stream; /* pinned, and marked as moving */
	Run *hint;
	uint32 start; /* of what was copied; "end" if that is nothing */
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

static PassedOver passed_over;

/* Returns a size for a move, whose copy takes room beside the queue until it is done. */
uint32
move_usual_size(void)
{
	uint64 size = queue_room() / 8;

	return Min(Max(size, MIN_MOVE_SIZE), FILE_SIZE);
}

/* Starts a move of about this size, and ends one that an error has left behind. */
void
move_begin(uint32 max_size)
{
	if (move.npieces > 0)
		move_end();
	move.size = 0;
	move.max_size = max_size;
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

/* Returns the counts since the last call. */
PassedOver
move_take_passed_over(void)
{
	PassedOver result = passed_over;

	passed_over = (PassedOver){0};
	return result;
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

static bool
may_claim(Stream *stream, const Run *run)
{
	Assert(LWLockHeldByMeInMode(stream_lock(stream), LW_EXCLUSIVE));
	return !stream->is_moving && !move_is_full() && is_movable(run);
}

/* Tells whether a piece of this size may take in another run. */
static bool
has_room_beside(uint64 size)
{
	return move.size + size < move.max_size;
}

static void
add_piece(Stream *stream, Run *first, uint64 end)
{
	registry_pin(stream);
	stream->is_moving = true;
	stream->move_address = first->address;
	move.pieces[move.npieces++] = (Piece){stream, first, 0, end - first->address};
	move.size += end - first->address;
}

/*
 * Returns the first loose run that can be moved, or NULL.  There may be very many others before
 * it, or very many loose ones after it, so this searches from both ends.
 */
static Run *
first_loose(Stream *stream)
{
	uint64 unseen = pg_atomic_read_u64(&stream->loose_size);
	Run *run = stream_run_at(stream, stream->runs.head.next);
	Run *back = stream_run_at(stream, stream->runs.head.prev);

	while (run != NULL && !(run->is_loose && is_movable(run)))
	{
		run = stream_run_at(stream, run->link.next);
		if (unseen == 0)
			continue;
		if ((unseen -= run_loose_size(back)) > 0)
			back = stream_run_at(stream, back->link.prev);
		else
			run = back;
	}
	return run;
}

/*
 * Claims a stream's first loose runs.  A piece that will have the file to itself also takes in an
 * earlier run if that no more than triples it, so that files are few and each byte is copied seldom.
 */
void
move_claim_loose(Stream *stream, bool is_alone)
{
	Run *first = first_loose(stream);
	Run *back = stream_run_at(stream, stream->runs.head.prev);
	uint64 low, high, end;

	if (!may_claim(stream, first))
		return;
	find_bounds(stream, first, &low, &high);
	end = run_end(first);
	for (Run *next = stream_run_at(stream, first->link.next);
		 is_movable(next) && next->is_loose && next->address == end && end < high &&
		 has_room_beside(end - first->address);
		 next = stream_run_at(stream, next->link.next))
	{
		run_prefetch(next);
		end += next->size;

		/* Each step waits for memory.  A second walk, from the end, halves that. */
		if (back->address > end)
		{
			prefetch(back->cell.next, MEMORY_CELL_SIZE);
			back = stream_run_at(stream, back->link.prev);
			prefetch(back, MEMORY_CELL_SIZE);
		}
	}
	for (Run *before = stream_run_at(stream, first->link.prev);
		 is_alone && is_movable(before) && run_end(before) == first->address &&
		 first->address > low && before->size <= 2 * (end - first->address) &&
		 end - before->address <= Min(MAX_MERGED_SIZE, move.max_size);
		 before = stream_run_at(stream, before->link.prev))
		first = before;
	add_piece(stream, first, end);
}

/* Claims one run. */
void
move_claim_run(Stream *stream, Run *run)
{
	if (may_claim(stream, run))
		add_piece(stream, run, run_end(run));
}

/* Tells whether only a move or a commit keeps a run from merging with the next one on disk. */
static bool
is_held_up(Stream *stream, Run *run, uint32 short_size)
{
	bool must_wait = stream->is_moving || run->is_committing;
	Run *next;

	while ((next = stream_run_at(stream, run->link.next)) != NULL && next->size < short_size &&
		   next->address == run_end(run) && !next->is_damaged)
	{
		must_wait |= next->is_committing;
		if (next->is_on_disk)
			return must_wait;
		run = next;
	}
	return false;
}

/*
 * Claims a run on disk with its neighbours that are shorter than some size.  Unless it is to be
 * moved even alone, another run on disk must be among them, so that this frees a cell of the index.
 */
void
move_claim_short(Stream *stream, Run *run, uint32 short_size, bool even_alone)
{
	Run *first = run;
	uint64 low, high, end;
	bool is_useful = even_alone;
	Run *other;

	if (run->is_damaged)
		passed_over.unreadable++;
	else if (is_held_up(stream, run, short_size))
		passed_over.held_up++;
	if (!may_claim(stream, run))
		return;
	find_bounds(stream, run, &low, &high);
	end = run_end(run);
	for (other = stream_run_at(stream, run->link.next);
		 is_movable(other) && other->size < short_size && other->address == end && end < high &&
		 has_room_beside(end - first->address);
		 other = stream_run_at(stream, other->link.next))
	{
		end += other->size;
		is_useful |= other->is_on_disk;
	}
	for (other = stream_run_at(stream, run->link.prev);
		 is_movable(other) && other->size < short_size && run_end(other) == first->address &&
		 first->address > low && has_room_beside(end - first->address);
		 other = stream_run_at(stream, other->link.prev))
	{
		first = other;
		is_useful |= other->is_on_disk;
	}
	if (is_useful)
		add_piece(stream, first, end);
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
	Run *run = piece->hint;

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
			passed_over.unreadable++;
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
	{
		uint32 start = buffer.length;

		copy_piece(&move.pieces[i], &buffer);
		frames_note_gaps(buffer.data + start, buffer.length - start);
	}
	file_stop_reading();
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
	Run *old = stream_find_run(stream, start, piece->hint);
	dlist_head garbage = DLIST_STATIC_INIT(garbage);
	uint64 loose_size = 0;
	dlist_node *successor;
	Run *run;

	if (start == end || old == NULL || old->address >= end)
		return 0;
	Assert(old->address >= start);
	run =
		run_create_on_disk(piece->file_offset + (old->address - start), end - old->address, false);
	run->address = old->address;
	run->origin = old->origin;

	/* Whoever holds any of the old runs holds the last. */
	do
	{
		run_prefetch(old);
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

/* Ends the move in progress, if any, whether or not it has succeeded, and settles the index. */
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
	index_settle();
}

/* Returns the loose size that the move has removed. */
uint64
move_finish(void)
{
	FileProblem problem;
	uint64 freed = 0;

	if (move.npieces > 0)
	{
		test_step("spill-collected");
		file_io_get_ready();
		test_step("file-write");
		if (!move_write(&problem))
		{
			move_end();
			if (evict_uncommitted_of_largest())
				return 0;
			file_report(ERROR, &problem);
		}
		test_step("spill-written");
		freed = move_replace();
	}
	move_end();
	CHECK_FOR_INTERRUPTS();
	return freed;
}
