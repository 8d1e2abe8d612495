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

#include "catalog/pg_am.h"
#include "utils/datum.h"
#include "utils/inval.h"
#include "utils/typcache.h"

#include "privilege/changes.h"
#include "send/outbox.h"
#include "watch/internal.h"

/* Where clients keep a row.  A channel or key that a row does not have is empty. */
typedef struct Place
{
	Span channel;
	Span key; /* a JSON object */
} Place;

static uint64 invalidations; /* of any relation */

SQL_FUNCTION(fastnotify_watch_trigger);

static Place
place_of(const Watch *watch, HeapTuple row)
{
	StringInfoData key;

	initStringInfo(&key);
	if (watch->key == NIL || !append_columns(watch, watch->key, row, &key))
		resetStringInfo(&key);
	return (Place){channel_of(watch, row), {key.data, key.len}};
}

static bool
places_equal(Place a, Place b)
{
	return spans_equal(a.channel, b.channel) && spans_equal(a.key, b.key);
}

/* Tells whether an update has left the bytes of these columns.  Equal values can differ in those. */
static bool
are_unchanged(const List *columns, const TriggerData *data)
{
	TupleDesc descriptor = RelationGetDescr(data->tg_relation);

	foreach_ptr(Column, column, columns)
	{
		Form_pg_attribute type = TupleDescAttr(descriptor, column->number - 1);
		bool was_null;
		bool is_null;
		Datum old = heap_getattr(data->tg_trigtuple, column->number, descriptor, &was_null);
		Datum new = heap_getattr(data->tg_newtuple, column->number, descriptor, &is_null);

		/* The first comparison saves fetching a long value that the update has left alone. */
		if (was_null != is_null ||
			(!is_null && !datumIsEqual(old, new, type->attbyval, type->attlen) &&
			 !datum_image_eq(old, new, type->attbyval, type->attlen)))
			return false;
	}
	return true;
}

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

/* Tells whether the current transaction has written this version of a row. */
static bool
row_is_own(HeapTuple row)
{
	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetRawXmin(row->t_data));
}

/*
 * Returns a copy of the row that this transaction now has in the place where the given one is
 * or was, or NULL.  Then "is_shared" tells whether anybody else has a row with that key,
 * committed or not.  A key includes the partition key, so no other partition has it.
 */
static HeapTuple
current_row(const Watch *watch, HeapTuple row, Place place, bool *is_shared)
{
	Relation index = index_open(watch->key_index, AccessShareLock);
	bool is_btree = index->rd_rel->relam == BTREE_AM_OID;
	ScanKeyData keys[INDEX_MAX_KEYS];
	SnapshotData snapshot;
	SysScanDesc scan;

	foreach_ptr(Column, column, watch->key)
	{
		int i = foreach_current_index(column);
		Oid type = index->rd_opcintype[i];
		Oid equality =
			is_btree ? get_opfamily_member(index->rd_opfamily[i], type, type, BTEqualStrategyNumber)
					 : lookup_type_cache(column->type, TYPECACHE_EQ_OPR)->eq_opr;
		bool is_null;

		ScanKeyEntryInitialize(
			&keys[i], 0, column->number, BTEqualStrategyNumber, InvalidOid,
			index->rd_indcollation[i], get_opcode(equality),
			heap_getattr(row, column->number, RelationGetDescr(watch->table), &is_null));
	}
	index_close(index, NoLock);

	InitDirtySnapshot(snapshot);
	scan = systable_beginscan(watch->table, watch->key_index, is_btree, &snapshot,
							  list_length(watch->key), keys);
	while ((row = systable_getnext(scan)) != NULL &&
		   !(row_is_own(row) && places_equal(place_of(watch, row), place)))
		*is_shared |= !row_is_own(row);
	row = heap_copytuple(row);
	systable_endscan(scan);
	return row;
}

/* Appends the named columns as a field or, if they leave no room for the closing brace, a mark. */
static void
append_row(const Watch *watch, HeapTuple row, const char *field, const char *mark, StringInfo json)
{
	int length = json->len;

	if (row == NULL || list_length(watch->names) == placeholder_count(watch))
		return;
	appendStringInfoString(json, field);
	if (append_columns(watch, watch->row, row, json) && json->len < MAX_PAYLOAD_LENGTH)
		return;
	json->len = length;
	appendStringInfoString(json, mark);
}

/* Announces a change in a place.  An INSERT has no old row, and a DELETE no new one. */
static void
announce(const Watch *watch, Place place, HeapTuple old_row, HeapTuple new_row, bool may_be_stale)
{
	StringInfoData json;

	/* If the row has no key that could be sent, all that clients can do is to read the table. */
	if (place.key.length == 0 || place.channel.length == 0)
	{
		event_send_reset(watch, place.channel,
						 watch->key == NIL ? RESET_RELOAD_ONCE : RESET_RELOAD);
		return;
	}
	if (may_be_stale)
	{
		bool is_shared = false;
		HeapTuple row = current_row(watch, new_row != NULL ? new_row : old_row, place, &is_shared);

		/* Whatever has taken the row away announces that itself. */
		if (row == NULL && new_row != NULL)
			return;
		if (row == NULL && is_shared && watch->key_is_deferrable && row_is_own(old_row))
		{
			event_send_reset(watch, place.channel, RESET_RELOAD);
			return;
		}
		new_row = row;
	}

	initStringInfo(&json);
	appendStringInfoString(&json, old_row == NULL	? "{\"op\": \"INSERT\", \"table\": "
								  : new_row != NULL ? "{\"op\": \"UPDATE\", \"table\": "
													: "{\"op\": \"DELETE\", \"table\": ");
	appendStringInfoString(&json, watch->json_name);
	appendStringInfoString(&json, ", \"key\": ");
	appendBinaryStringInfo(&json, place.key.data, place.key.length);
	append_row(watch, new_row, ", \"row\": ", ", \"oversized\": true", &json);
	if (watch->old_values)
		append_row(watch, old_row, ", \"old\": ", ", \"old\": null", &json);
	appendStringInfoCharMacro(&json, '}');

	if (json.len <= MAX_PAYLOAD_LENGTH)
		event_send(watch, place.channel, (Span){json.data, json.len}, false, SEND_KEEP_REPEAT);
	else
		event_send_reset(watch, place.channel, RESET_RELOAD);
}

