/*
 * source.h
 *	  A table that holds watched rows, and the channel and key that each of its rows has.
 */
#ifndef FASTNOTIFY_WATCH_SOURCE_H
#define FASTNOTIFY_WATCH_SOURCE_H

#include "base/message.h"
#include "watch/column.h"
#include "watch/definition.h"

/*
 * A definition, applied to the watched table or to one of its partitions.  It is valid while
 * that is open and unaltered, so for one statement.
 */
typedef struct EventSource
{
	const Watch *definition;
	Relation table;
	Span kept_audience; /* stands in once "table" is NULL; see event_outlive_table() */

	/* Of the watched table: */
	char *name;		 /* with its schema, and quoted as in SQL */
	char *json_name; /* the same, as a JSON string */
	Oid owner;
	bool is_temporary;
	bool has_row_security; /* also if only this partition has, or an ancestor */

	Column *placeholders; /* NULL if one of them has been dropped */
	Column *key;
	int key_count; /* zero if there is no key */
	Oid key_index;
	bool key_is_deferrable;
	bool has_row; /* are columns named?  They may all have been dropped. */
	Column *row;
	int row_count;
} EventSource;

/* Where clients keep a row.  A channel or key that a row does not have is empty. */
typedef struct Place
{
	StringInfoData channel;
	StringInfoData key; /* a JSON object */
} Place;

extern EventSource *source_open(const Watch *definition, Relation table);
extern bool sources_share_content(const EventSource *a, const EventSource *b);
extern bool sources_share_channels(const EventSource *a, const EventSource *b);
extern bool source_append_object(Column *columns, int count, HeapTuple row, StringInfo json);
extern void source_find_channel(const EventSource *source, HeapTuple row, StringInfo channel);
extern void source_locate(const EventSource *source, HeapTuple row, Place *place);
extern bool source_surely_stays(const EventSource *source, HeapTuple old_row, HeapTuple new_row);
extern HeapTuple source_current_row(const EventSource *source, HeapTuple row, const Place *place,
									bool *is_shared);
extern bool row_is_own(HeapTuple row);
extern bool column_is_virtual(Relation table, AttrNumber number);

extern void place_init(Place *place);
extern bool places_equal(const Place *a, const Place *b);

#endif
