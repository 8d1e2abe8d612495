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

#define TABLE_FIELD "\"table\": \""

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

/* Makes the payload of a reload, with the table's name as an event has it. */
static char *
reload_payload(const Message *event)
{
	const char *field = strstr(message_payload(event).data, TABLE_FIELD);
	const char *end;

	if (field == NULL)
		elog(ERROR, "event of a watched table does not name the table");
	for (end = field + strlen(TABLE_FIELD); *end != '"' && *end != '\0'; end++)
		end += end[0] == '\\' && end[1] != '\0';
	return psprintf("{\"op\": \"TRUNCATE\", %.*s\", \"reload\": true}", (int) (end - field), field);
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

	payload = reload_payload(event);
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
