/*
 * parcel_file.c
 *	  The files of parcels that are on disk.
 *
 * They are among the server's temporary files, so base backups leave them out
 * and a restart removes them even without the library.  But they belong to no
 * session: temp_file_limit does not apply, and no process keeps one open, so
 * that removing it frees its space at once.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/compat.h"
#include "base/test_step.h"
#include "base/wait_events.h"
#include "store/parcel_file.h"

#define TEMP_DIRECTORY "base/" PG_TEMP_FILES_DIR
#define SPILL_DIRECTORY TEMP_DIRECTORY "/" PG_TEMP_FILE_PREFIX ".fastnotify"

static void
file_path(char path[MAXPGPATH], uint64 number)
{
	snprintf(path, MAXPGPATH, SPILL_DIRECTORY "/" UINT64_FORMAT, number);
}

/* Returns the number of bytes moved, or -1 with errno set. */
static int
transfer(const char *path, int flags, uint64 offset, char *data, int length, uint32 wait_event)
{
	File file = PathNameOpenFile(path, flags | PG_BINARY);
	int done;
	int saved_errno;

	if (file < 0)
		return -1;
	if (flags == O_RDONLY)
		done = FileRead(file, data, length, offset, wait_event);
	else
		done = FileWrite(file, data, length, offset, wait_event);
	saved_errno = errno;
	FileClose(file);
	errno = saved_errno;
	return done;
}

/* A write at offset zero creates the file. */
void
parcel_file_write(uint64 number, uint64 offset, char *data, int length)
{
	static NamedWait wait = {"FastnotifyFileWrite"};
	char path[MAXPGPATH];
	int done;

	test_step("file-write");
	if (offset == 0)
		PathNameCreateTemporaryDir(TEMP_DIRECTORY, SPILL_DIRECTORY);

	file_path(path, number);
	done = transfer(path, offset == 0 ? O_WRONLY | O_CREAT | O_TRUNC : O_WRONLY, offset, data,
					length, wait_event_of(&wait));
	if (done == length)
		return;
	if (done >= 0)
		errno = ENOSPC;
	ereport(ERROR, (errcode_for_file_access(),
					errmsg("could not write to fastnotify queue file \"%s\": %m", path)));
}

void
parcel_file_read(uint64 number, uint64 offset, char *data, int length)
{
	static NamedWait wait = {"FastnotifyFileRead"};
	char path[MAXPGPATH];
	int done;

	file_path(path, number);
	done = transfer(path, O_RDONLY, offset, data, length, wait_event_of(&wait));
	if (done < 0)
		ereport(ERROR, (errcode_for_file_access(),
						errmsg("could not read fastnotify queue file \"%s\": %m", path)));
	if (done < length)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("could not read fastnotify queue file \"%s\": read %d of %d", path,
							   done, length)));
}

/* Cannot fail.  A sender that aborts may not have created the file. */
void
parcel_file_remove(uint64 number)
{
	char path[MAXPGPATH];

	file_path(path, number);
	if (unlink(path) == 0 || errno == ENOENT)
		return;

	/* Any report checks for interrupts, and our caller has more to free. */
	HOLD_INTERRUPTS();
	ereport(LOG, (errcode_for_file_access(),
				  errmsg("could not remove fastnotify queue file \"%s\": %m", path)));
	RESUME_INTERRUPTS();
}

/* After a crash, the server itself may be set to keep temporary files. */
void
parcel_files_remove_all(void)
{
	RemovePgTempFilesInDir(SPILL_DIRECTORY, true, true);
}
