/*
 * list_hint.c
 *	  A file that tells a starting standby which channels to expect.
 *
 * A primary keeps its list here, for base backups to copy, and a standby keeps
 * the last one that it has read.  Only the WAL is trusted: a file that is stale
 * or missing costs a listen a wait or an error, never a notification.  So it is
 * not synced, and a failure to write it is only logged.
 */
#include "postgres.h"

#include <unistd.h>

#include "storage/fd.h"

#include "standby/list_hint.h"

#define HINT_FILE "fastnotify_channels"
#define NEW_HINT_FILE HINT_FILE ".tmp"

static bool
replace_file(const char *list)
{
	FILE *file = AllocateFile(NEW_HINT_FILE, PG_BINARY_W);
	bool written;

	if (file == NULL)
		return false;
	written = fputs(list, file) >= 0;
	return FreeFile(file) == 0 && written && rename(NEW_HINT_FILE, HINT_FILE) == 0;
}

void
list_hint_write(const char *list)
{
	if (list[0] != '\0' ? !replace_file(list) : unlink(HINT_FILE) != 0 && errno != ENOENT)
		ereport(LOG,
				(errcode_for_file_access(), errmsg("could not update file \"%s\": %m", HINT_FILE)));
}

/* Gives a valid list, which is empty if there is no better one. */
void
list_hint_read(char list[CHANNEL_LIST_SIZE])
{
	FILE *file = AllocateFile(HINT_FILE, PG_BINARY_R);

	list[0] = '\0';
	if (file == NULL)
		return;
	list[fread(list, 1, CHANNEL_LIST_SIZE - 1, file)] = '\0';
	FreeFile(file);
	if (channel_list_parse(list, NULL) != NULL)
		list[0] = '\0';
}
