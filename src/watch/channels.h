/*
 * channels.h
 *	  Finds the channels on which a table has rows, and sends one event on each.
 */
#ifndef FASTNOTIFY_CHANNELS_H
#define FASTNOTIFY_CHANNELS_H

#include "utils/hsearch.h"

#include "watch/event.h"

typedef struct Channel
{
	const char *name;
	const EventSource *source; /* that found it, and so knows who may learn its name */
	bool has_rows_now;
} Channel;

/* A set, which starts as zeroes and grows in the current memory context. */
typedef struct Channels
{
	HTAB *by_name;
	List *list; /* the same, in the order in which they were found */
} Channels;

extern void channels_add(Channels *channels, const EventSource *source, const char *name,
						 bool has_rows_now);
extern void channels_read(Channels *channels, const EventSource *sender, Oid relid,
						  bool has_rows_now);
extern void channels_read_leaving(Channels *channels, const EventSource *sender, Oid table);
extern void channels_send(const Channels *channels, Reset reset, Reset if_left);
extern void reset_channels(const Watch *definition, Oid table, Reset reset);

#endif
