/*
 * log_search.c
 *	  Finds rows of one kind in both logs.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "durable/log.h"

static Datum
copy_value(Datum value)
{
	return value != 0 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(value)) : 0;
}

/*
 * Copies the row whose "upto" is the highest that is not above "last".  It is for the kinds whose
 * rows have no long values.
 */
bool
log_find_last(const Logs *logs, RowKind kind, uint64 subscription, uint64 last, LogRow *row)
{
	*row = (LogRow){0};
	for (int i = 0; i < NUM_LOGS; i++)
	{
		TableScan scan = log_scan_between(logs->tables[i], kind, subscription, row->upto, last);
		HeapTuple tuple = systable_getnext_ordered(scan.scan, BackwardScanDirection);

		if (tuple != NULL)
		{
			log_row_from_tuple(logs->tables[i], tuple, row);
			row->recipients = 0;
			row->conditions = copy_value(row->conditions);
			row->messages = copy_value(row->messages);
		}
		table_scan_end(&scan);
	}
	return row->upto != 0;
}

/* Tells whether a table has a copy of this row. */
bool
log_has_copy(Relation table, const LogRow *row)
{
	TableScan scan =
		log_scan_between(table, row->kind, row->subscription, row->upto - 1, row->upto);
	bool found = false;
	HeapTuple tuple;

	while (!found && (tuple = table_scan_next(&scan)) != NULL)
	{
		LogRow other;

		log_row_from_tuple(table, tuple, &other);
		found = other.since == row->since;
	}
	table_scan_end(&scan);
	return found;
}

bool
log_has_kind(Relation table, RowKind kind, uint64 subscription)
{
	TableScan scan = log_scan_begin(table, kind, &subscription, 0);
	bool found = table_scan_next(&scan) != NULL;

	table_scan_end(&scan);
	return found;
}

static void
start_merge(LogMerge *merge, const Logs *logs)
{
	merge->logs = logs;
	initStringInfo(&merge->returned);
	for (int i = 0; i < NUM_LOGS; i++)
		merge->is_used[i] = true;
}

/* Begins to go through the rows of a kind and a subscription whose "upto" is above "after". */
void
log_merge_begin(LogMerge *merge, const Logs *logs, RowKind kind, uint64 subscription, int64 after)
{
	start_merge(merge, logs);
	for (int i = 0; i < NUM_LOGS; i++)
		merge->scans[i] = log_scan_begin(logs->tables[i], kind, &subscription, after);
}

/* Likewise for all rows of a kind that have a higher value than this in "subscription". */
void
log_merge_begin_above(LogMerge *merge, const Logs *logs, RowKind kind, uint64 subscription)
{
	start_merge(merge, logs);
	for (int i = 0; i < NUM_LOGS; i++)
		merge->scans[i] = log_scan_above(logs->tables[i], kind, subscription);
}

static bool
precedes(const LogRow *a, const LogRow *b)
{
	return a->subscription != b->subscription ? a->subscription < b->subscription
											  : (int64) a->upto < (int64) b->upto;
}

/* Tells whether the other log has had a copy of this row, and otherwise remembers it. */
static bool
is_repeat(LogMerge *merge, const LogRow *row)
{
	StringInfo returned = &merge->returned;

	if (returned->len > 0 && precedes(&merge->last, row))
		resetStringInfo(returned);
	merge->last = *row;
	for (int i = 0; i < returned->len / sizeof(uint64); i++)
		if (((const uint64 *) returned->data)[i] == row->since)
			return true;
	appendBinaryStringInfo(returned, (const char *) &row->since, sizeof(uint64));
	return false;
}

/* Returns the next row in the order of the index, or NULL.  One that is being moved between the logs comes once. */
const LogRow *
log_merge_next(LogMerge *merge)
{
	for (;;)
	{
		int first = -1;

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < NUM_LOGS; i++)
		{
			if (merge->is_used[i])
			{
				HeapTuple tuple = table_scan_next(&merge->scans[i]);

				if ((merge->has_row[i] = tuple != NULL))
					log_row_from_tuple(merge->logs->tables[i], tuple, &merge->rows[i]);
				merge->is_used[i] = false;
			}
			if (merge->has_row[i] && (first < 0 || precedes(&merge->rows[i], &merge->rows[first])))
				first = i;
		}
		if (first < 0)
			return NULL;
		merge->is_used[first] = true;
		if (!is_repeat(merge, &merge->rows[first]))
			return &merge->rows[first];
	}
}

void
log_merge_end(LogMerge *merge)
{
	for (int i = 0; i < NUM_LOGS; i++)
		table_scan_end(&merge->scans[i]);
	pfree(merge->returned.data);
}
