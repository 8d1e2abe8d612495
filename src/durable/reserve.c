/*
 * reserve.c
 *	  Keeps some disk space back, so that a full disk can be emptied.
 *
 * Acknowledging takes a little space, and so does a truncation, before either gives any back.  So a
 * database whose logs have grown large has a file that only takes up space.  It is removed when one
 * of the two finds the disk full.  Senders are then refused until the file can be made again, or
 * they would use that space up at once.
 *
 * The file is in the database's directory, to be on the same disk as the logs and to go with the
 * database.  Its name is that of a temporary file, so that backups leave it out.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/compat.h"
#include "durable/reserve.h"

/* Has this process given up the reserve without saying so in the database's state? */
static bool is_spent_unsaid;

static void
reserve_path(char path[MAXPGPATH])
{
	snprintf(path, MAXPGPATH, "%s/" PG_TEMP_FILE_PREFIX "_fastnotify_reserve", DatabasePath);
}

/* Removes this database's reserve, if it has one.  Cannot fail. */
void
reserve_remove(void)
{
	char path[MAXPGPATH];

	reserve_path(path);
	(void) unlink(path);
}

static bool
disk_has_less_than(uint64 bytes)
{
	struct statvfs disk;

	return statvfs(DatabasePath, &disk) == 0 && (uint64) disk.f_bavail * disk.f_frsize < bytes;
}

/* Makes the file, unless that would leave less than as much again. */
static bool
make_file(const char *path)
{
	static const PGAlignedBlock zeros;
	bool is_written = true;
	int file;

	if (disk_has_less_than(2 * RESERVE_SIZE))
		return false;
	if ((file = OpenTransientFile(path, O_WRONLY | O_CREAT | PG_BINARY)) < 0)
		return false;
	for (int size = 0; size < RESERVE_SIZE && is_written; size += BLCKSZ)
		is_written = write(file, zeros.data, BLCKSZ) == BLCKSZ;
	if (CloseTransientFile(file) == 0 && is_written)
		return true;
	reserve_remove();
	return false;
}

/* Makes the reserve if it is missing, and returns whether it is there. */
bool
reserve_keep(DurableDatabase *database)
{
	char path[MAXPGPATH];
	struct stat status;
	bool is_there;

	reserve_path(path);
	is_there = (stat(path, &status) == 0 && status.st_size >= RESERVE_SIZE) || make_file(path);
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	database->lacks_reserve = !is_there;
	if (is_there)
	{
		database->lacks_space = false;
		database->acknowledgements = 0;
	}
	LWLockRelease(durable_lock(MyDatabaseId));
	return is_there;
}

/* Raises an error for a sender, unless there is room for the reserve again. */
void
reserve_require(DurableDatabase *database)
{
	if (!reserve_keep(database))
		ereport(ERROR,
				(errcode(ERRCODE_DISK_FULL),
				 errmsg("not enough disk space to store notifications for durable subscriptions"),
				 errdetail("What is left is kept for their readers."),
				 errhint("Read the subscriptions that have a backlog, drop them with "
						 "fastnotify_unsubscribe(), or free some space.")));
}

/* An error may have left buffers locked, so we take no lock.  The flags are only hints. */
static void
spend(DurableDatabase *database)
{
	if (database != NULL)
		database->lacks_space = database->lacks_reserve = true;
	else
		is_spent_unsaid = true;
	reserve_remove();
}

/* Gives up the reserve if the disk is nearly full, for a caller that must not find out by failing. */
void
reserve_spend_if_disk_is_short(DurableDatabase *database)
{
	if (disk_has_less_than(RESERVE_SIZE))
		spend(database);
}

/*
 * If the error that has been caught is that of a full disk, gives up the reserve and returns true.
 * A caller that has no lock on the database's state passes NULL.  Cannot fail.
 */
bool
reserve_spend_if_disk_is_full(DurableDatabase *database)
{
	if (geterrcode() != ERRCODE_DISK_FULL)
		return false;
	spend(database);
	return true;
}

/* Tells the database's state what such a caller has found.  Cannot fail. */
void
reserve_after_transaction(void)
{
	DurableDatabase *database;

	if (likely(!is_spent_unsaid))
		return;
	is_spent_unsaid = false;
	LWLockAcquire(durable_lock(MyDatabaseId), LW_EXCLUSIVE);
	if ((database = durable_database_find(MyDatabaseId)) != NULL)
		database->lacks_space = database->lacks_reserve = true;
	LWLockRelease(durable_lock(MyDatabaseId));
}
