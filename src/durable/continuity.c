/*
 * continuity.c
 *	  Notices that the server has run without the library.
 *
 * A server without the library writes nothing to the log, and says nothing of that.  But each
 * start removes all temporary files, after the libraries have been loaded.  So we keep an
 * empty temporary file, and put it back after each start.  If it is missing when we are
 * loaded, a server has started without us.  Copies of the data directory lack it too, but
 * those start in recovery, where nothing is sent.
 *
 * Such a break is recorded as the first transaction id after it, in a file that lasts and is
 * copied.  It concerns the subscriptions whose rows are older, and not those that have been
 * restored or subscribed again since.
 */
#include "postgres.h"

#include <sys/stat.h>
#include <unistd.h>

#include "access/transam.h"
#include "access/xlog.h"
#include "libpq/auth.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "base/compat.h"
#include "base/shared.h"
#include "durable/continuity.h"

#define WITNESS_DIRECTORY "base/" PG_TEMP_FILES_DIR
#define WITNESS_FILE WITNESS_DIRECTORY "/" PG_TEMP_FILE_PREFIX "_fastnotify_loaded"
#define BREAK_FILE "fastnotify.break"
#define BREAK_FORMAT "1 %llu\n"

/* Stands for a break whose transaction id is not known until recovery has ended. */
#define BREAK_IS_NOW PG_UINT64_MAX

typedef struct Continuity
{
	uint64 break_xid;		   /* zero if there was none; protected by the lock */
	pg_atomic_uint32 is_ready; /* has a process of this run seen to both files? */
} Continuity;

static Continuity *shared;
static LWLock *lock;
static ClientAuthentication_hook_type next_authentication_hook;

static bool
file_exists(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0;
}

/* Writes a file so that it survives a crash.  Logs a failure, and returns false. */
static bool
write_durably(const char *path, const char *contents)
{
	char temporary[MAXPGPATH];
	FILE *file;

	snprintf(temporary, sizeof(temporary), "%s.tmp", path);
	if ((file = AllocateFile(temporary, PG_BINARY_W)) != NULL)
	{
		bool written = fputs(contents, file) >= 0;

		if (FreeFile(file) == 0 && written)
			return durable_rename(temporary, path, LOG) == 0;
	}
	ereport(LOG, (errcode_for_file_access(), errmsg("could not write file \"%s\": %m", temporary)));
	return false;
}

static bool
write_break(uint64 xid)
{
	char line[32];

	snprintf(line, sizeof(line), BREAK_FORMAT, (unsigned long long) xid);
	return write_durably(BREAK_FILE, line);
}

/* Returns the recorded break.  A file that cannot be read counts as a new one. */
static uint64
read_break(void)
{
	FILE *file = AllocateFile(BREAK_FILE, PG_BINARY_R);
	unsigned long long xid = BREAK_IS_NOW;

	if (file == NULL)
		return errno == ENOENT ? 0 : BREAK_IS_NOW;
	if (fscanf(file, BREAK_FORMAT, &xid) != 1)
		xid = BREAK_IS_NOW;
	FreeFile(file);
	return xid;
}

static void
place_witness(void)
{
	if (file_exists(WITNESS_FILE))
		return;
	if (MakePGDirectory(WITNESS_DIRECTORY) == 0)
		fsync_fname_ext("base", true, false, LOG);
	write_durably(WITNESS_FILE, "");
}

/* Covers a run in which no client connected, and a restart after a crash. */
static void
place_witness_at_exit(int code, Datum arg)
{
	place_witness();
}

/* Puts the witness back, and dates a new break.  No subscription is made before this. */
static void
make_ready(void)
{
	if (pg_atomic_read_u32(&shared->is_ready))
		return;
	LWLockAcquire(lock, LW_EXCLUSIVE);
	place_witness();
	if (shared->break_xid == BREAK_IS_NOW && !RecoveryInProgress())
	{
		shared->break_xid = U64FromFullTransactionId(ReadNextFullTransactionId());
		write_break(shared->break_xid);
	}
	pg_atomic_write_u32(&shared->is_ready, shared->break_xid != BREAK_IS_NOW);
	LWLockRelease(lock);
}

static void
on_authentication(Port *port, int status)
{
	if (next_authentication_hook != NULL)
		next_authentication_hook(port, status);
	if (status == STATUS_OK)
		make_ready();
}

/* Tells whether the server has run without the library since a transaction wrote a row. */
bool
continuity_broke_after(TransactionId xid)
{
	uint64 next = U64FromFullTransactionId(ReadNextFullTransactionId());
	uint64 break_xid;

	make_ready();
	LWLockAcquire(lock, LW_SHARED);
	break_xid = shared->break_xid;
	LWLockRelease(lock);

	/* The row is taken to be as young as its 32 bits allow. */
	return break_xid != 0 &&
		   (!TransactionIdIsNormal(xid) || next - (uint32) ((uint32) next - xid) < break_xid);
}

static void
continuity_install(void)
{
	next_authentication_hook = ClientAuthentication_hook;
	ClientAuthentication_hook = on_authentication;
}

static void
continuity_shmem_request(void)
{
	RequestAddinShmemSpace(sizeof(Continuity));
	named_locks_request("FastnotifyContinuity", 1);
}

static bool
starts_as_a_copy(void)
{
	return IsBinaryUpgrade || file_exists(STANDBY_SIGNAL_FILE) ||
		   file_exists(RECOVERY_SIGNAL_FILE) || file_exists(BACKUP_LABEL_FILE);
}

static void
continuity_shmem_init(void)
{
	static bool has_started; /* is this a restart after a crash? */
	bool found;

	lock = &named_locks("FastnotifyContinuity")->lock;
	shared = ShmemInitStruct("fastnotify continuity", sizeof(Continuity), &found);
	if (found)
		return;
	pg_atomic_init_u32(&shared->is_ready, 0);

	if (!has_started && !file_exists(WITNESS_FILE) && !starts_as_a_copy() &&
		!write_break(BREAK_IS_NOW))
		ereport(FATAL, (errcode(ERRCODE_IO_ERROR),
						errmsg("could not record that the server has run without fastnotify")));
	shared->break_xid = read_break();
	if (has_started)
		place_witness();
	else
		on_proc_exit(place_witness_at_exit, 0);
	has_started = true;
}

const Module continuity_module = {.install = continuity_install,
								  .shmem_request = continuity_shmem_request,
								  .shmem_init = continuity_shmem_init};
