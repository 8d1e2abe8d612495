/*
 * channel_list.c
 *	  Lists in the syntax of fastnotify.replicate_channels.
 *
 * Names are separated by commas, and keep their case.  One in double quotes may
 * contain anything, with "" for a quote.  An asterisk after a name makes it a
 * prefix, and alone it stands for all channels.
 */
#include "postgres.h"

#include "base/channel_list.h"

#define WHITE_SPACE " \t\n\r\f\v"

typedef struct ListEntry
{
	bool is_prefix;
	size_t length;
	char *name; /* has no terminating zero */
} ListEntry;

/*
 * Adds a byte to a name.  It counts on past the end, so that the caller can see that
 * the name is too long.
 */
static void
add_byte(ListEntry *entry, char byte)
{
	if (entry->length < MAX_CHANNEL_LENGTH)
		entry->name[entry->length] = byte;
	entry->length++;
}

/* Returns where the name ends, or NULL if its quote is not closed. */
static const char *
parse_name(const char *next, ListEntry *entry)
{
	if (*next != '"')
	{
		for (size_t rest = strcspn(next, ",\"*" WHITE_SPACE); rest > 0; rest--)
			add_byte(entry, *next++);
		return next;
	}
	for (next++; *next != '\0'; next++)
	{
		if (*next == '"' && *++next != '"')
			return next;
		add_byte(entry, *next);
	}
	return NULL;
}

/* Copies an entry and its name into one allocation. */
static ListEntry *
copy_entry(const ListEntry *entry)
{
	ListEntry *copy = palloc(sizeof(ListEntry) + entry->length);

	*copy = *entry;
	copy->name = memcpy(copy + 1, entry->name, entry->length);
	return copy;
}

static const char *
parse_list(const char *text, size_t max_length, List **entries)
{
	const char *next = text + strspn(text, WHITE_SPACE);

	if (strlen(text) >= CHANNEL_LIST_SIZE)
		return "The list is too long.";
	if (*next == '\0')
		return NULL;

	for (;;)
	{
		char name[MAX_CHANNEL_LENGTH];
		ListEntry entry = {.name = name};

		if ((next = parse_name(next + strspn(next, WHITE_SPACE), &entry)) == NULL)
			return "A double quote is not closed.";
		entry.is_prefix = *next == '*';
		if (entry.is_prefix)
			next++;
		next += strspn(next, WHITE_SPACE);

		if (*next != ',' && *next != '\0')
			return "A name that contains a space, an asterisk or a quote must be in double quotes.";
		if (entry.length == 0 && !entry.is_prefix)
			return "A name is empty.";
		if (entry.length > max_length)
			return "A name is too long.";
		if (entries != NULL)
			*entries = lappend(*entries, copy_entry(&entry));
		if (*next++ == '\0')
			return NULL;
	}
}

/* Returns what is wrong with the text, or NULL.  Adds to "entries" unless that is NULL. */
const char *
channel_list_parse(const char *text, List **entries)
{
	return parse_list(text, MAX_CHANNEL_LENGTH, entries);
}

static bool
check_setting(const char *value, size_t max_length)
{
	const char *problem = parse_list(value, max_length, NULL);

	if (problem != NULL)
		GUC_check_errdetail("%s", problem);
	return problem == NULL;
}

bool
channel_list_check_setting(char **value, void **extra, GucSource source)
{
	return check_setting(*value, MAX_CHANNEL_LENGTH);
}

/* Likewise for a list that concerns only LISTEN, where a long name could never match. */
bool
channel_list_check_short_setting(char **value, void **extra, GucSource source)
{
	return check_setting(*value, MAX_SHORT_NAME);
}

/* Parses a list that is known to be valid. */
List *
channel_list_entries(const char *text)
{
	List *entries = NIL;

	channel_list_parse(text, &entries);
	return entries;
}

/* Does the list have this channel, or all channels with this prefix? */
bool
channel_list_covers(const List *entries, Span name, bool is_prefix)
{
	ListCell *cell;

	foreach(cell, entries)
	{
		const ListEntry *entry = lfirst(cell);

		if ((entry->is_prefix ? entry->length <= name.length
							  : entry->length == name.length && !is_prefix) &&
			memcmp(entry->name, name.data, entry->length) == 0)
			return true;
	}
	return false;
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/* Sorts a list of strings, and returns a new one without the repeats. */
List *
names_sort_unique(List *names)
{
	List *unique = NIL;
	ListCell *cell;

	list_sort(names, compare_names);
	foreach(cell, names)
		if (unique == NIL || strcmp(llast(unique), lfirst(cell)) != 0)
			unique = lappend(unique, lfirst(cell));
	return unique;
}
