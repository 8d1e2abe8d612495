/*
 * run.c
 *	  Pieces of a stream, in shared memory or in a file, and the space that they take.
 *
 * Runs in memory take their cells from a pool of fastnotify.queue_memory.  Files and the runs
 * in them each take a cell of the index, which the caller must have reserved; see index.h.
 *
 * A file holds runs of any streams.  What is left of them is its live part.  Freeing a run
 * only changes that count: tidy.c removes empty files and empties sparse ones.
 */
#include "postgres.h"

#include "base/prefetch.h"
#include "base/settings.h"
#include "base/shared.h"
#include "store/index.h"
#include "store/run.h"

/*
 * Files are listed by their live part: the empty ones, then by sixteenths, and last the full
 * ones, which are no use to compact.
 */
#define EMPTY_FILES 0
#define FULL_FILES 17

/* Bounds how long a search for sparse files holds the lock. */
#define MAX_FILES_VISITED 256

/* A short file with fewer runs than this is scrap. */
#define FEW_RUNS 64

/* Protected by files_lock.  A file that is still being filled with runs is in no list. */
struct QueueFile
{
	Cell cell;
	dlist_node link;
	dlist_node round_link;
	dlist_head runs;
	uint64 number;
	uint32 nruns;
	uint32 unvisited; /* how many runs a round has yet to move to the end of the list */
	uint32 size;
	uint32 live;
	bool is_listed;
};

StaticAssertDecl(sizeof(QueueFile) <= sizeof(Run), "a file's description must fit in the index");

/* Protected by files_lock, except next_number.  The atomics may be read without. */
typedef struct FilesShared
{
	pg_atomic_uint64 size; /* of the listed files */
	pg_atomic_uint64 live;
	pg_atomic_uint64 empty_files;
	pg_atomic_uint64 next_number;
	dlist_head lists[FULL_FILES + 1];
	dlist_head round; /* the listed files again; a round takes the first, and makes it the last */
	uint64 count;
} FilesShared;

static FilesShared *files;
static LWLock *files_lock;
static CellPool *memory_pool;

static uint64
memory_cells(void)
{
	return SETTING_BYTES(queue_memory) / MEMORY_CELL_SIZE;
}

static void
set_up_shmem(bool is_new)
{
	files_lock = shared_lock("FastnotifyHeap");
	memory_pool = shared_struct("fastnotify queue", pool_size(memory_cells(), MEMORY_CELL_SIZE));
	index_set_up(sizeof(Run), files_lock, is_new);
	files = shared_struct("fastnotify files", sizeof(FilesShared));
	if (!is_new)
		return;
	pool_init(memory_pool, memory_cells(), MEMORY_CELL_SIZE, files_lock);
	pg_atomic_init_u64(&files->size, 0);
	pg_atomic_init_u64(&files->live, 0);
	pg_atomic_init_u64(&files->empty_files, 0);
	pg_atomic_init_u64(&files->next_number, 0);
	dlist_init(&files->round);
	files->count = 0;
	for (int i = 0; i <= FULL_FILES; i++)
		dlist_init(&files->lists[i]);
	files_remove_all();
}

const Module run_module = {.set_up_shmem = set_up_shmem};

static ChainPlace
place_in_memory(Run *run, uint32 offset)
{
	return (ChainPlace){&run->cell, sizeof(Run) - sizeof(Cell) + offset,
						MEMORY_CELL_SIZE - sizeof(Cell)};
}

static uint32
cells_for(uint32 size)
{
	return (sizeof(Run) - sizeof(Cell) + size - 1) / (MEMORY_CELL_SIZE - sizeof(Cell)) + 1;
}

/* Makes a run of these frames, or returns NULL if the memory is full. */
Run *
run_create_in_memory(int partition, const char *frames, uint32 size)
{
	Run *run = (Run *) pool_take(memory_pool, partition, cells_for(size));

	if (run == NULL)
		return NULL;
	*run = (Run){.cell = run->cell, .size = size, .partition = partition, .is_loose = true};
	chain_write(place_in_memory(run, 0), frames, size);
	return run;
}

/* Makes a run for queue_file_add_run().  Cannot fail. */
Run *
run_create_on_disk(uint32 file_offset, uint32 size, bool is_loose)
{
	Run *run = (Run *) index_take();

	*run =
		(Run){.size = size, .file_offset = file_offset, .is_loose = is_loose, .is_on_disk = true};
	return run;
}

void
run_read_memory(Run *run, uint32 offset, char *data, uint32 length)
{
	Assert(!run->is_on_disk && offset + length <= run->size);
	chain_read(place_in_memory(run, offset), data, length);
}

/*
 * Prefetches for a walk along a list of runs that has come to this one: the rest of its first two
 * cells, and the first of the next run.
 */
