/*
 * file_io.c
 *	  Writes, reads and removes the queue's files.
 *
 * They are among the server's temporary files, so base backups leave them out and a restart
 * removes them even without the library.  But they belong to no session: temp_file_limit
 * does not apply, and a process keeps one open only while it reads, so that removing it frees its space at once.
 *
 * A file is written in one go and never changed, and its number is not used again.  These are
 * plain descriptors because the server's FileClose() panics on an error, and NFS reports a
 * full disk only then.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/compat.h"
#include "base/wait_events.h"
#include "store/file_io.h"

#define TEMP_DIRECTORY "base/" PG_TEMP_FILES_DIR
#define QUEUE_DIRECTORY TEMP_DIRECTORY "/" PG_TEMP_FILE_PREFIX ".fastnotify"

/* The most that is read ahead in a file. */
#define MAX_AHEAD (32 * 1024)

/*
 * The most that is written in one call.  Linux caches a larger write in huge pages, which are seldom
 * at hand: in a virtual machine, they tend to have been given back to the host.
 */
#define MAX_WRITE (256 * 1024)

/* The file that this process has read last.  Its contents stay valid after it has been closed. */
static struct
{
	uint64 number;
	int descriptor;		 /* or -1 */
	uint32 streak_start; /* the latest reads have covered this range, one after the other */
	uint32 streak_end;
	uint32 ahead_start; /* the range that is in "ahead" */
	uint32 ahead_end;
} last = {.descriptor = -1};

static char ahead[MAX_AHEAD];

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

/* Returns how much has been written.  If that is not all, errno says why. */
static size_t
write_all(int file, const char *data, size_t length)
{
	size_t done = 0;

	while (done < length)
	{
		ssize_t part = Min(length - done, MAX_WRITE);
		ssize_t written = pg_pwrite(file, data + done, part, done);

		if (written >= 0)
			errno = ENOSPC; /* in case the write was short */
		if (written != part)
			break;
		done += written;
	}
	return done;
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
	if ((file = create_file(path)) >= 0)
		done = write_all(file, data, length);
	if (close_file(file, done, length, problem))
		return true;
	if (file >= 0)
		file_remove(number);
	return false;
}

/* Closes the file that file_read() has left open.  Cannot fail. */
void
file_stop_reading(void)
{
	if (last.descriptor >= 0)
		close(last.descriptor);
	last.descriptor = -1;
}

static ssize_t
read_last_file(char *data, size_t length, uint32 offset)
{
	ssize_t done = -1;

	pgstat_report_wait_start(read_wait.event != 0 ? read_wait.event : PG_WAIT_EXTENSION);
	if (last.descriptor < 0)
	{
		char path[MAXPGPATH];

		file_path(path, last.number);
		last.descriptor = BasicOpenFile(path, O_RDONLY | PG_BINARY);
	}
	if (last.descriptor >= 0)
		done = pg_pread(last.descriptor, data, length, offset);
	pgstat_report_wait_end();
	return done;
}

/*
 * Reads a part of a file, and returns how much it got.  Less than all is a problem.  The caller
 * must call file_stop_reading() before it waits for anything.  Cannot fail.
 *
 * A transaction on many channels leaves many short runs, which a listener on all of them asks for
 * one after the other.  Such a streak is read ahead, by half of its length so far.
 */
size_t
file_read(uint64 number, uint32 offset, char *data, size_t length, FileProblem *problem)
{
	uint32 wanted;
	ssize_t done;

	if (number != last.number)
	{
		file_stop_reading();
		last.number = number;
		last.streak_start = last.streak_end = last.ahead_end = 0;
	}
	if (offset != last.streak_end)
		last.streak_start = offset;
	last.streak_end = offset + length;
	wanted = Min((offset - last.streak_start) / 2, MAX_AHEAD);

	if (offset >= last.ahead_start && offset + length <= last.ahead_end)
		done = length;
	else if (wanted < 4 * length)
	{
		last.ahead_end = 0;
		done = read_last_file(data, length, offset);
	}
	else
	{
		done = read_last_file(ahead, wanted, offset);
		last.ahead_start = offset;
		last.ahead_end = done > 0 ? offset + done : 0;
		done = Min(done, (ssize_t) length);
	}
	if (last.ahead_end > 0)
		memcpy(data, ahead + (offset - last.ahead_start), done);

	*problem = (FileProblem){done < 0 ? FAULT_READ : FAULT_DAMAGE, errno, number};
	return Max(done, 0);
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
	}
}
