/*
 * event.c
 *	  Sends the events of a watched table, or says why it cannot.
 *
 * An event that has no channel, or that must not be sent on its channel, is withheld and the
 * write goes through.  Each is counted, and a transaction is warned once for each table and
 * cause.  The warning shows no value, since the writer may have no right to read any.
 *
 * A gap stands in for an event that was withheld.  It travels like one, but no client sees it.  It
 * gives a subscription FN001, and a connection a reload ahead of the table's next event.  A row
 * that has no channel is in no client's copy, and so leaves no gap.
 *
 * All events of a watch have one audience, made of every column that any of them can carry.  A
 * role thus gets all of them or none, and never a copy with rows missing.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/settings.h"
#include "privilege/audience.h"
#include "privilege/privilege.h"
#include "send/outbox.h"
#include "watch/event.h"

typedef enum Obstacle
{
	OBSTACLE_NONE,
	OBSTACLE_NO_LIBRARY,
	OBSTACLE_DROPPED_COLUMN,
	OBSTACLE_NO_CHANNEL,
	OBSTACLE_NO_GRANT, /* from here on, the event has a channel */
	OBSTACLE_OPEN_CHANNEL
} Obstacle;

static const struct
{
	int sqlstate;
	const char *detail;
} obstacles[] = {
	[OBSTACLE_NO_LIBRARY] = {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
							 "fastnotify is not in \"shared_preload_libraries\"."},
	[OBSTACLE_DROPPED_COLUMN] = {ERRCODE_UNDEFINED_COLUMN,
								 "A column of its channel template no longer exists."},
	[OBSTACLE_NO_CHANNEL] = {ERRCODE_INVALID_PARAMETER_VALUE,
							 "A value in its channel template is null, or makes the channel name "
							 "empty or too long."},
	[OBSTACLE_NO_GRANT] = {ERRCODE_INSUFFICIENT_PRIVILEGE,
						   "The table's owner may not notify on the channel."},
	[OBSTACLE_OPEN_CHANNEL] =
		{ERRCODE_INSUFFICIENT_PRIVILEGE,
		 "The table has row-level security, and the channel is not protected."},
};

static const char *const event_heads[] = {
	[EVENT_INSERT] = "{\"op\": \"INSERT\", \"table\": ",
	[EVENT_UPDATE] = "{\"op\": \"UPDATE\", \"table\": ",
	[EVENT_DELETE] = "{\"op\": \"DELETE\", \"table\": ",
};

static inline Span
span_of(const StringInfoData *string)
{
	return (Span){string->data, string->len};
}

static inline void
add_columns(Contents *contents, const Column *columns, int count)
{
	if (contents->count + count > lengthof(contents->columns))
		elog(ERROR, "watch of table %u has too many columns", contents->table);
	for (int i = 0; i < count; i++)
		contents->columns[contents->count++] = columns[i].number;
}

static Span
audience_of(const EventSource *source, bool ends_rows)
{
	Contents contents;

	if (source->table == NULL)
		return source->kept_audience;
	contents.table = source->definition->root;
	contents.holder = RelationGetRelid(source->table);
	contents.ends_rows = ends_rows;
	contents.count = 0;
	if (source->placeholders != NULL)
		add_columns(&contents, source->placeholders, placeholder_count(source->definition));
	add_columns(&contents, source->key, source->key_count);
	add_columns(&contents, source->row, source->row_count);
	return audience_for(&contents);
}

/* Lets a source send reloads after its table is closed, and even after that has been dropped. */
void
event_outlive_table(EventSource *source)
{
	Span audience = library_is_preloaded() ? audience_of(source, true) : (Span){"", 0};

	source->kept_audience.data = memcpy(palloc(audience.length), audience.data, audience.length);
	source->kept_audience.length = audience.length;
	source->table = NULL;
}

/* Tells whether a warning about a table is this transaction's first for that cause. */
static bool
is_first_warning(Oid table, Obstacle cause)
{
	static List *warned[lengthof(obstacles)];
	static LocalTransactionId warned_in[lengthof(obstacles)];
	MemoryContext caller;

	if (warned_in[cause] != proc_local_xid(MyProc))
		warned[cause] = NIL;
	warned_in[cause] = proc_local_xid(MyProc);
	if (list_member_oid(warned[cause], table))
		return false;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	warned[cause] = lappend_oid(warned[cause], table);
	MemoryContextSwitchTo(caller);
	return true;
}

