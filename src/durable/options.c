/*
 * options.c
 *	  What fastnotify_configure() sets for a durable subscription.
 *
 * Each change adds a row to the log, and the one with the highest number counts.  Its values are
 * in an array, so that further options can follow them.  One that an older row lacks has its default.
 */
#include "postgres.h"

#include "durable/options.h"

enum
{
	OPTION_ORDERED,
	OPTION_RETRY_DELAY,
	OPTION_MAX_ATTEMPTS,
	OPTION_RETAIN,
	OPTION_HISTORY_ONLY,
	NUM_OPTIONS
};

static void
to_values(const Options *options, int64 values[NUM_OPTIONS])
{
	values[OPTION_ORDERED] = options->is_ordered;
	values[OPTION_RETRY_DELAY] = options->retries.delay;
	values[OPTION_MAX_ATTEMPTS] = options->retries.max_attempts;
	values[OPTION_RETAIN] = options->retain;
	values[OPTION_HISTORY_ONLY] = options->is_history_only;
}

bool
options_equal(const Options *a, const Options *b)
{
	int64 first[NUM_OPTIONS];
	int64 second[NUM_OPTIONS];

	to_values(a, first);
	to_values(b, second);
	return memcmp(first, second, sizeof(first)) == 0;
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
					 {values[OPTION_RETRY_DELAY], values[OPTION_MAX_ATTEMPTS]},
					 values[OPTION_RETAIN],
					 values[OPTION_HISTORY_ONLY] != 0};
}

/* The caller has the lock on the subscription's name. */
void
options_write(DurableDatabase *database, uint64 id, const Options *options)
{
	LogRow row = {ROW_OPTIONS, id};
	int64 values[NUM_OPTIONS];

	to_values(options, values);
	row.conditions = log_make_values(values, NUM_OPTIONS);
	log_append_version(database, &row);
}
