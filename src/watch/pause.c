/*
 * pause.c
 *	  Remembers the channels that had rows when a watch stopped, until it resumes.
 *
 * Clients read the table when they hear that a watch stops.  If a channel then loses all its rows,
 * nothing in the table leads to it any more, and yet it needs a reload when events resume.
 *
 * The names are values of the table, which no catalog may show, and a dropped watch has no catalog
 * row anyway.  So they go into a temporary file, which lasts as long as any connection can.  The
 * table's lock guards it.  A name too many costs only a reload, so names are appended at once, and
 * the file is removed only when a transaction commits that has ended the pause.
 */
#include "postgres.h"

#include <unistd.h>

#include "common/file_utils.h"

#include "base/staged.h"
#include "watch/internal.h"
#include "watch/watch.h"

#define TEMPORARY_DIRECTORY "base/" PG_TEMP_FILES_DIR

/* A file, or a watched table's directory, that the commit removes. */
typedef struct Removal
{
	SubTransactionId subid;
	char path[128];
} Removal;

static List *removals;

static char *
directory_of(Oid root)
{
	return psprintf(TEMPORARY_DIRECTORY "/" PG_TEMP_FILE_PREFIX "_fastnotify_paused_%u_%u",
					MyDatabaseId, root);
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

/* Writes the channels, each with a zero, for a pause of the watched table or of one partition. */
void
pause_begin(const Watch *watch, Oid table, const OrderedSet *notices)
{
	char *path = file_of(watch, table);
	FILE *file;

	if (notices->entries == NIL || watch->is_temporary)
		return;
	PathNameCreateTemporaryDir(TEMPORARY_DIRECTORY, directory_of(watch->root));
	file = AllocateFile(path, PG_BINARY_A);
	foreach_ptr(Notice, notice, file != NULL ? notices->entries : NIL)
		fwrite(notice->channel, strlen(notice->channel) + 1, 1, file);
	close_file(file, path);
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
