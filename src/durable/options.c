/*
 * options.c
 *	  What fastnotify_configure() sets for a durable subscription.
 *
 * Each change adds a row to the log, and the one with the highest number counts.  Its values are
 * in an array, so that further options can follow them.  One that an older row lacks has its default.
 */
#include "postgres.h"

#include "access/table.h"

#include "durable/options.h"

enum
{
	OPTION_ORDERED,
	OPTION_RETRY_DELAY,
	OPTION_MAX_ATTEMPTS,
	NUM_OPTIONS
};

static void
to_values(const Options *options, int64 values[NUM_OPTIONS])
{
	values[OPTION_ORDERED] = options->is_ordered;
	values[OPTION_RETRY_DELAY] = options->retries.delay;
	values[OPTION_MAX_ATTEMPTS] = options->retries.max_attempts;
}

Options
options_read(const Logs *logs, uint64 id)
{
	int64 values[NUM_OPTIONS];
	LogRow row;

	to_values(&DEFAULT_OPTIONS, values);
	if (log_find_last(logs, ROW_OPTIONS, id, PG_INT64_MAX, &row))
		log_read_values(&row, values, NUM_OPTIONS);
	return (Options){values[OPTION_ORDERED] != 0,
					 {values[OPTION_RETRY_DELAY], values[OPTION_MAX_ATTEMPTS]}};
}

/* The caller has the lock on the subscription's name. */
void
options_write(const DurableDatabase *database, uint64 id, const Options *options)
{
	LogRow row = {ROW_OPTIONS, id};
	int64 values[NUM_OPTIONS];
	Relation table;
	Logs logs;

	(void) logs_open(&logs);
	row.upto = log_end(&logs, ROW_OPTIONS, id) + 1;
	logs_close(&logs);
	to_values(options, values);
	row.conditions = log_make_values(values, NUM_OPTIONS);
	table = log_open_for_writing(database);
	log_insert(table, &row);
	table_close(table, NoLock);
}
