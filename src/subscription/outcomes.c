/*
 * outcomes.c
 *	  What is to become of the rows that this transaction holds in durable subscriptions.
 *
 * A row in the log that is simply acknowledged needs nothing here: claims.c sees to that.  This
 * file writes what the commit does to lanes.  It moves a head past the rows that are finished, and
 * sets aside a row that has been retried, with the later ones of its channel that were taken too.
 * Nothing is written earlier, so an open transaction holds no lock on the log.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/staged.h"
#include "durable/holds.h"
#include "durable/lane_writes.h"
#include "durable/reading.h"
#include "subscription/outcomes.h"

typedef struct StagedVerdict
{
	SubTransactionId subid;
	int64 row;
	const Verdict *replaced;
	Verdict verdict;
} StagedVerdict;

typedef struct IndexEntry
{
	const Reader *reader;
	uint64 position;
	int64 row; /* it may have been rolled back since */
} IndexEntry;

/* All in TopTransactionContext. */
static HeldRow *rows;
static int64 nrows;
static int64 capacity;
static int64 rows_in_lanes;
static List *verdicts;

/* Finds the first so many rows by position.  Only a transaction that judges rows makes it. */
static HTAB *row_index;
static int64 nindexed;

HeldRow *
outcomes_note_log_row(Reader *reader, uint64 key, uint64 position, int32 failures, bool is_attempt)
{
	if (nrows == capacity)
	{
		Size size = Max(2 * capacity, 128) * sizeof(HeldRow);

		staged_check_open();
		rows = rows == NULL ? MemoryContextAlloc(TopTransactionContext, size)
							: repalloc_huge(rows, size);
		capacity = size / sizeof(HeldRow);
	}
	rows[nrows] = (HeldRow){GetCurrentSubTransactionId(), failures, reader, key, position,
							.is_attempt = is_attempt};
	return &rows[nrows++];
}

/* Notes the next row of a lane, or with NULL that its head is missing. */
HeldRow *
outcomes_note_lane_row(Reader *reader, const Lane *stored, const SourceItem *item, int32 failures,
					   bool is_attempt)
{
	HeldRow *row = outcomes_note_log_row(
		reader, stored->key, item != NULL ? item->position : stored->head, failures, is_attempt);

	row->bytes = item != NULL ? item->channel.length + item->payload.length : 0;
	row->is_in_lane = true;
	row->is_missing = item == NULL;
	row->lane_had_failed = stored->failures > 0;
	rows_in_lanes++;
	reader->from_lanes += is_attempt;
	reader->has_held = true;
	return row;
}

