/*
 * trigger.c
 *	  The function of a watched table's triggers.
 *
 * Clients must end with the table's contents if they apply the events in order.  Row triggers
 * mostly fire in the order of the changes, and then each change is simply passed on.  There
 * are two exceptions:
 *
 * - A trigger or function runs a statement inside another.  The inner one's triggers fire
 *	 first, even if it changed a row after the outer one did.
 * - Under a deferrable key two rows can have one key for a while, so the DELETE of one would
 *	 take the other from the clients.
 *
 * In both cases an event does not report the change, but the row that the transaction has in
 * the changed place now.  Whichever event comes last for a place is then right.
 *
 * A transaction can also put a row on a deferrable key that somebody else's row has, and take it
 * away again.  Nothing keeps that other row from changing before we commit, so clients are told
 * to reload.  In all other cases, the check of the key puts the two commits in order.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "watch/bulk.h"
#include "watch/notes.h"

/* What a row trigger keeps for one statement. */
typedef struct RowTrigger
{
	EventSource *source;
	Place old_place;
	Place new_place;
	bool may_be_stale; /* is this one of the exceptions above? */
} RowTrigger;

SQL_FUNCTION(fastnotify_watch_trigger);

static void
announce(const RowTrigger *trigger, RowEvent event, const Place *place, HeapTuple row)
{
	if (trigger->may_be_stale && place->channel.len > 0 && place->key.len > 0)
	{
		bool was_own = row_is_own(row);
		bool is_shared;

		row = source_current_row(trigger->source, row, place, &is_shared);

		/* Whatever has taken the row away announces that itself. */
		if (row == NULL && event != EVENT_DELETE)
			return;
		if (row == NULL && was_own && is_shared && trigger->source->key_is_deferrable)
		{
			event_send_reset(trigger->source, &place->channel, RESET_RELOAD);
			return;
		}
		if (row != NULL && event == EVENT_DELETE)
			event = EVENT_UPDATE;
	}
	event_send_row(trigger->source, event, place, row);
}

static void
announce_update(RowTrigger *trigger, HeapTuple old_row, HeapTuple new_row)
{
	RowEvent event = EVENT_UPDATE;

	source_locate(trigger->source, new_row, &trigger->new_place);
	if (!source_surely_stays(trigger->source, old_row, new_row))
	{
		source_locate(trigger->source, old_row, &trigger->old_place);
		if (!places_equal(&trigger->old_place, &trigger->new_place))
			event = EVENT_INSERT;
	}
	if (event == EVENT_INSERT && trigger->old_place.channel.len > 0)
		announce(trigger, EVENT_DELETE, &trigger->old_place, old_row);
	announce(trigger, event, &trigger->new_place, new_row);
}

static RowTrigger *
make_row_trigger(const TriggerData *data, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	RowTrigger *trigger = palloc(sizeof(RowTrigger));

	trigger->source =
		source_open(definition_of_trigger(RelationGetRelid(data->tg_relation), data->tg_trigger),
					data->tg_relation);
	place_init(&trigger->old_place);
	place_init(&trigger->new_place);
	MemoryContextSwitchTo(caller);
	return trigger;
}

static void
on_row(const TriggerData *data, FmgrInfo *function)
{
	RowTrigger *trigger = function->fn_extra;

	if (trigger == NULL)
		function->fn_extra = trigger = make_row_trigger(data, function->fn_mcxt);
	Assert(trigger->source->table == data->tg_relation);
	trigger->may_be_stale = note_row_trigger() || trigger->source->key_is_deferrable;

	if (TRIGGER_FIRED_BY_UPDATE(data->tg_event))
		announce_update(trigger, data->tg_trigtuple, data->tg_newtuple);
	else
	{
		source_locate(trigger->source, data->tg_trigtuple, &trigger->new_place);
		announce(trigger, TRIGGER_FIRED_BY_INSERT(data->tg_event) ? EVENT_INSERT : EVENT_DELETE,
				 &trigger->new_place, data->tg_trigtuple);
	}
}

/* Announces a TRUNCATE.  That of a partitioned table fires its partitions' triggers after its own. */
static void
on_truncate(Oid table)
{
	Watch *definition = definition_of_table(table);

	if (definition == NULL || (table != definition->root && truncation_is_noted(definition->root)))
		return;
	bulk_departure(definition, table);
	if (table == definition->root)
		note_truncation(table);
}

Datum
fastnotify_watch_trigger(PG_FUNCTION_ARGS)
{
	const TriggerData *data = CALLED_AS_TRIGGER(fcinfo) ? (TriggerData *) fcinfo->context : NULL;

	if (data != NULL && TRIGGER_FIRED_FOR_ROW(data->tg_event) &&
		TRIGGER_FIRED_AFTER(data->tg_event))
		on_row(data, fcinfo->flinfo);
	else if (data != NULL && TRIGGER_FIRED_BY_TRUNCATE(data->tg_event) &&
			 TRIGGER_FIRED_BEFORE(data->tg_event))
		on_truncate(RelationGetRelid(data->tg_relation));
	else
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("function %s is only for the triggers that %s makes",
							   "fastnotify_watch_trigger()", "fastnotify_watch()")));
	return PointerGetDatum(NULL);
}
