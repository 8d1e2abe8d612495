/*
 * run.c
 *	  Pieces of a stream, in shared memory or in a file, and the space that they take.
 *
 * Runs in memory take their cells from a pool of fastnotify.queue_memory.  Files and the runs
 * in them are described in a pool of their own, the index, so that full memory cannot keep
 * a sender from using the disk.
 *
 * A file holds runs of any streams.  What is left of them is its live part.  Freeing a run
 * only changes that count: tidy.c removes empty files and empties sparse ones.
 */
#include "postgres.h"

#include "base/settings.h"
#include "base/shared.h"
#include "store/run.h"

/*
 * Files are listed by their live part: the empty ones, then by sixteenths, and last the full
 * ones, which are no use to compact.
 */
#define EMPTY_FILES 0
#define FULL_FILES 17

/* Bounds how long a search for sparse files holds the lock. */
#define MAX_FILES_VISITED 256

/* Protected by files_lock.  A file that is still being filled with runs is in no list. */
struct QueueFile
{
	Cell cell;
	dlist_node link;
	dlist_head runs;
	uint64 number;
	uint32 size;
	uint32 live;
	bool is_listed;
};

StaticAssertDecl(sizeof(QueueFile) <= sizeof(Run), "a file's description must fit in the index");

/* Protected by files_lock, except next_number and loose_runs.  The atomics may be read without. */
typedef struct FilesShared
{
	pg_atomic_uint64 size; /* of the listed files */
	pg_atomic_uint64 live;
	pg_atomic_uint64 empty_files;
	pg_atomic_uint64 next_number;
	pg_atomic_uint64 loose_runs; /* those on disk */
	dlist_head lists[FULL_FILES + 1];
} FilesShared;

static FilesShared *files;
static LWLock *files_lock;
static CellPool *memory_pool;
static CellPool *index_pool;

static uint64
memory_cells(void)
{
	return SETTING_BYTES(queue_memory) / MEMORY_CELL_SIZE;
}

/*
 * Returns the capacity of the index.  Each listen can cause one small run.  With the default
 * memory, the rest is enough for 8 GB in the smallest runs that move.c leaves unmerged, and
 * for 500 GB in the usual ones.
 */
static uint64
index_cells(void)
{
	return max_channels() + memory_cells() + 32768;
}

static void
set_up_shmem(bool is_new)
{
	files_lock = shared_lock("FastnotifyHeap");
	memory_pool =
		pool_set_up("fastnotify queue", memory_cells(), MEMORY_CELL_SIZE, files_lock, is_new);
	index_pool = pool_set_up("fastnotify index", index_cells(), sizeof(Run), files_lock, is_new);
	files = shared_struct("fastnotify files", sizeof(FilesShared));
	if (!is_new)
		return;
	pg_atomic_init_u64(&files->size, 0);
	pg_atomic_init_u64(&files->live, 0);
	pg_atomic_init_u64(&files->empty_files, 0);
	pg_atomic_init_u64(&files->next_number, 0);
	pg_atomic_init_u64(&files->loose_runs, 0);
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

/* Makes a run for queue_file_add_run(), or returns NULL if the index is full. */
Run *
run_create_on_disk(int partition, uint32 file_offset, uint32 size, bool is_loose)
{
	Run *run = (Run *) pool_take(index_pool, partition, 1);

	if (run != NULL)
		*run = (Run){.size = size,
					 .file_offset = file_offset,
					 .partition = partition,
					 .is_loose = is_loose,
					 .is_on_disk = true};
	return run;
}

void
run_read_memory(Run *run, uint32 offset, char *data, uint32 length)
{
	Assert(!run->is_on_disk && offset + length <= run->size);
	chain_read(place_in_memory(run, offset), data, length);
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
			shrink_file(run->file, run->size);
			LWLockRelease(files_lock);
			if (run->is_loose)
				pg_atomic_fetch_sub_u64(&files->loose_runs, 1);
		}
		pool_give(run->is_on_disk ? index_pool : memory_pool, run->partition, &run->cell);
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
	QueueFile *file = (QueueFile *) pool_take(index_pool, 0, 1);

	*problem = (FileProblem){FAULT_INDEX_FULL};
	if (file == NULL)
		return NULL;
	if (!file_write(number, data, size, problem))
	{
		pool_give(index_pool, 0, &file->cell);
		return NULL;
	}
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
	if (run->is_loose)
		pg_atomic_fetch_add_u64(&files->loose_runs, 1);
	LWLockAcquire(files_lock, LW_EXCLUSIVE);
	dlist_push_tail(&file->runs, &run->file_link);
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
		single_writer_add(&files->empty_files, -1);
		single_writer_add(&files->size, -(uint64) file->size);
	}
	LWLockRelease(files_lock);
	if (file == NULL)
		return false;
	file_remove(file->number);
	pool_give(index_pool, 0, &file->cell);
	return true;
}

/*
 * Visits the runs of files that are partly dead, the sparsest first, until the visitor returns
 * false.  It is called with the files' lock, and gets the number of the run's file.
 */
void
queue_files_visit_sparse(bool (*visit)(Run *run, uint64 file))
{
	int visited = 0;
	bool goes_on = true;

	LWLockAcquire(files_lock, LW_SHARED);
	for (int i = EMPTY_FILES + 1; i < FULL_FILES && goes_on; i++)
	{
		dlist_iter each_file;

		dlist_foreach(each_file, &files->lists[i])
		{
			QueueFile *file = dlist_container(QueueFile, link, each_file.cur);
			dlist_iter each_run;

			dlist_foreach(each_run, &file->runs)
			{
				if (!(goes_on = visit(dlist_container(Run, file_link, each_run.cur), file->number)))
					break;
			}
			if (!(goes_on = goes_on && ++visited < MAX_FILES_VISITED))
				break;
		}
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

/* Tells whether so many small runs are on disk that they should be merged. */
bool
queue_index_is_cluttered(void)
{
	return pg_atomic_read_u64(&files->loose_runs) > index_cells() / 4;
}

/* Tells whether half of the index is in use. */
bool
queue_index_is_crowded(void)
{
	return pool_used_at_most(index_pool) > index_cells() / 2;
}