/* Returns a row that has been noted, or NULL. */
HeldRow *
outcomes_find(const Reader *reader, uint64 position)
{
	IndexEntry key = {0};
	const IndexEntry *entry;

	if (nrows == 0)
		return NULL;
	if (row_index == NULL)
		row_index = hash_create("fastnotify held rows", 128,
								&(HASHCTL){.keysize = offsetof(IndexEntry, row),
										   .entrysize = sizeof(IndexEntry),
										   .hcxt = TopTransactionContext},
								HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	for (; nindexed < nrows; nindexed++)
	{
		key.reader = rows[nindexed].reader;
		key.position = rows[nindexed].position;
		((IndexEntry *) hash_search(row_index, &key, HASH_ENTER, NULL))->row = nindexed;
	}
	key.reader = reader;
	key.position = position;
	entry = hash_search(row_index, &key, HASH_FIND, NULL);
	return entry != NULL && entry->row < nrows && rows[entry->row].reader == reader &&
				   rows[entry->row].position == position
			   ? &rows[entry->row]
			   : NULL;
}

/* Gives a row a verdict, in place of any that it has. */
void
outcomes_judge(HeldRow *row, Verdict verdict)
{
	StagedVerdict *staged = staged_add(&verdicts, sizeof(StagedVerdict) + verdict.error.length);

	if (verdict.error.data != NULL)
		verdict.error.data = memcpy(staged + 1, verdict.error.data, verdict.error.length);
	*staged = (StagedVerdict){staged->subid, row - rows, row->verdict, verdict};
	row->verdict = &staged->verdict;
}

/* Lists the HeldRows of a reader that have a verdict. */
List *
outcomes_list_judged(const Reader *reader)
{
	List *judged = NIL;
	ListCell *cell;

	foreach(cell, verdicts)
	{
		const StagedVerdict *staged = lfirst(cell);

		if (staged->replaced == NULL && rows[staged->row].reader == reader)
			judged = lappend(judged, &rows[staged->row]);
	}
	return judged;
}

/* Visits the channels of which this transaction must take no further row. */
void
outcomes_visit_failed_keys(const Reader *reader, void (*visit)(uint64 key, void *arg), void *arg)
{
	ListCell *cell;

	foreach(cell, outcomes_list_judged(reader))
		visit(((const HeldRow *) lfirst(cell))->key, arg);
}

/* Returns about how many rows the commit has to write something for. */
int64
outcomes_to_write(void)
{
	return rows_in_lanes + list_length(verdicts);
}

static bool
are_in_one_group(const HeldRow *a, const HeldRow *b)
{
	return a->key == b->key && a->is_in_lane == b->is_in_lane;
}

static int
compare_rows(const ListCell *first, const ListCell *second)
{
	const HeldRow *a = lfirst(first);
	const HeldRow *b = lfirst(second);

	if (a->key != b->key)
		return a->key < b->key ? -1 : 1;
	if (a->is_in_lane != b->is_in_lane)
		return a->is_in_lane ? -1 : 1;
	return (a->position > b->position) - (a->position < b->position);
}

static void
apply_verdict(Lane *lane, const HeldRow *row)
{
	if (row->verdict == NULL || row->verdict->is_discarded || lane->head != row->position)
		return;
	lane->failures = row->verdict->failures;
	lane->due = row->verdict->due;
	lane->error = row->verdict->error;
}

/* Writes the outcome of the first rows of one lane.  All that follow a verdict stay as they were. */
static void
write_lane_rows(LaneWriter *writer, const ListCell *group, int count)
{
	const HeldRow *row = lfirst(group);
	Lane old = lane_writer_read(writer, row->key);
	uint64 next = row->position;
	Lane lane = lane_with_rollbacks(&old);

	for (int i = 0; i < count; i++)
	{
		row = lfirst(&group[i]);
		if (row->verdict != NULL && !row->verdict->is_discarded)
			break;
		if (!row->is_missing)
			lane_finish_row(writer, row->key, row->bytes);
		next = row->position + 1;
		if (row->verdict != NULL)
			break;
		row->reader->delivered_besides += !row->is_missing;
	}
	lane = lane_from_position(writer, &lane, next);
	apply_verdict(&lane, row);
	lane_replace(writer, &old, lane);
}

/* Writes the outcome of one channel's rows from the log.  From the first retry on, they go aside. */
static void
write_log_rows(LaneWriter *writer, const ListCell *group, int count)
{
	const HeldRow *first = NULL;
	bool goes_aside = false;
	Lane old;

	for (int i = 0; i < count; i++)
	{
		const HeldRow *row = lfirst(&group[i]);
		bool is_dropped = !goes_aside && row->verdict != NULL && row->verdict->is_discarded;
		SourceItem *item;

		goes_aside |= row->verdict != NULL && row->verdict->gives_back;
		if (!goes_aside && !is_dropped)
			continue;
		row->reader->delivered_besides--;
		if (is_dropped)
			continue;
		if ((item = source_row_at(&row->reader->source, row->position)) == NULL)
			row->reader->source.methods->report_closed(&row->reader->source);
		lane_add_row(writer, row->key, item, row->failures, row->position);
		pfree(item);
		first = first != NULL ? first : row;
	}
	if (first != NULL &&
		((old = lane_writer_read(writer, first->key)).is_empty || old.head > first->position))
	{
		Lane lane = {first->key, .head = first->position, .failures = first->failures,
					 .suspect_upto = old.suspect_upto};

		apply_verdict(&lane, first);
		lane_replace(writer, &old, lane);
	}
}

static void
write_groups(LaneWriter *writer, void *arg)
{
	const List *sorted = arg;
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify outcome", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (int start = 0, end = 0; start < list_length(sorted); start = end)
	{
		const HeldRow *first = list_nth(sorted, start);

		CHECK_FOR_INTERRUPTS();
		while (end < list_length(sorted) && are_in_one_group(first, list_nth(sorted, end)))
			end++;
		(first->is_in_lane ? write_lane_rows : write_log_rows)(writer, list_nth_cell(sorted, start),
															   end - start);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Writes what this transaction does to one subscription's lanes.  The caller has their lock. */
void
outcomes_write(Reader *reader)
{
	bool has_work = false;
	List *own = NIL;

	for (HeldRow *row = rows; row < rows + nrows; row++)
		if (row->reader == reader && (row->is_in_lane || verdicts != NIL))
		{
			own = lappend(own, row);
			has_work |= row->is_in_lane || row->verdict != NULL;
		}
	if (!has_work)
		return;
	list_sort(own, compare_rows);
	lanes_write(durable_of(&reader->source), write_groups, own);
}

/* Returns how many rows a subtransaction and its children have taken from lanes. */
uint64
outcomes_count_lane_attempts(SubTransactionId subid)
{
	uint64 count = 0;

	for (int64 i = nrows - 1; rows_in_lanes > 0 && i >= 0 && rows[i].subid >= subid; i--)
		count += rows[i].is_in_lane && rows[i].is_attempt;
	return count;
}

/* Counts a failure for the head of a lane, and has the rest of its batch come alone later. */
static void
note_rollback(const HeldRow *head, uint64 end, Settlement how)
{
	Ledger *ledger = head->reader->source.ledger;
	Rollback rollback = {one_more_failure(head->failures), head->lane_had_failed,
						 .suspect_upto = end};

	LWLockAcquire(ledger->lock, LW_SHARED);
	rollback.due = retry_due(&ledger->retries, rollback.failures, how == SETTLE_FAILED_ALONE);
	LWLockRelease(ledger->lock);
	hold_note_rollback(head->key, &rollback);
}

/*
 * Forgets the rows of a subtransaction and its children, while their keys are still held.  Returns
 * whether any was in a lane.  Cannot fail.
 */
bool
outcomes_settle(SubTransactionId subid, Settlement how)
{
	int64 in_lanes_before = rows_in_lanes;
	StagedVerdict *staged;
	uint64 batch_end = 0;

	while ((staged = staged_pop(&verdicts, subid)) != NULL)
		rows[staged->row].verdict = staged->replaced;
	while (nrows > 0 && rows[nrows - 1].subid >= subid)
	{
		const HeldRow *row = &rows[--nrows];

		if (likely(!row->is_in_lane))
			continue;
		rows_in_lanes--;
		row->reader->from_lanes -= row->is_attempt;
		row->reader->is_settling = true;
		if (how == SETTLE_DONE || !row->is_attempt)
			continue;
		batch_end = Max(batch_end, row->position + 1);
		if (nrows == 0 || row[-1].reader != row->reader || !are_in_one_group(row, row - 1))
		{
			note_rollback(row, batch_end, how);
			batch_end = 0;
		}
	}
	nindexed = Min(nindexed, nrows);
	if (subid == InvalidSubTransactionId)
	{
		rows = NULL;
		row_index = NULL;
		capacity = 0;
	}
	return rows_in_lanes < in_lanes_before;
}