void
run_prefetch(const Run *run)
{
	prefetch(run->cell.next, run->cell.next != NULL ? MEMORY_CELL_SIZE : 0);
	prefetch((const char *) run->link.next - offsetof(Run, link), MEMORY_CELL_SIZE);
}

/* Returns how much of a nuisance a run is until it has been spilled, in bytes. */
uint64
run_loose_size(const Run *run)
{
	return run->is_loose ? (uint64) cells_for(run->size) * MEMORY_CELL_SIZE : 0;
}

static int
list_for(QueueFile *file)
{
	if (dlist_is_empty(&file->runs))
		return EMPTY_FILES;
	return 1 + (uint64) file->live * (FULL_FILES - 1) / file->size;
}

static void
list_file(QueueFile *file)
{
	dlist_push_tail(&files->lists[list_for(file)], &file->link);
	single_writer_add(&files->empty_files, list_for(file) == EMPTY_FILES);
}

/* Takes some bytes off a file's live part, after any change to its list of runs. */
static void
shrink_file(QueueFile *file, uint32 size)
{
	Assert(LWLockHeldByMeInMode(files_lock, LW_EXCLUSIVE) && file->live >= size);
	file->live -= size;
	single_writer_add(&files->live, -(uint64) size);
	if (file->is_listed)
	{
		dlist_delete(&file->link);
		list_file(file);
	}
}

/* Drops the first frames of a run that is on disk.  Cannot fail. */
void
run_trim(Run *run, uint32 size)
{
	Assert(run->file != NULL && size < run->size);
	run->address += size;
	run->file_offset += size;
	run->size -= size;
	LWLockAcquire(files_lock, LW_EXCLUSIVE);
	shrink_file(run->file, size);
	LWLockRelease(files_lock);
}

/* Frees a list of runs that are in no stream, and leaves it empty.  Cannot fail. */
void
runs_free(dlist_head *runs)
{
	while (!dlist_is_empty(runs))
	{
		Run *run = dlist_container(Run, link, dlist_pop_head_node(runs));

		if (run->file != NULL)
		{
			LWLockAcquire(files_lock, LW_EXCLUSIVE);
			dlist_delete(&run->file_link);
			run->file->nruns--;
			shrink_file(run->file, run->size);
			LWLockRelease(files_lock);
		}
		if (run->is_on_disk)
			index_give(&run->cell);
		else
			pool_give(memory_pool, run->partition, &run->cell, cells_for(run->size));
	}
}

uint64
queue_file_next_number(void)
{
	return pg_atomic_fetch_add_u64(&files->next_number, 1);
}

/*
 * Writes a file, or returns NULL.  The caller adds its runs, and must then call
 * queue_file_finish().  Cannot fail.
 */
QueueFile *
queue_file_create(uint64 number, const char *data, uint32 size, FileProblem *problem)
{
	QueueFile *file;

	if (!file_write(number, data, size, problem))
		return NULL;
	file = (QueueFile *) index_take();
	*file = (QueueFile){.number = number, .size = size};
	dlist_init(&file->runs);
	return file;
}

uint64
queue_file_number(const QueueFile *file)
{
	return file->number;
}

void
queue_file_add_run(QueueFile *file, Run *run)
{
	Assert(run->is_on_disk && run->file == NULL && !file->is_listed);
	Assert(run->file_offset + run->size <= file->size);
	run->file = file;
	LWLockAcquire(files_lock, LW_EXCLUSIVE);
	dlist_push_tail(&file->runs, &run->file_link);
	file->nruns++;
	file->live += run->size;
	single_writer_add(&files->live, run->size);
	LWLockRelease(files_lock);
}

/* Lets a new file be compacted and removed like any other. */
void
queue_file_finish(QueueFile *file)
{
	LWLockAcquire(files_lock, LW_EXCLUSIVE);
	file->is_listed = true;
	file->unvisited = file->nruns;
	dlist_push_tail(&files->round, &file->round_link);
	files->count++;
	list_file(file);
	single_writer_add(&files->size, file->size);
	LWLockRelease(files_lock);
}

bool
queue_files_have_empty(void)
{
	return pg_atomic_read_u64(&files->empty_files) > 0;
}

/* Removes a file that has no runs left, or returns false if there is none.  Cannot fail. */
bool
queue_files_remove_one_empty(void)
{
	QueueFile *file = NULL;

	LWLockAcquire(files_lock, LW_EXCLUSIVE);
	if (!dlist_is_empty(&files->lists[EMPTY_FILES]))
	{
		file = dlist_container(QueueFile, link, dlist_pop_head_node(&files->lists[EMPTY_FILES]));
		dlist_delete(&file->round_link);
		files->count--;
		single_writer_add(&files->empty_files, -1);
		single_writer_add(&files->size, -(uint64) file->size);
	}
	LWLockRelease(files_lock);
	if (file == NULL)
		return false;
	file_remove(file->number);
	index_give(&file->cell);
	return true;
}

