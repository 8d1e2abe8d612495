/*
 * lane_count.c
 *	  Counts what the lanes had when a database was loaded.
 *
 * This is the last part of count.c's work.  Lanes are in use meanwhile, and each commit adds its
 * differences to the totals.  So the count leaves out all rows and states that have been written
 * since the load, which it knows by the mark of the current run.
 *
 * A step looks up the lane at which the last one stopped.  From there it reads the states and the rows
 * of all lanes side by side, which is much faster than a look-up for each of a million short lanes.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "durable/lane_count.h"
#include "durable/lanes.h"

/* A lane with more states than this is looked up, lest a step overrun on them. */
#define MAX_STATES_READ 64

typedef struct Counting
{
	Logs logs;
	uint64 run;
	CountCursor *cursor;
	Budget *budget;
	List **tallies;
	LogMerge rows;
	const LogRow *row; /* the next of them, or NULL */
} Counting;

static LaneTotals *
totals_for(List **tallies, uint64 id)
{
	LaneTally *tally;
	ListCell *cell;

	foreach(cell, *tallies)
		if ((tally = lfirst(cell))->id == id)
			return &tally->totals;
	tally = palloc0(sizeof(LaneTally));
	tally->id = id;
	*tallies = lappend(*tallies, tally);
	return &tally->totals;
}

static void
count_row(const Counting *counting, LaneTotals *totals)
{
	const LogRow *row = counting->row;
	MessageReader reader = log_read_messages(row);
	Span channel;
	Span payload;

	log_next_message(&reader, &channel, &payload);
	if (!lane_row_is_from_run(row, counting->run))
		lane_count_row(totals, row->subscription, channel.length + payload.length, 1);
	lane_count_time(totals, row->sent_at);
	if (reader.copy != NULL)
		pfree(reader.copy);
}

/* Counts what follows the cursor in its lane.  Returns false if the budget has run out. */
static bool
count_lane(Counting *counting, const Lane *lane)
{
	LaneTotals *totals = lane->is_empty ? NULL : totals_for(counting->tallies, lane->subscription);

	if (totals != NULL && counting->cursor->position == 0)
		lane_count_state(totals, lane, 1);
	for (; counting->row != NULL && counting->row->subscription <= lane->key;
		 counting->row = log_merge_next(&counting->rows))
	{
		if (counting->row->subscription < lane->key)
			continue;
		if (totals != NULL && counting->row->since >= lane->head)
			count_row(counting, totals);
		counting->cursor->position = counting->row->upto;
		if (!budget_spend(counting->budget, 0))
			return false;
	}
	return true;
}

/* Likewise, after looking the lane up. */
static bool
count_lane_at_cursor(Counting *counting)
{
	const CountCursor *cursor = counting->cursor;
	Lane lane = lane_read_before_run(&counting->logs, cursor->subscription, counting->run);
	bool may_go_on;

	if (lane.is_empty)
		return true;
	log_merge_begin(&counting->rows, &counting->logs, ROW_LANE_MESSAGE, lane.key,
					Max(lane.head, cursor->position));
	counting->row = log_merge_next(&counting->rows);
	may_go_on = count_lane(counting, &lane);
	log_merge_end(&counting->rows);
	return may_go_on;
}

/* Counts lanes that come after the cursor's.  Returns whether it has reached the end. */
static bool
count_later_lanes(Counting *counting)
{
	CountCursor *cursor = counting->cursor;
	bool may_go_on = true;
	const LogRow *state;
	LogMerge states;

	log_merge_begin_above(&states, &counting->logs, ROW_LANE_STATE, cursor->subscription);
	log_merge_begin_above(&counting->rows, &counting->logs, ROW_LANE_MESSAGE, cursor->subscription);
	state = log_merge_next(&states);
	counting->row = log_merge_next(&counting->rows);
	while (may_go_on && state != NULL)
	{
		Lane lane = {state->subscription, .is_empty = true};

		cursor->subscription = lane.key;
		cursor->position = 0;
		may_go_on = budget_spend(counting->budget, 0);
		for (int i = 0; may_go_on && state != NULL && state->subscription == lane.key; i++)
		{
			if (!lane_row_is_from_run(state, counting->run))
				lane = lane_from_row(state);
			state = log_merge_next(&states);
			may_go_on = i < MAX_STATES_READ;
		}
		may_go_on = may_go_on && count_lane(counting, &lane);
	}
	log_merge_end(&counting->rows);
	log_merge_end(&states);
	return may_go_on;
}

/* Goes on counting, by key and position.  Returns whether it has reached the end. */
bool
lanes_count(uint64 run, CountCursor *cursor, Budget *budget, List **tallies)
{
	Counting counting = {.run = run, .cursor = cursor, .budget = budget, .tallies = tallies};
	bool is_last;

	if (!logs_open_with_long_values(&counting.logs))
		return true;
	is_last = count_lane_at_cursor(&counting) && count_later_lanes(&counting);
	logs_close(&counting.logs);
	return is_last;
}
