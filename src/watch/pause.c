/*
 * pause.c
 *	  Remembers the channels that had rows when a watch stopped, until it resumes.
 *
 * Clients read the table when they hear that a watch stops.  If a channel then loses all its rows,
 * nothing in the table leads to it any more, and yet it needs a reload when events resume.
 *
 * The names are values of the table, which no catalog may show, and a dropped watch has no catalog
 * row anyway.  So they go into a temporary file, which lasts as long as any connection can.  The
 * table's lock guards it.  A name too many costs only a reload, so the file is written at once, and
 * removed only when a transaction commits that has ended the pause.
 */
#include "postgres.h"

#include <unistd.h>

#include "common/file_utils.h"
#include "common/hashfn.h"
#include "storage/fd.h"

#include "base/compat.h"
#include "base/staged.h"
#include "watch/pause.h"

#define TEMPORARY_DIRECTORY "base/" PG_TEMP_FILES_DIR

/* What the commit does to a file, or to a table's directory.  The last item for a path counts. */
typedef struct StagedPath
{
	SubTransactionId subid;
	bool is_removed;
	char path[128];
} StagedPath;

static List *staged;

static char *
directory_of(Oid table)
{
	return psprintf(TEMPORARY_DIRECTORY "/" PG_TEMP_FILE_PREFIX "_fastnotify_paused_%u_%u",
					MyDatabaseId, table);
}

/* A watch of other columns has another audience, which must not learn these names. */
static char *
file_of(Oid table, const EventSource *source)
{
	const Watch *watch = source->definition;
	char *key =
		psprintf("%zu %s%s", strlen(watch->name), watch->name, definition_template(watch, false));

	for (int i = 0; i < placeholder_count(watch); i++)
		key = psprintf("%s %d", key, source->placeholders[i].number);
	return psprintf("%s/" UINT64_FORMAT, directory_of(table),
					hash_bytes_extended((unsigned char *) key, strlen(key), 0));
}

static void
stage(const char *path, bool is_removed)
{
	StagedPath *item = staged_add(&staged, sizeof(StagedPath));

	item->is_removed = is_removed;
	strlcpy(item->path, path, sizeof(item->path));
}

static const StagedPath *
last_staged(const char *path)
{
	for (int i = list_length(staged) - 1; i >= 0; i--)
		if (strcmp(((StagedPath *) list_nth(staged, i))->path, path) == 0)
			return list_nth(staged, i);
	return NULL;
}

/*
 * Writes the names, each after a byte with its length.  An earlier pause that this transaction has
 * ended keeps its own, for a rollback.
 */
void
pause_begin(Oid table, const EventSource *source, const Channels *channels)
{
	char *path = file_of(table, source);
	FILE *file;
	ListCell *cell;

	if (channels->list == NIL || source->is_temporary)
		return;
	PathNameCreateTemporaryDir(TEMPORARY_DIRECTORY, directory_of(table));
	file = AllocateFile(path, last_staged(path) != NULL ? PG_BINARY_A : PG_BINARY_W);
	foreach(cell, file != NULL ? channels->list : NIL)
	{
		Span name = cstring_span(((Channel *) lfirst(cell))->name);

		fputc(name.length, file);
		fwrite(name.data, name.length, 1, file);
	}
	if (file == NULL || ferror(file) || FreeFile(file) != 0)
		ereport(ERROR,
				(errcode_for_file_access(), errmsg("could not write file \"%s\": %m", path)));
	stage(path, false);
}

/* Adds the channels of a table's pause, and returns whether it has one. */
bool
pause_end(Oid table, const EventSource *source, Channels *channels)
{
	char *path = file_of(table, source);
	FILE *file = AllocateFile(path, PG_BINARY_R);
	char name[PG_UINT8_MAX + 1];
	int length;

	if (file == NULL && errno == ENOENT)
		return false;
	while (file != NULL && (length = fgetc(file)) != EOF && fread(name, length, 1, file) == 1)
	{
		name[length] = '\0';
		channels_add(channels, source, name, false);
	}
	if (file == NULL || ferror(file) || FreeFile(file) != 0)
		ereport(ERROR, (errcode_for_file_access(), errmsg("could not read file \"%s\": %m", path)));
	stage(path, true);
	return true;
}

void
pause_forget_table(Oid table)
{
	if (access(directory_of(table), F_OK) == 0)
		stage(directory_of(table), true);
}

static void
rollback_to(SubTransactionId subid)
{
	staged_discard(&staged, subid);
}

static void
at_end(bool committed)
{
	ListCell *cell;

	foreach(cell, committed ? staged : NIL)
	{
		const StagedPath *item = lfirst(cell);

		if (item->is_removed && last_staged(item->path) == item && unlink(item->path) != 0)
			PathNameDeleteTemporaryDir(item->path);
	}
	staged = NIL;
}

const Participant pause_participant = {.rollback_to = rollback_to, .at_end = at_end};
