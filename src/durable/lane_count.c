/*
 * lane_count.c
 *	  Counts what the lanes had when a database was loaded.
 *
 * This is the last part of count.c's work.  Lanes are in use meanwhile, and each commit adds its
 * differences to the totals.  So the count leaves out all rows and states that have been written
 * since the load, which it knows by the mark of the current run.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "durable/lane_count.h"
#include "durable/lanes.h"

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

/* Counts the rows of the cursor's lane that follow it.  Returns false if the budget has run out. */
static bool
count_lane(const Logs *logs, uint64 run, CountCursor *cursor, Budget *budget, List **tallies)
{
	Lane lane = lane_read_before_run(logs, cursor->subscription, run);
	bool may_go_on = true;
	LaneTotals *totals;
	const LogRow *row;
	LogMerge merge;

	if (lane.is_empty)
		return true;
	totals = totals_for(tallies, lane.subscription);
	if (cursor->position == 0)
		lane_count_state(totals, &lane, 1);
	log_merge_begin(&merge, logs, ROW_LANE_MESSAGE, lane.key, Max(lane.head, cursor->position));
	while (may_go_on && (row = log_merge_next(&merge)) != NULL)
	{
		MessageReader reader = log_read_messages(row);
		Span channel;
		Span payload;

		log_next_message(&reader, &channel, &payload);
		if (!lane_row_is_from_run(row, run))
			lane_count_row(totals, lane.key, channel.length + payload.length, 1);
		lane_count_time(totals, row->sent_at);
		if (reader.copy != NULL)
			pfree(reader.copy);
		cursor->position = row->upto;
		may_go_on = budget_spend(budget, log_row_size(row));
	}
	log_merge_end(&merge);
	return may_go_on;
}

/* Goes on counting, by key and position.  Returns whether it has reached the end. */
bool
lanes_count(uint64 run, CountCursor *cursor, Budget *budget, List **tallies)
{
	bool is_last = false;
	Logs logs;

	if (!logs_open_with_long_values(&logs))
		return true;
	while (count_lane(&logs, run, cursor, budget, tallies))
	{
		if ((is_last = !log_next_key(&logs, ROW_LANE_STATE, &cursor->subscription)))
			break;
		cursor->position = 0;
		if (!budget_spend(budget, 0))
			break;
	}
	logs_close(&logs);
	return is_last;
}
