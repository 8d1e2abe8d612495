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
 */
#include "postgres.h"

#include "base/counters.h"
#include "send/outbox.h"
#include "watch/internal.h"

static void
withhold(const Watch *watch, Span channel, bool leaves_gap, int sqlstate, const char *cause)
{
	static SpanMap warned;
	static LocalTransactionId warned_in;
	uintptr_t key[] = {watch->root, (uintptr_t) cause};

	if (library_is_preloaded())
		counter_add(COUNTER_UNDELIVERABLE, 1);

	/* No subscription relies on a temporary table. */
	if (leaves_gap && !watch->is_temporary)
		outbox_add_event(MESSAGE_GAP, channel, cstring_span(""), watch->audience, 0);

	if (warned_in != proc_local_xid(MyProc))
		span_map_clear(&warned);
	warned_in = proc_local_xid(MyProc);
	if (span_map_add_key(&warned, (Span){(const char *) key, sizeof(key)}))
		ereport(WARNING, (errcode(sqlstate),
						  errmsg("change of watched table %s was not announced", watch->table_name),
						  errdetail_internal("%s", _(cause))));
}

/* Hands an event to the outbox, or withholds it.  Every event passes through here. */
void
event_send(const Watch *watch, Span channel, Span payload, bool is_reset, int flags)
{
	if (!library_is_preloaded())
		withhold(watch, channel, false, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				 "fastnotify is not in \"shared_preload_libraries\".");
	else if (!has_channels(watch))
		withhold(watch, channel, false, ERRCODE_UNDEFINED_COLUMN,
				 "A column of its channel template no longer exists.");
	else if (channel.length == 0)
		withhold(watch, channel, false, ERRCODE_INVALID_PARAMETER_VALUE,
				 "A value in its channel template is null, or makes the channel name empty or too "
				 "long.");
	else if (!privilege_has(watch->owner, channel, PRIVILEGE_NOTIFY))
	{
		/* approval.c says why not every watch may end the channel's subscriptions. */
		bool may_end = !watch->is_unapproved ||
					   (!is_reset && privilege_has(GetUserId(), channel, PRIVILEGE_NOTIFY));

		withhold(watch, channel, may_end, ERRCODE_INSUFFICIENT_PRIVILEGE,
				 "The table's owner may not notify on the channel.");
	}
	else if (watch->has_row_security && !privilege_protects(channel, false))
		withhold(watch, channel, true, ERRCODE_INSUFFICIENT_PRIVILEGE,
				 "The table has row-level security, and the channel is not protected.");
	else
		outbox_add_event(MESSAGE_EVENT, channel, payload, watch->audience, flags);
}

void
event_send_reset(const Watch *watch, Span channel, Reset reset)
{
	char *payload = reset_payload(cstring_span(watch->json_name), reset);

	event_send(watch, channel, cstring_span(payload), true,
			   reset == RESET_RELOAD_ONCE ? 0 : SEND_KEEP_REPEAT);
	pfree(payload);
}
