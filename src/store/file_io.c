/*
 * file_io.c
 *	  Writes, reads and removes the queue's files.
 *
 * They are among the server's temporary files, so base backups leave them out and a restart
 * removes them even without the library.  But they belong to no session: temp_file_limit
 * does not apply, and no process keeps one open, so that removing it frees its space at once.
 *
 * A file is written in one go and never changed, and its number is not used again.  These are
 * plain descriptors because the server's FileClose() panics on an error, and NFS reports a
 * full disk only then.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/compat.h"
#include "base/counters.h"
#include "base/wait_events.h"
#include "store/file_io.h"

#define TEMP_DIRECTORY "base/" PG_TEMP_FILES_DIR
#define QUEUE_DIRECTORY TEMP_DIRECTORY "/" PG_TEMP_FILE_PREFIX ".fastnotify"

static NamedWait read_wait = {"FastnotifyFileRead"};
static NamedWait write_wait = {"FastnotifyFileWrite"};

/* Looks up the wait events.  A process that has had no chance to shows a nameless one. */
void
file_io_get_ready(void)
{
	wait_event_of(&read_wait);
	wait_event_of(&write_wait);
}

static void
file_path(char path[MAXPGPATH], uint64 number)
{
	snprintf(path, MAXPGPATH, QUEUE_DIRECTORY "/" UINT64_FORMAT, number);
}

static int
create_file(const char *path)
{
	int flags = O_WRONLY | O_CREAT | O_TRUNC | PG_BINARY;
	int file = BasicOpenFile(path, flags);

	if (file >= 0 || errno != ENOENT)
		return file;
	if ((MakePGDirectory(TEMP_DIRECTORY) != 0 && errno != EEXIST) ||
		(MakePGDirectory(QUEUE_DIRECTORY) != 0 && errno != EEXIST))
		return -1;
	return BasicOpenFile(path, flags);
}

/* Closes a file, and returns whether that and the transfer before it have both succeeded. */
static bool
close_file(int file, ssize_t done, size_t length, FileProblem *problem)
{
	bool succeeded = done == length;

	problem->error = errno;
	if (file >= 0 && close(file) != 0 && succeeded)
	{
		problem->error = errno;
		succeeded = false;
	}
	pgstat_report_wait_end();
	return succeeded;
}

/* Makes a file with these contents, or leaves none and returns false.  Cannot fail. */
bool
file_write(uint64 number, const char *data, size_t length, FileProblem *problem)
{
	char path[MAXPGPATH];
	ssize_t done = -1;
	int file;

	*problem = (FileProblem){FAULT_WRITE, 0, number};
	file_path(path, number);
	pgstat_report_wait_start(write_wait.event != 0 ? write_wait.event : PG_WAIT_EXTENSION);
	if ((file = create_file(path)) >= 0 && (done = pg_pwrite(file, data, length, 0)) >= 0)
		errno = ENOSPC; /* in case the write was short */
	if (close_file(file, done, length, problem))
		return true;
	if (file >= 0)
		file_remove(number);
	return false;
}

/*
 * Reads a part of a file, and returns how much it got.  Less than all is a problem.
 * Cannot fail.
 */
size_t
file_read(uint64 number, uint32 offset, char *data, size_t length, FileProblem *problem)
{
	char path[MAXPGPATH];
	ssize_t done = -1;
	int file;

	file_path(path, number);
	pgstat_report_wait_start(read_wait.event != 0 ? read_wait.event : PG_WAIT_EXTENSION);
	if ((file = BasicOpenFile(path, O_RDONLY | PG_BINARY)) >= 0)
		done = pg_pread(file, data, length, offset);
	problem->fault = done < 0 || done == length ? FAULT_READ : FAULT_DAMAGE;
	problem->number = number;
	return close_file(file, done, length, problem) || problem->fault == FAULT_DAMAGE ? done : 0;
}

/* Removes a file, or logs why not.  Cannot fail. */
void
file_remove(uint64 number)
{
	char path[MAXPGPATH];

	file_path(path, number);
	if (unlink(path) == 0 || errno == ENOENT)
		return;

	/* Any report checks for interrupts, and our caller has more to free. */
	HOLD_INTERRUPTS();
	ereport(LOG_SERVER_ONLY, (errcode_for_file_access(),
							  errmsg("could not remove fastnotify queue file \"%s\": %m", path)));
	RESUME_INTERRUPTS();
}

/* Removes what a crash has left.  The server itself may be set to keep temporary files then. */
void
files_remove_all(void)
{
	RemovePgTempFilesInDir(QUEUE_DIRECTORY, true, true);
}

void
file_report(int level, const FileProblem *problem)
{
	char path[MAXPGPATH];

	file_path(path, problem->number);
	errno = problem->error;
	switch (problem->fault)
	{
		case FAULT_WRITE:
			ereport(level, (errcode_for_file_access(),
							errmsg("could not write to fastnotify queue file \"%s\": %m", path)));
			break;
		case FAULT_READ:
			ereport(level, (errcode_for_file_access(),
							errmsg("could not read fastnotify queue file \"%s\": %m", path)));
			break;
		case FAULT_DAMAGE:
			ereport(level, (errcode(ERRCODE_DATA_CORRUPTED),
							errmsg("fastnotify queue file \"%s\" is damaged", path)));
			break;
		case FAULT_MEMORY:
			ereport(level, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory")));
			break;
		case FAULT_INDEX_FULL:
			if (level == ERROR)
				counter_add(COUNTER_REFUSALS, 1);
			ereport(level, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
							errmsg("the index of the fastnotify queue is full"),
							errhint("Look for stuck listeners in pg_stat_fastnotify_listeners, or "
									"increase \"%s\".",
									"fastnotify.queue_memory")));
			break;
	}
}
