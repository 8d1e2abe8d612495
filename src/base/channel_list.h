/*
 * channel_list.h
 *	  Lists in the syntax of fastnotify.replicate_channels.
 */
#ifndef FASTNOTIFY_CHANNEL_LIST_H
#define FASTNOTIFY_CHANNEL_LIST_H

#include "nodes/pg_list.h"
#include "utils/guc.h"

#include "base/message.h"

/* Of a list's text, with its terminating zero.  Shared memory has room for a few. */
#define CHANNEL_LIST_SIZE 16384

extern const char *channel_list_parse(const char *text, List **entries);
extern bool channel_list_check_setting(char **value, void **extra, GucSource source);
extern bool channel_list_check_short_setting(char **value, void **extra, GucSource source);
extern List *channel_list_entries(const char *text);
extern bool channel_list_covers(const List *entries, Span name, bool is_prefix);
extern List *names_sort_unique(List *names);

static inline bool
channel_list_covers_key(const List *entries, const ChannelKey *key)
{
	return channel_list_covers(entries, channel_key_name(key), key->is_prefix);
}

#endif
