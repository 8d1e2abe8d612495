/*
 * counters.h
 *	  The server-wide statistics.
 */
#ifndef FASTNOTIFY_COUNTERS_H
#define FASTNOTIFY_COUNTERS_H

#include "datatype/timestamp.h"

#include "base/message.h"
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
	COUNTER_DELIVERED_BY_COURIER, /* the first of fastnotify_stat_server_extra() */
	COUNTER_PAUSES,
	COUNTER_UNDELIVERABLE,
	COUNTER_GROUPS_ABANDONED,
	COUNTER_DISCARDED,
	COUNTER_LATENCY /* the first bucket */
} Counter;

#define NUM_COUNTERS (COUNTER_LATENCY + LATENCY_BUCKETS)

/* A channel on which something was sent that nobody heard. */
typedef struct UnheardChannel
{
	TimestampTz time; /* of the commit; zero if there is none */
	Oid dbid;
	char name[MAX_CHANNEL_LENGTH + 1];
} UnheardChannel;

extern const Module counters_module;
extern void counter_add(Counter counter, uint64 amount);
extern void counters_add_pushed(uint64 count, int64 latency);
extern TimestampTz counters_read(uint64 values[NUM_COUNTERS]);
extern void counters_note_unheard(Oid dbid, Span channel);
extern UnheardChannel counters_last_unheard(void);
extern void counters_reset(void);

#endif
