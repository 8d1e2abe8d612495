/*
 * fetch_aside.c
 *	  Lets a fetch return and acknowledge rows that have been set aside.
 *
 * Takers and fetchers may share a subscription, and a row that a taker has failed is still
 * unacknowledged to a fetcher.  The ledger has its position as acknowledged, though, since it is in
 * a lane.  Only a subscription that is not ordered can be fetched from, so each lane has one row,
 * and the list of heads has them all by position.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "durable/holds.h"
#include "durable/lane_writes.h"
#include "subscription/fetch_aside.h"
#include "subscription/outcomes.h"
#include "subscription/read.h"

/* The search for the first row that is not acknowledged. */
typedef struct Search
{
	const Reader *reader;
	bool with_own;
	uint64 position;
} Search;

typedef struct Gathering
{
	const Source *source;
	uint64 wanted;
	uint64 bytes;
	MemoryContext context;
	AsideRows rows;
} Gathering;

typedef struct Acknowledging
{
	Reader *reader;
	uint64 clock;	  /* of the holds, before the sweep */
	uint64 doubted;	  /* the first position that needs another look, or LAST_POSITION */
	uint64 held_from; /* likewise, the first that somebody else holds */
} Acknowledging;

/* A fetch must neither skip a dead row nor drop it. */
void
refuse_dead_row(const Source *source, TimestampTz due)
{
	if (due == NEVER_DUE)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot fetch past a dead notification of subscription \"%s\"",
							   NameStr(source->name)),
						errhint("Call fastnotify_retry() or fastnotify_discard() for it.")));
}

/* Returns a lane with the rollbacks that its stored state lacks, unless its row is dead. */
static Lane
living_lane(const Source *source, const Lane *stored)
{
	Lane lane = lane_with_rollbacks(stored);

	refuse_dead_row(source, lane.due);
	return lane;
}

/* Visits the rows between two positions. */
static void
visit_rows(const Reader *reader, uint64 from, uint64 to, LaneVisitor visit, void *arg)
{
	if (reader->source.is_durable && from < Min(to, PG_INT64_MAX))
		(void) lanes_sweep_between(durable_of(&reader->source), LIST_HEADS, from + 1,
								   Min(to, PG_INT64_MAX), visit, arg);
}

static Sweep
stop_at_unacknowledged(const Logs *logs, const Lane *lane, void *arg)
{
	Search *search = arg;
	const HeldRow *held = search->with_own ? outcomes_find(search->reader, lane->head) : NULL;

	if (held != NULL && !held->is_attempt && held->verdict == NULL)
		return SWEEP_KEEP;
	search->position = lane_acknowledged_before(logs, lane);
	return SWEEP_STOP;
}

/*
 * Given the last position that the ledger has as acknowledged, returns the last that a reader has.
 * With "with_own", what this transaction's fetches have acknowledged counts too.
 */
uint64
aside_acknowledged(const Reader *reader, uint64 position, bool with_own)
{
	Search search = {reader, with_own, position};

	visit_rows(reader, 0, position, stop_at_unacknowledged, &search);
	return search.position;
}

static Sweep
note_found(const Logs *logs, const Lane *lane, void *found)
{
	*(bool *) found = true;
	return SWEEP_STOP;
}

bool
aside_has_row(const Reader *reader, uint64 from, uint64 to)
{
	bool found = false;

	visit_rows(reader, from, to, note_found, &found);
	return found;
}

static Sweep
gather_row(const Logs *logs, const Lane *lane, void *arg)
{
	Gathering *gathering = arg;
	const SourceItem *item = lane_copy_head(logs, lane);
	AsideRows *rows = &gathering->rows;
	MemoryContext caller;

	if (item == NULL)
		return SWEEP_KEEP;
	rows->is_full =
		list_length(rows->items) == gathering->wanted || gathering->bytes >= MAX_PORTION_BYTES;
	if (rows->is_full ||
		(item->position >= durable_of(gathering->source)->loaded_at &&
		 !snapshot_sees(GetActiveSnapshot(), item->sender_xid, ReadNextFullTransactionId())))
	{
		rows->reached = item->position;
		return SWEEP_STOP;
	}

	(void) living_lane(gathering->source, lane);
	if (!read_may_return(gathering->source, item))
		return SWEEP_KEEP;
	caller = MemoryContextSwitchTo(gathering->context);
	rows->items = lappend(rows->items, source_item_copy(item));
	MemoryContextSwitchTo(caller);
	gathering->bytes += item->channel.length + item->payload.length;
	return SWEEP_KEEP;
}

/* Copies up to so many rows between two positions, as far as the active snapshot sees their senders. */
AsideRows
aside_read(const Reader *reader, uint64 from, uint64 to, uint64 wanted)
{
	Gathering gathering = {&reader->source, Min(wanted, MAX_PORTION_ROWS),
						   .context = CurrentMemoryContext, .rows.reached = to};

	visit_rows(reader, from, to, gather_row, &gathering);
	return gathering.rows;
}

/* Remembers that a fetch has returned such a row. */
void
aside_note_fetched(Reader *reader, uint64 position)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	uint64 *copy = palloc(sizeof(uint64));

	*copy = position;
	reader->fetched_aside = lappend(reader->fetched_aside, copy);
	MemoryContextSwitchTo(caller);
}

static Sweep
hold_row(const Logs *logs, const Lane *stored, void *arg)
{
	Acknowledging *state = arg;
	Reader *reader = state->reader;
	const SourceItem *item;
	HoldResult result;
	Lane lane;

	if (outcomes_find(reader, stored->head) != NULL)
		return SWEEP_KEEP;
	lane = living_lane(&reader->source, stored);
	item = lane_copy_head(logs, stored);
	result = hold_for_lane(durable_of(&reader->source), stored, state->clock);
	if (result == HOLD_TABLE_FULL)
		holds_report_full();
	if (result == HOLD_OK)
		outcomes_note_lane_row(reader, stored, item, lane.failures, false);
	else if (result == HOLD_DOUBTFUL)
		state->doubted = Min(state->doubted, lane.head);
	else
		state->held_from = Min(state->held_from, lane.head);
	return SWEEP_KEEP;
}

/*
 * Holds the rows before a position, except those that others hold, so that the commit finishes them.
 * Returns false if that leaves out one which this transaction has fetched.
 */
bool
aside_acknowledge(Reader *reader, uint64 after)
{
	bool has_waited = false;
	uint64 from = 0;
	ListCell *cell;

	while (aside_has_row(reader, from, after))
	{
		Acknowledging state = {reader, holds_clock(), LAST_POSITION, LAST_POSITION};

		CHECK_FOR_INTERRUPTS();
		visit_rows(reader, from, after, hold_row, &state);
		from = state.doubted;

		/* It may only be that a commit is recording the row's last rollback. */
		if (state.held_from != LAST_POSITION && !has_waited)
		{
			lanes_await_setting_aside();
			has_waited = true;
			from = Min(from, state.held_from);
		}
	}
	foreach(cell, reader->fetched_aside)
	{
		uint64 position = *(const uint64 *) lfirst(cell);

		if (position < after && outcomes_find(reader, position) == NULL)
			return false;
	}
	return true;
}
