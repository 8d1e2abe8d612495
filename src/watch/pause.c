/*
 * pause.c
 *	  Remembers the channels that had rows when a watch stopped, until it resumes.
 *
 * Clients read the table when they hear that a watch stops.  If a channel then loses all its rows,
 * nothing in the table leads to it any more, and yet it needs a reload when events resume.
 *
 * The names are values of the table, which no catalog may show, and a dropped watch has no catalog
 * row anyway.  So they go into a file, which the table's lock guards.  A durable subscription outlasts
 * a restart, so the file is below the database's directory.  The server's tools pass over it by its
 * name.  A name too many costs only a reload, so names are appended at once.  The file is removed by
 * the commit that ends the pause, or by the rollback of what has made it.
 */
#include "postgres.h"

#include <unistd.h>

#include "common/file_utils.h"

#include "base/staged.h"
#include "watch/internal.h"
#include "watch/watch.h"

/* The 1 is the version of the files' format. */
#define DIRECTORY psprintf("%s/" PG_TEMP_FILE_PREFIX "_fastnotify_paused_1", DatabasePath)

/* A file that the commit removes, or else the rollback. */
typedef struct Removal
{
	SubTransactionId subid;
	bool at_commit;
	char path[FLEXIBLE_ARRAY_MEMBER];
} Removal;

static List *removals;

/* A watch of other columns has another audience, which must not learn these names. */
static char *
file_of(const Watch *watch, Oid table)
{
	char *key = psprintf("%u %zu %s%s", table, strlen(watch->name), watch->name,
						 template_text(watch, false));

	for (int i = 0; i < placeholder_count(watch); i++)
		key = psprintf("%s %d", key, get_attnum(watch->root, list_nth(watch->names, i)));
	return psprintf("%s/%u_" UINT64_FORMAT, DIRECTORY, watch->root,
					hash_bytes_extended((unsigned char *) key, strlen(key), 0));
}

static void
remove_later(const char *path, bool at_commit)
{
	Removal *removal = staged_add(&removals, sizeof(Removal) + strlen(path) + 1);

	removal->at_commit = at_commit;
	strcpy(removal->path, path);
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
	bool is_new = access(path, F_OK) != 0 && errno == ENOENT;
	FILE *file;

	if (notices->entries == NIL || watch->is_temporary || !OidIsValid(watch_trigger_function()))
		return;
	if (is_new)
		remove_later(path, false);
	PathNameCreateTemporaryDir(DatabasePath, DIRECTORY);
	file = AllocateFile(path, PG_BINARY_A);
	foreach_ptr(Notice, notice, file != NULL ? notices->entries : NIL)
		fprintf(file, "%c%s%c", '\0', notice->channel, '\0');
	close_file(file, path);
	foreach_ptr(char, one, list_truncate(list_make3(path, DIRECTORY, DatabasePath), is_new ? 3 : 1))
		fsync_fname_ext(one, one != path, false, ERROR);
	foreach_ptr(Removal, removal, removals)
		if (removal->at_commit && strcmp(removal->path, path) == 0)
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
	remove_later(path, true);
}

/* Has the commit remove a table's files or, if that is invalid, all. */
void
pause_forget(Oid root)
{
	char *path = DIRECTORY;
	DIR *directory = AllocateDir(path);
	struct dirent *entry;

	while (directory != NULL && (entry = ReadDirExtended(directory, path, LOG)) != NULL)
		if (entry->d_name[0] != '.' && (!OidIsValid(root) || atooid(entry->d_name) == root))
			remove_later(psprintf("%s/%s", path, entry->d_name), true);
	FreeDir(directory);
}

static void
rollback_to(SubTransactionId subid)
{
	for (Removal *removal; (removal = staged_pop(&removals, subid)) != NULL;)
		if (!removal->at_commit)
			unlink(removal->path);
}

static void
at_end(bool committed)
{
	foreach_ptr(Removal, removal, removals)
		if (removal->at_commit == committed)
			unlink(removal->path);
	removals = NIL;
}

const Participant pause_participant = {.rollback_to = rollback_to, .at_end = at_end};