static Obstacle
find_obstacle(const EventSource *source, Span channel)
{
	if (!library_is_preloaded())
		return OBSTACLE_NO_LIBRARY;
	if (channel.length == 0)
		return source->placeholders == NULL ? OBSTACLE_DROPPED_COLUMN : OBSTACLE_NO_CHANNEL;
	if (!privilege_has(source->owner, channel, PRIVILEGE_NOTIFY))
		return OBSTACLE_NO_GRANT;
	if (source->has_row_security && !privilege_protects(channel, false))
		return OBSTACLE_OPEN_CHANNEL;
	return OBSTACLE_NONE;
}

/* Tells whether a gap may be sent; see approval.c.  No subscription relies on a temporary table. */
static bool
may_report_gap(const EventSource *source, Span channel, Obstacle obstacle, bool is_reset)
{
	return obstacle >= OBSTACLE_NO_GRANT && !source->is_temporary &&
		   (obstacle != OBSTACLE_NO_GRANT || !source->definition->is_unapproved ||
			(!is_reset && privilege_has(GetUserId(), channel, PRIVILEGE_NOTIFY)));
}

/* Hands an event to the outbox, or reports that it is withheld.  Every event passes through here. */
static void
send_event(const EventSource *source, Span channel, Span payload, bool is_reset, int flags)
{
	Obstacle obstacle = find_obstacle(source, channel);

	if (likely(obstacle == OBSTACLE_NONE))
	{
		outbox_add_event(MESSAGE_EVENT, channel, payload, audience_of(source, is_reset), flags);
		return;
	}
	if (obstacle != OBSTACLE_NO_LIBRARY)
		counter_add(COUNTER_UNDELIVERABLE, 1);
	if (may_report_gap(source, channel, obstacle, is_reset))
		outbox_add_event(MESSAGE_GAP, channel, cstring_span(""), audience_of(source, false), 0);
	if (is_first_warning(source->definition->root, obstacle))
		ereport(WARNING, (errcode(obstacles[obstacle].sqlstate),
						  errmsg("change of watched table %s was not announced", source->name),
						  errdetail_internal("%s", _(obstacles[obstacle].detail))));
}

void
event_send_reset(const EventSource *source, Span channel, Reset reset)
{
	char *payload = psprintf("{\"op\": \"TRUNCATE\", \"table\": %s%s%s}", source->json_name,
							 reset != RESET_EMPTY ? ", \"reload\": true" : "",
							 reset == RESET_PAUSED ? ", \"paused\": true" : "");

	send_event(source, channel, cstring_span(payload), true,
			   reset == RESET_RELOAD_ONCE ? 0 : SEND_KEEP_REPEAT);
	pfree(payload);
}

/* Appends the named columns as a field or, if they leave no room for the closing brace, a mark. */
static void
append_row(const EventSource *source, HeapTuple row, const char *field, const char *mark,
		   StringInfo payload)
{
	int length = payload->len;

	appendStringInfoString(payload, field);
	if (source_append_object(source->row, source->row_count, row, payload) &&
		payload->len < MAX_PAYLOAD_LENGTH)
		return;
	payload->len = length;
	appendStringInfoString(payload, mark);
}

/*
 * Sends an event about the row in a place, allocating in the current memory context.  "old_row" is
 * what was in that same place, or NULL.  If the row has no key that could be sent, all that clients
 * can do is to read the table again.
 */
void
event_send_row(const EventSource *source, RowEvent event, const Place *place, HeapTuple row,
			   HeapTuple old_row)
{
	Span channel = span_of(&place->channel);
	StringInfoData payload;

	if (place->key.len == 0 || channel.length == 0)
	{
		event_send_reset(source, channel,
						 source->key_count == 0 ? RESET_RELOAD_ONCE : RESET_RELOAD);
		return;
	}

	initStringInfo(&payload);
	appendStringInfoString(&payload, event_heads[event]);
	appendStringInfoString(&payload, source->json_name);
	appendStringInfoString(&payload, ", \"key\": ");
	appendBinaryStringInfo(&payload, place->key.data, place->key.len);
	if (source->has_row && event != EVENT_DELETE)
		append_row(source, row, ", \"row\": ", ", \"oversized\": true", &payload);
	if (source->has_row && source->definition->old_values && old_row != NULL)
		append_row(source, old_row, ", \"old\": ", ", \"old\": null", &payload);
	appendStringInfoCharMacro(&payload, '}');

	if (payload.len <= MAX_PAYLOAD_LENGTH)
		send_event(source, channel, span_of(&payload), false, SEND_KEEP_REPEAT);
	else
		event_send_reset(source, channel, RESET_RELOAD);
}
