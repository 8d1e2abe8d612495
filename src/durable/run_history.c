/*
 * run_history.c
 *	  The files by which one run of the server tells the next whether it had the library.
 *
 * The witness is an empty file that each start of the server removes.  It is named like a
 * temporary relation of a database 0, which cannot exist.  The directory of temporary files would
 * do too, but is often on storage that does not survive a reboot.
 *
 * The library can be exchanged for that of 1.1 and back, with no gap.  So we also keep the witness
 * where 1.1 has it, and the history begins with a line in format 1, which is all that 1.1 reads.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "storage/fd.h"

#include "base/compat.h"
#include "durable/run_history.h"

#define HISTORY_FILE "fastnotify.break"
#define NEW_HISTORY_FILE HISTORY_FILE ".tmp"
#define FORMAT_1 "1 %llu %llu\n"
#define FORMAT_2 "2 %llu %d %d %llu %llu\n"

#define TEMPORARY_DIRECTORY "base/" PG_TEMP_FILES_DIR

static const struct
{
	const char *directory;
	const char *path;
} witnesses[] = {
	{"base/0", "base/0/t0_0"},
	{TEMPORARY_DIRECTORY, TEMPORARY_DIRECTORY "/" PG_TEMP_FILE_PREFIX "_fastnotify_loaded"},
};

/* Returns what the file holds.  Without it nothing is known, and a damaged one is a break. */
RunHistory
run_history_read(void)
{
	FILE *file = AllocateFile(HISTORY_FILE, PG_BINARY_R);
	RunHistory history = {.break_xid = BREAK_IS_NOW, .state = RUN_ENDED};
	unsigned long long xid;
	unsigned long long position;
	unsigned long long checkpoint_xid;
	int in_doubt;
	int state;

	if (file == NULL)
		return errno == ENOENT ? (RunHistory){.in_doubt = true, .state = RUN_ENDED} : history;
	if (fscanf(file, FORMAT_1, &xid, &position) == 2)
	{
		history = (RunHistory){xid, position, false, RUN_UNDER_WAY};
		if (fscanf(file, FORMAT_2, &xid, &in_doubt, &state, &position, &checkpoint_xid) == 5)
			history = (RunHistory){xid,		 history.unvouched_from, in_doubt != 0, state,
								   position, checkpoint_xid};
	}
	FreeFile(file);
	return history;
}

/* Replaces the file so that it survives a crash.  Logs a failure, and returns false. */
bool
run_history_write(const RunHistory *history)
{
	FILE *file = AllocateFile(NEW_HISTORY_FILE, PG_BINARY_W);

	if (file != NULL)
	{
		/* Format 1 cannot express doubt, so it gets a break instead. */
		unsigned long long certain = history->in_doubt ? BREAK_IS_NOW : history->break_xid;
		bool written =
			fprintf(file, FORMAT_1 FORMAT_2, certain, (unsigned long long) history->unvouched_from,
					(unsigned long long) history->break_xid, history->in_doubt, history->state,
					(unsigned long long) history->checkpoint,
					(unsigned long long) history->checkpoint_xid) >= 0;

		if (FreeFile(file) == 0 && written)
			return durable_rename(NEW_HISTORY_FILE, HISTORY_FILE, LOG) == 0;
	}
	ereport(LOG, (errcode_for_file_access(),
				  errmsg("could not write file \"%s\": %m", NEW_HISTORY_FILE)));
	return false;
}

bool
witness_exists(void)
{
	for (int i = 0; i < lengthof(witnesses); i++)
		if (access(witnesses[i].path, F_OK) == 0)
			return true;
	return false;
}

/*
 * Makes the witness so that it survives a crash, or logs a failure.  It is made under its own
 * name, since pg_checksums would stop at a leftover with a suffix.
 */
void
witness_place(void)
{
	for (int i = 0; i < lengthof(witnesses); i++)
	{
		const char *path = witnesses[i].path;
		int file;

		if (access(path, F_OK) == 0)
			continue;
		if (MakePGDirectory(witnesses[i].directory) == 0)
			fsync_fname_ext("base", true, false, LOG);
		if ((file = OpenTransientFile(path, O_WRONLY | O_CREAT | PG_BINARY)) < 0)
		{
			ereport(LOG,
					(errcode_for_file_access(), errmsg("could not create file \"%s\": %m", path)));
			continue;
		}
		CloseTransientFile(file);
		fsync_fname_ext(path, false, false, LOG);
		fsync_fname_ext(witnesses[i].directory, true, false, LOG);
	}
}