/*
 * Pins a run's stream and returns true, if the run could be moved.  It may just be leaving its
 * stream, but whoever frees it keeps the stream pinned until it has had the files' lock.
 */
static bool
find_run(Run *run, FoundRun *found, StreamPin pin)
{
	struct Stream *stream = ((volatile Run *) run)->cell.owner;

	Assert(LWLockHeldByMe(files_lock));
	if (stream == NULL || run->is_committing || run->is_damaged)
		return false;
	pin(stream);
	*found = (FoundRun){stream, run, run->file->number};
	return true;
}

/* Tells whether a run has been neither freed nor moved.  The caller has its stream's lock. */
bool
found_run_is_there(const FoundRun *found)
{
	return found->run->cell.owner == found->stream && found->run->file->number == found->file;
}

/*
 * Finds about a file's worth of runs in the sparsest files, and returns their number.  Files that
 * are more than half alive are taken one at a time, since each costs more than it frees.
 */
int
queue_files_find_sparse(FoundRun *found, int max_count, StreamPin pin)
{
	int count = 0;
	int visited = 0;
	uint64 size = 0;

	LWLockAcquire(files_lock, LW_SHARED);
	for (int i = EMPTY_FILES + 1; i < FULL_FILES; i++)
	{
		dlist_iter each_file;

		dlist_foreach(each_file, &files->lists[i])
		{
			QueueFile *file = dlist_container(QueueFile, link, each_file.cur);
			dlist_iter each_run;

			if (visited++ >= MAX_FILES_VISITED || count == max_count ||
				(count > 0 && (i > FULL_FILES / 2 || size + file->live > FILE_SIZE)))
				break;
			size += file->live;
			dlist_foreach(each_run, &file->runs)
			{
				count +=
					find_run(dlist_container(Run, file_link, each_run.cur), &found[count], pin);
				if (count == max_count)
					break;
			}
		}
	}
	LWLockRelease(files_lock);
	return count;
}

/* Starts a round where the last one stopped.  One process at a time may make one. */
FileRound
queue_files_round_begin(uint32 short_size)
{
	FileRound round = {short_size};

	/* The first file may have been visited in part, and so comes again at the end. */
	LWLockAcquire(files_lock, LW_SHARED);
	round.files_left = files->count + 1;
	LWLockRelease(files_lock);
	return round;
}

/* Takes one step of a round, and returns whether that has found a run. */
static bool
step_round(FileRound *round, FoundRun *found, StreamPin pin)
{
	QueueFile *file;
	Run *run;

	if (dlist_is_empty(&files->round))
	{
		round->files_left = 0;
		return false;
	}
	file = dlist_head_element(QueueFile, round_link, &files->round);
	if (file->unvisited == 0 || file->nruns == 0)
	{
		file->unvisited = file->nruns;
		dlist_move_tail(&files->round, &file->round_link);
		round->files_left--;
		return false;
	}

	run = dlist_head_element(Run, file_link, &file->runs);
	dlist_move_tail(&file->runs, &run->file_link);
	file->unvisited--;
	if (run->size >= round->short_size || !find_run(run, found, pin))
		return false;
	found->is_in_scrap = file->nruns < FEW_RUNS && file->live < round->short_size;
	return true;
}

/* Finds the next short run, or returns false at the end of the round. */
bool
queue_files_round_next(FileRound *round, FoundRun *found, StreamPin pin)
{
	bool is_found = false;

	while (!is_found && round->files_left > 0)
	{
		LWLockAcquire(files_lock, LW_EXCLUSIVE);
		is_found = step_round(round, found, pin);
		LWLockRelease(files_lock);
	}
	return is_found;
}

/* Makes the round come to the run that it has just found again. */
void
queue_files_round_repeat(void)
{
	LWLockAcquire(files_lock, LW_EXCLUSIVE);
	if (!dlist_is_empty(&files->round))
	{
		QueueFile *file = dlist_head_element(QueueFile, round_link, &files->round);

		if (file->nruns > 0)
			dlist_move_head(&file->runs, dlist_tail_node(&file->runs));
		file->unvisited++;
	}
	LWLockRelease(files_lock);
}

/* Returns an upper bound on queue_memory_size() that is cheap enough for every send. */
uint64
queue_memory_at_most(void)
{
	return pool_used_at_most(memory_pool) * MEMORY_CELL_SIZE;
}

uint64
queue_memory_size(void)
{
	return pool_used(memory_pool) * MEMORY_CELL_SIZE;
}

/* Returns the size of the files. */
uint64
queue_disk_size(void)
{
	return pg_atomic_read_u64(&files->size);
}

/* Returns how much of the files is backlog. */
uint64
queue_disk_live_size(void)
{
	return pg_atomic_read_u64(&files->live);
}
