/*
 * reloads.c
 *	  Tells this backend's client to read a table again, after events of it were withheld.
 *
 * A writer that cannot send an event sends a gap in its place; see watch/event.c.  No client sees
 * that, since the writer may have no right to say anything on the channel.  The listener only
 * remembers it, and puts a reload ahead of the table's next event there.  So writers share no
 * state, and a listener on a standby is told in the same way.
 */
#include "postgres.h"

#include "base/span_map.h"
#include "privilege/audience.h"
#include "session/reloads.h"

#define TABLE_FIELD "\"table\": "

typedef struct Debt
{
	Oid table;
	char channel[MAX_CHANNEL_LENGTH];
} Debt;

static SpanMap debts;

static Span
make_key(Debt *debt, const Message *message)
{
	size_t length = message->channel_length;

	debt->table = audience_table(message);
	memcpy(debt->channel, message_channel(message).data, length);
	return (Span){(const char *) debt, offsetof(Debt, channel) + length};
}

void
reloads_note_gap(const Message *gap)
{
	Debt debt;

	span_map_add_key(&debts, make_key(&debt, gap));
}

/* Writes the payload of a reset, given the table's name as a JSON string. */
char *
reset_payload(Span table, Reset reset)
{
	return psprintf("{\"op\": \"TRUNCATE\", " TABLE_FIELD "%.*s%s%s}", (int) table.length,
					table.data, reset != RESET_EMPTY ? ", \"reload\": true" : "",
					reset == RESET_PAUSED ? ", \"paused\": true" : "");
}

/* Returns the JSON string by which an event names its table.  The catalogs may have another by now. */
static Span
table_of(const Message *event)
{
	const char *name = strstr(message_payload(event).data, TABLE_FIELD "\"");
	const char *end;

	if (name == NULL)
		elog(ERROR, "event of a watched table does not name the table");
	name += strlen(TABLE_FIELD);
	for (end = name + 1; *end != '"' && *end != '\0'; end++)
		end += end[0] == '\\' && end[1] != '\0';
	return (Span){name, end + 1 - name};
}

/* Returns the reload that must precede an event, for the caller to send and free, or NULL. */
Message *
reload_before(const Message *event)
{
	bool is_owed = event->kind == MESSAGE_EVENT_AFTER_GAP;
	Message *reload;
	char *payload;
	Debt debt;

	if (reloads_are_owed())
		is_owed |= span_map_remove(&debts, make_key(&debt, event));
	if (likely(!is_owed))
		return NULL;

	payload = reset_payload(table_of(event), RESET_RELOAD);
	reload = palloc(message_size_for(event->channel_length + strlen(payload)));
	message_init(reload, message_channel(event), cstring_span(payload));
	reload->pid = event->pid;
	pfree(payload);
	return reload;
}

bool
reloads_are_owed(void)
{
	return !span_map_is_empty(&debts);
}

void
reloads_forget(void)
{
	span_map_clear(&debts);
}
