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
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "watch/channels.h"

/* What a row trigger keeps for one statement. */
typedef struct RowTrigger
{
	EventSource *source;
	Place old_place;
	Place new_place;
	bool may_be_stale; /* is this one of the exceptions above? */
} RowTrigger;

SQL_FUNCTION(fastnotify_watch_trigger);

/*
 * Notes that a row trigger fires, and tells whether one of a later command has overtaken it.
 * AFTER triggers fire under the snapshot of the statement that has queued them.
 */
static bool
is_overtaken(void)
{
	static LocalTransactionId transaction;
	static CommandId latest;
	CommandId command;

	if (!ActiveSnapshotSet())
		return true;
	command = GetActiveSnapshot()->curcid;
	latest = transaction == proc_local_xid(MyProc) ? Max(latest, command) : command;
	transaction = proc_local_xid(MyProc);
	return command < latest;
}

static void
announce(const RowTrigger *trigger, RowEvent event, const Place *place, HeapTuple row,
		 HeapTuple old_row)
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
			event_send_reset(trigger->source, cstring_span(place->channel.data), RESET_RELOAD);
			return;
		}
		if (row != NULL && event == EVENT_DELETE)
			event = EVENT_UPDATE;
	}
	event_send_row(trigger->source, event, place, row, old_row);
}

static void
announce_update(RowTrigger *trigger, HeapTuple old_row, HeapTuple new_row)
{
	const EventSource *source = trigger->source;
	bool stays = source_surely_stays(source, old_row, new_row);

	if (stays && source->definition->changes_only &&
		columns_are_unchanged(source->row, source->row_count, old_row, new_row))
		return;
	source_locate(source, new_row, &trigger->new_place);
	if (!stays)
	{
		source_locate(source, old_row, &trigger->old_place);
		stays = places_equal(&trigger->old_place, &trigger->new_place);
	}
	if (stays)
		announce(trigger, EVENT_UPDATE, &trigger->new_place, new_row, old_row);
	else
	{
		if (trigger->old_place.channel.len > 0)
			announce(trigger, EVENT_DELETE, &trigger->old_place, old_row, old_row);
		announce(trigger, EVENT_INSERT, &trigger->new_place, new_row, NULL);
	}
}

static RowTrigger *
make_row_trigger(const TriggerData *data, MemoryContext context)
{
	MemoryContext caller = MemoryContextSwitchTo(context);
	RowTrigger *trigger = palloc(sizeof(RowTrigger));
	Watch *definition =
		definition_of_trigger(RelationGetRelid(data->tg_relation), data->tg_trigger);

	if (definition->literals == NIL)
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("trigger \"%s\" has arguments that this version of fastnotify does "
							   "not understand",
							   data->tg_trigger->tgname),
						errhint("Drop the trigger, and watch the table again.")));
	trigger->source = source_open(definition, data->tg_relation);
	place_init(&trigger->old_place);
	place_init(&trigger->new_place);
	MemoryContextSwitchTo(caller);
	return trigger;
}

static void
on_row(const TriggerData *data, FmgrInfo *function)
{
	RowTrigger *trigger = function->fn_extra;
	HeapTuple row = data->tg_trigtuple;

	if (trigger == NULL)
		function->fn_extra = trigger = make_row_trigger(data, function->fn_mcxt);
	Assert(trigger->source->table == data->tg_relation);
	trigger->may_be_stale = is_overtaken() || trigger->source->key_is_deferrable;

	/* The rows of a partition that is being detached have left the watched table. */
	if (trigger->source->definition->firing == TRIGGER_DISABLED)
		return;
	if (TRIGGER_FIRED_BY_UPDATE(data->tg_event))
	{
		announce_update(trigger, row, data->tg_newtuple);
		return;
	}
	source_locate(trigger->source, row, &trigger->new_place);
	if (TRIGGER_FIRED_BY_INSERT(data->tg_event))
		announce(trigger, EVENT_INSERT, &trigger->new_place, row, NULL);
	else
		announce(trigger, EVENT_DELETE, &trigger->new_place, row, row);
}

/*
 * Announces a TRUNCATE.  That of a partitioned table fires its own trigger and then those of its
 * partitions, which have nothing to add.
 */
static void
on_truncate(Oid table)
{
	static uint32 announced[4]; /* the command that last emptied a partitioned table, and that */
	ListCell *cell;

	foreach(cell, definitions_of(table, NULL))
	{
		const Watch *definition = lfirst(cell);
		uint32 this[] = {proc_local_xid(MyProc), GetCurrentSubTransactionId(),
						 GetCurrentCommandId(false), definition->root};

		if (definition->literals == NIL || definition->firing == TRIGGER_DISABLED)
			continue;
		if (table == definition->root)
		{
			reset_channels(definition, table, RESET_EMPTY);
			if (get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE)
				memcpy(announced, this, sizeof(announced));
		}
		else if (memcmp(announced, this, sizeof(announced)) != 0)
			reset_channels(definition, table, RESET_RELOAD);
	}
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
