/*
 * post.c
 *	  Hands the events of a watched table to the outbox, or the news that one was withheld.
 *
 * All events of a watch have one audience, made of every column that any of them can carry.  A
 * role thus gets all of them or none, and never a copy with rows missing.
 *
 * A gap stands in for an event that was withheld.  It travels like one, but no client sees it.  It
 * gives a subscription FN001, and a connection a reload ahead of the table's next event.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/span_map.h"
#include "privilege/audience.h"
#include "send/outbox.h"
#include "watch/post.h"

static inline void
add_column(Contents *contents, AttrNumber number)
{
	if (contents->count == lengthof(contents->columns))
		elog(ERROR, "watch of table %u has too many columns", contents->table);
	contents->columns[contents->count++] = number;
}

static void
begin_contents(Contents *contents, const EventSource *source, bool ends_rows)
{
	contents->table = source->definition->root;
	contents->holder = RelationGetRelid(source->table);
	contents->ends_rows = ends_rows;
	contents->count = 0;
	for (int i = 0; source->placeholders != NULL && i < placeholder_count(source->definition); i++)
		add_column(contents, source->placeholders[i].number);
}

static Span
finish_contents(Contents *contents, const EventSource *source)
{
	for (int i = 0; i < source->key_count; i++)
		add_column(contents, source->key[i].number);
	for (int i = 0; i < source->row_count; i++)
		add_column(contents, source->row[i].number);
	return audience_for(contents);
}

static Span
audience_of(const EventSource *source, bool ends_rows)
{
	Contents contents;

	if (source->table == NULL)
		return source->kept_audience;
	begin_contents(&contents, source, ends_rows);
	return finish_contents(&contents, source);
}

/*
 * Returns the audience of a command's reloads.  They also go to the channels that the watch had
 * before, whose names have the values of an earlier template's columns.  So this remembers the
 * template's columns for the rest of the transaction, and includes all that it has had.
 */
static Span
audience_of_reloads(const EventSource *source)
{
	static SpanMap templates;
	static LocalTransactionId seen_in;
	Oid watch[] = {source->definition->origin, RelationGetRelid(source->table)};
	Span key = {(const char *) watch, sizeof(watch)};
	Contents contents;
	Span earlier;

	if (seen_in != proc_local_xid(MyProc))
		span_map_clear(&templates);
	seen_in = proc_local_xid(MyProc);

	begin_contents(&contents, source, true);
	earlier = span_map_find(&templates, key);
	for (size_t i = 0; i < earlier.length / sizeof(AttrNumber); i++)
	{
		AttrNumber number = ((const AttrNumber *) earlier.data)[i];
		int place = 0;

		while (place < contents.count && contents.columns[place] != number)
			place++;
		if (place == contents.count)
			add_column(&contents, number);
	}
	span_map_remove(&templates, key);
	span_map_add(&templates, key,
				 (Span){(const char *) contents.columns, contents.count * sizeof(AttrNumber)});
	return finish_contents(&contents, source);
}

/* Lets a source send reloads after its table is closed, and even after that has been dropped. */
void
post_outlive_table(EventSource *source)
{
	Span audience = library_is_preloaded() ? audience_of_reloads(source) : (Span){"", 0};

	source->kept_audience.data = memcpy(palloc(audience.length), audience.data, audience.length);
	source->kept_audience.length = audience.length;
	source->table = NULL;
}

void
post_event(const EventSource *source, Span channel, Span payload, int flags)
{
	outbox_add_event(MESSAGE_EVENT, channel, payload, audience_of(source, flags & POST_ENDS_ROWS),
					 flags & POST_ONCE ? 0 : SEND_KEEP_REPEAT);
}

/*
 * Tells a channel's consumers that an event was withheld.  The channel is empty if the row gave no
 * valid name.  Then the gap is for subscriptions whose prefix covers all of the template's channels.
 *
 * A gap needs no right to notify, since the lack of that is what it reports.  Any role can make a
 * temporary table, and could end other roles' subscriptions with it, so those send none.
 */
void
post_gap(const EventSource *source, Span channel)
{
	char name[MAX_CHANNEL_LENGTH];
	Span payload = {"", 0};

	if (source->is_temporary)
		return;
	if (channel.length == 0)
	{
		const char *start = linitial(source->definition->literals);
		int length = pg_mbcliplen(start, strlen(start), sizeof(name) - 1);

		/* A control character keeps the name from being empty, or that of a real channel. */
		memcpy(name, start, length);
		name[length] = '\001';
		channel = (Span){name, length + 1};
		payload = cstring_span(GAP_WITHOUT_CHANNEL);
	}
	outbox_add_event(MESSAGE_GAP, channel, payload, audience_of(source, false), 0);
}
