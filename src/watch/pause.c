/*
 * pause.c
 *	  Remembers the channels that had rows when a watch stopped, until it resumes.
 *
 * Clients read the table when they hear that a watch stops.  If a channel then loses all its rows,
 * nothing in the table leads to it any more, and yet it needs a reload when events resume.
 *
 * The names are values of the table, which no catalog may show, and a dropped watch has no catalog
 * row anyway.  So they go into a file, which the table's lock guards.  A durable subscription outlasts
 * a restart, so the file is in the database's directory.  The server's tools pass over it by its name.
 * A name too many costs only a reload, so names are appended at once, and the file is removed only
 * when a transaction commits that has ended the pause.
 */
#include "postgres.h"

#include <unistd.h>

#include "common/file_utils.h"

#include "base/staged.h"
#include "watch/internal.h"
#include "watch/watch.h"

/* A file, or a watched table's directory, that the commit removes. */
typedef struct Removal
{
	SubTransactionId subid;
	char path[MAXPGPATH];
} Removal;

static List *removals;

/* The 1 is the version of the files' format. */
static char *
directory_of(Oid root)
{
	return psprintf("%s/" PG_TEMP_FILE_PREFIX "_fastnotify_paused_1_%u", DatabasePath, root);
}

/* A watch of other columns has another audience, which must not learn these names. */
static char *
file_of(const Watch *watch, Oid table)
{
	char *key = psprintf("%u %zu %s%s", table, strlen(watch->name), watch->name,
						 template_text(watch, false));

	for (int i = 0; i < placeholder_count(watch); i++)
		key = psprintf("%s %d", key, get_attnum(watch->root, list_nth(watch->names, i)));
	return psprintf("%s/" UINT64_FORMAT, directory_of(watch->root),
					hash_bytes_extended((unsigned char *) key, strlen(key), 0));
}

static void
remove_at_commit(const char *path)
{
	Removal *removal = staged_add(&removals, sizeof(Removal));

	strlcpy(removal->path, path, sizeof(removal->path));
}

static void
close_file(FILE *file, const char *path)
{
	if (file == NULL || ferror(file) || FreeFile(file) != 0)
		ereport(ERROR,
				(errcode_for_file_access(), errmsg("could not access file \"%s\": %m", path)));
}

/*
 * Writes the channels for a pause of the watched table, or of one partition.  Each is between two
 * zeroes, so that what a failed write has left cannot run into the next.
 */
void
pause_begin(const Watch *watch, Oid table, const OrderedSet *notices)
{
	char *path = file_of(watch, table);
	FILE *file;

	if (notices->entries == NIL || watch->is_temporary)
		return;
	PathNameCreateTemporaryDir(DatabasePath, directory_of(watch->root));
	file = AllocateFile(path, PG_BINARY_A);
	foreach_ptr(Notice, notice, file != NULL ? notices->entries : NIL)
		fprintf(file, "%c%s%c", '\0', notice->channel, '\0');
	close_file(file, path);
	foreach_ptr(char, changed, list_make3(path, directory_of(watch->root), DatabasePath))
		fsync_fname_ext(changed, changed != path, false, ERROR);
	foreach_ptr(Removal, removal, removals)
		if (strcmp(removal->path, path) == 0)
			removal->path[0] = '\0';
}

/* Adds a reload for each channel of a pause in the watch's own table. */
void
pause_end(const Watch *watch, OrderedSet *notices)
{
	char *path = file_of(watch, watch->relid);
	FILE *file = AllocateFile(path, PG_BINARY_R);
	char name[MAX_CHANNEL_LENGTH + 1];
	int next;

	if (file == NULL && errno == ENOENT)
		return;
	for (int i = 0; file != NULL && i < sizeof(name) && (next = fgetc(file)) != EOF;)
		if ((name[i++] = next) == '\0')
		{
			if (i > 1)
				notices_add(notices, watch, name, RESET_RELOAD);
			i = 0;
		}
	close_file(file, path);
	remove_at_commit(path);
}

void
pause_forget_table(Oid root)
{
	if (access(directory_of(root), F_OK) == 0)
		remove_at_commit(directory_of(root));
}

static void
rollback_to(SubTransactionId subid)
{
	staged_discard(&removals, subid);
}

static void
at_end(bool committed)
{
	foreach_ptr(Removal, removal, committed ? removals : NIL)
		if (removal->path[0] != '\0' && unlink(removal->path) != 0)
			PathNameDeleteTemporaryDir(removal->path);
	removals = NIL;
}

const Participant pause_participant = {.rollback_to = rollback_to, .at_end = at_end};
