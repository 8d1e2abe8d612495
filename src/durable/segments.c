/*
 * segments.c
 *	  The parts in which a subscription's history expires.
 *
 * A segment is a row of the log that says when some notifications were acknowledged, and how much they
 * are.  Readers write no such thing, so retention.c files what they have acknowledged from time to time.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/snapmgr.h"

#include "durable/budget.h"
#include "durable/scan.h"
#include "durable/segments.h"

enum
{
	VALUE_COUNT,
	VALUE_BYTES,
	VALUE_NEWEST,
	NUM_VALUES
};

typedef struct Filing
{
	Segment *segment;
	uint64 max_size;
} Filing;

static bool
add_to_segment(const SourceItem *item, void *arg)
{
	const Filing *filing = arg;
	Segment *segment = filing->segment;

	segment->upto = item->position + 1;
	segment->newest = Max(segment->newest, item->commit_time);
	amount_add(&segment->amount, (Amount){1, item->channel.length + item->payload.length});
	return backlog_size(segment->amount) < filing->max_size;
}

/*
 * Writes a segment of the first notifications between two positions, if there are any, and returns
 * how far it has come.  The caller sets "acknowledged_at", and we fill in the rest.
 */
uint64
segment_file(const DurableSubscription *subscription, uint64 from, uint64 to, uint64 max_size,
			 Segment *segment)
{
	SourceScan scan = {from, to, .visit = add_to_segment, .arg = &(Filing){segment, max_size},
					   .rows = &(RowsRead){STEP_ROWS}};
	int64 values[NUM_VALUES];
	uint64 reached;

	/* Long values need a snapshot. */
	PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
	reached = durable_scan(subscription, &scan);
	PopActiveSnapshot();
	if (segment->amount.count == 0)
		return reached;
	values[VALUE_COUNT] = segment->amount.count;
	values[VALUE_BYTES] = segment->amount.bytes;
	values[VALUE_NEWEST] = segment->newest;
	log_append(subscription->database,
			   &(LogRow){ROW_SEGMENT, subscription->id, from, segment->upto,
						 segment->acknowledged_at,
						 .conditions = log_make_values(values, NUM_VALUES)});
	return reached;
}

/* Visits, in order, the segments that end after a position. */
void
segments_visit(const DurableSubscription *subscription, uint64 from, SegmentVisitor visit,
			   void *arg)
{
	bool goes_on = true;
	const LogRow *row;
	LogMerge merge;
	Logs logs;

	if (!logs_open(&logs))
		return;
	log_merge_begin(&merge, &logs, ROW_SEGMENT, subscription->id, from);
	while (goes_on && (row = log_merge_next(&merge)) != NULL)
	{
		int64 values[NUM_VALUES] = {0};

		log_read_values(row, values, NUM_VALUES);
		goes_on = visit(&(Segment){row->upto,
								   row->sent_at,
								   values[VALUE_NEWEST],
								   {values[VALUE_COUNT], values[VALUE_BYTES]}},
						arg);
	}
	log_merge_end(&merge);
	logs_close(&logs);
}

static bool
skip_if_older(const Segment *segment, void *arg)
{
	Segment *wanted = arg;

	if (segment->newest >= wanted->newest)
		return false;
	wanted->upto = segment->upto;
	return true;
}

/* Goes on from a position over the segments that were sent wholly before a time. */
uint64
segments_skip_older(const DurableSubscription *subscription, uint64 from, TimestampTz time)
{
	Segment wanted = {from, .newest = time};

	segments_visit(subscription, from, skip_if_older, &wanted);
	return wanted.upto;
}
