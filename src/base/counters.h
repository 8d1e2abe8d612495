/*
 * counters.h
 *	  The server-wide statistics.
 */
#ifndef FASTNOTIFY_COUNTERS_H
#define FASTNOTIFY_COUNTERS_H

#include "datatype/timestamp.h"

#include "base/module.h"

/* Bucket i takes latencies up to 2^i microseconds, and the last one the rest. */
#define LATENCY_BUCKETS 32

/* In the order of pg_stat_fastnotify's columns. */
typedef enum Counter
{
	COUNTER_SENT,
	COUNTER_SENT_THROUGH_CORE,
	COUNTER_DELIVERED,
	COUNTER_UNHEARD,
	COUNTER_WAKEUPS,
	COUNTER_WAKEUPS_SAVED,
	COUNTER_WAKEUPS_BY_SIGNAL,
	COUNTER_REFUSALS,
	COUNTER_DISCONNECTS,
	COUNTER_EXPIRIES,
	COUNTER_LATENCY /* the first bucket */
} Counter;

#define NUM_COUNTERS (COUNTER_LATENCY + LATENCY_BUCKETS)

extern const Module counters_module;
extern void counter_add(Counter counter, uint64 amount);
extern void counters_add_pushed(uint64 count, int64 latency);
extern TimestampTz counters_read(uint64 values[NUM_COUNTERS]);
extern void counters_reset(void);

#endif