static void
on_update(const Watch *watch, const TriggerData *data, bool may_be_stale)
{
	bool surely_stays = are_unchanged(watch->key, data) && are_unchanged(watch->placeholders, data);
	HeapTuple old_row = data->tg_trigtuple;
	Place to;
	Place from;

	if (surely_stays && watch->changes_only && are_unchanged(watch->row, data))
		return;
	to = place_of(watch, data->tg_newtuple);
	if (!surely_stays && !places_equal(from = place_of(watch, old_row), to))
	{
		if (from.channel.length > 0)
			announce(watch, from, old_row, NULL, may_be_stale);
		old_row = NULL;
	}
	announce(watch, to, old_row, data->tg_newtuple, may_be_stale);
}

static void
count_invalidation(Datum arg, Oid relation)
{
	invalidations++;
}

/*
 * Returns a row trigger's watch, or NULL if the statement has dropped that meanwhile.  Opening one
 * costs more than many events do, so they are all kept until any table or role changes.
 */
static Watch *
watch_for(Oid table, Oid trigger)
{
	static MemoryContext memory;
	static OrderedSet opened;
	static uint64 known_version;
	uint64 version = invalidations + tables_version() + roles_version();
	MemoryContext caller;
	Watch **entry;
	Watch *stored;

	if (memory == NULL)
	{
		memory =
			AllocSetContextCreate(TopMemoryContext, "fastnotify watches", ALLOCSET_SMALL_SIZES);
		CacheRegisterRelcacheCallback(count_invalidation, (Datum) 0);
	}
	if (version != known_version)
	{
		MemoryContextReset(memory);
		opened = (OrderedSet){0};
		known_version = version;
	}
	caller = MemoryContextSwitchTo(memory);
	entry = set_enter(&opened, (Span){(char *) &trigger, sizeof(Oid)}, sizeof(Watch *));
	if (*entry == NULL && (stored = watch_with_trigger(table, trigger)) != NULL)
		*entry = watch_open(stored, table, false);
	MemoryContextSwitchTo(caller);
	return *entry;
}

static void
on_row(const TriggerData *data)
{
	HeapTuple row = data->tg_trigtuple;
	bool may_be_stale;
	Watch *watch;

	/* A cast to json is writing to a temporary table.  That is undone, and a watch is in use. */
	if (XactReadOnly && InSecurityRestrictedOperation())
		return;

	/* The rows of a partition that is being detached have left the watched table. */
	watch = watch_for(RelationGetRelid(data->tg_relation), data->tg_trigger->tgoid);
	if (watch == NULL || watch->firing == TRIGGER_DISABLED)
		return;
	if (watch->literals == NIL)
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("trigger \"%s\" has arguments that this version of fastnotify does "
							   "not understand",
							   data->tg_trigger->tgname),
						errhint("Drop the trigger, and watch the table again.")));
	watch->table = data->tg_relation;
	may_be_stale = is_overtaken() || watch->key_is_deferrable;
	if (TRIGGER_FIRED_BY_UPDATE(data->tg_event))
		on_update(watch, data, may_be_stale);
	else if (TRIGGER_FIRED_BY_INSERT(data->tg_event))
		announce(watch, place_of(watch, row), NULL, row, may_be_stale);
	else
		announce(watch, place_of(watch, row), row, NULL, may_be_stale);
}

/*
 * Announces a TRUNCATE.  That of a partitioned table fires its own trigger and then those of its
 * partitions, which have nothing to add.
 */
static void
on_truncate(Oid table)
{
	static uint32 announced[4]; /* the command that last emptied a partitioned table, and that */

	foreach_ptr(Watch, watch, watches_of(table))
	{
		uint32 this[] = {proc_local_xid(MyProc), GetCurrentSubTransactionId(),
						 GetCurrentCommandId(false), watch->root};

		if (watch->literals == NIL || watch->firing == TRIGGER_DISABLED)
			continue;
		if (table == watch->root || memcmp(announced, this, sizeof(announced)) != 0)
			reset_channels(watch, table == watch->root ? RESET_EMPTY : RESET_RELOAD);
		if (table == watch->root && get_rel_relkind(table) == RELKIND_PARTITIONED_TABLE)
			memcpy(announced, this, sizeof(announced));
	}
}

Datum
fastnotify_watch_trigger(PG_FUNCTION_ARGS)
{
	const TriggerData *data = CALLED_AS_TRIGGER(fcinfo) ? (TriggerData *) fcinfo->context : NULL;

	if (data != NULL && TRIGGER_FIRED_FOR_ROW(data->tg_event) &&
		TRIGGER_FIRED_AFTER(data->tg_event))
		on_row(data);
	else if (data != NULL && TRIGGER_FIRED_BY_TRUNCATE(data->tg_event) &&
			 TRIGGER_FIRED_BEFORE(data->tg_event))
		on_truncate(RelationGetRelid(data->tg_relation));
	else
		ereport(ERROR, (errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
						errmsg("function %s is only for the triggers that %s makes",
							   "fastnotify_watch_trigger()", "fastnotify_watch()")));
	return PointerGetDatum(NULL);
}
