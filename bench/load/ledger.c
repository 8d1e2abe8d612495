/*
 * ledger.c
 *	  Accounts for every notification, from its send to its last arrival.
 *
 * An arrival must carry the number of a notification that is still due, on
 * that notification's channel, at a listener of that channel, with the right
 * length, and later than all that this listener had from the same sender.  A
 * run ends only when nothing is due.  Together that is exactly once.
 *
 * Empty payloads and those that the server makes up carry no number, so they
 * are only counted.
 */
#include "ledger.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The least number of ID_DIGITS digits; a billion more still fit SQL's integer. */
#define FIRST_ID 1000000000LL

/* Bucket i counts latencies of up to 2^i microseconds; the last takes the rest. */
#define LATENCY_BUCKETS 21

typedef struct Entry
{
	int32_t channel;
	int16_t sender;
	int16_t due;
} Entry;

typedef struct Times
{
	int64_t sent;
	int64_t committed;
	int64_t arrived;
} Times;

int64_t ledger_sent;
int64_t ledger_outstanding;

static int64_t base_id = FIRST_ID; /* the number of entries[0] */
static int64_t capacity;
static Entry *entries;
static Times *times;	 /* parallel to entries, with options.latency */
static int32_t *last_id; /* by listener and sender */
static size_t prefix_length;

void
ledger_init(void)
{
	last_id = allocate((size_t) (options.listeners + 1) * options.senders, sizeof(int32_t));
	prefix_length = strlen(options.prefix);
}

void
ledger_reset(void)
{
	if (ledger_outstanding != 0)
		die("arrivals differ from sends by %lld", (long long) -ledger_outstanding);
	base_id += ledger_sent;
	ledger_sent = 0;
}

/* Enters one statement's notifications, and returns the number of the first. */
int64_t
ledger_send(int sender, int channel, int64_t when)
{
	int64_t first = ledger_sent;

	ledger_expect(options.batch);
	if (ledger_sent > capacity)
	{
		capacity = 2 * ledger_sent;
		entries = resize(entries, capacity * sizeof(Entry));
		if (options.latency)
			times = resize(times, capacity * sizeof(Times));
	}
	for (int64_t i = first; i < ledger_sent; i++)
	{
		entries[i] = (Entry){channel, (int16_t) sender, (int16_t) options.audience};
		if (options.latency)
			times[i] = (Times){when, when, when};
	}
	return base_id + first;
}

/* Counts notifications without entering them: enough for empty payloads. */
void
ledger_expect(int64_t count)
{
	ledger_sent += count;
	ledger_outstanding += count * options.audience;
}

void
ledger_committed(int64_t id, int64_t when)
{
	for (int i = 0; options.latency && i < options.batch; i++)
		times[id - base_id + i].committed = when;
}

static int
channel_number(int listener, const char *channel)
{
	int stride = options.listeners < options.channels ? options.listeners : options.channels;
	int number;

	if (listener < 0 || strncmp(channel, options.prefix, prefix_length) != 0)
		die("a notification on \"%.20s\" reached a connection that does not listen to it", channel);
	number = atoi(channel + prefix_length);
	if (stride > 1 && number % stride != listener % stride)
		die("a notification on channel %d reached listener %d", number, listener);
	return number;
}

/* The listener is negative for a connection that should get nothing. */
void
ledger_arrived(int listener, const char *channel, const char *payload, size_t length, int64_t when)
{
	int number = channel_number(listener, channel);
	int64_t id = 0;
	Entry *entry;
	int32_t *last;

	if (options.payload != ANY_PAYLOAD && length != (size_t) options.payload)
		die("a payload has %zu bytes, not %d", length, options.payload);
	ledger_outstanding--;
	if (options.payload < ID_DIGITS)
		return;

	for (int i = 0; i < ID_DIGITS; i++)
		id = id * 10 + (payload[i] - '0');
	if (id < base_id || id >= base_id + ledger_sent)
		die("notification %lld was not sent in this run", (long long) id);
	entry = &entries[id - base_id];
	if (entry->channel != number)
		die("notification %lld arrived on the wrong channel", (long long) id);
	if (entry->due-- == 0)
		die("notification %lld arrived too often", (long long) id);
	last = &last_id[listener * options.senders + entry->sender];
	if (options.ordered && id <= *last)
		die("notification %lld arrived twice or out of order", (long long) id);
	*last = (int32_t) id;
	if (options.latency)
		times[id - base_id].arrived = when;
}

static int
compare_spans(const void *a, const void *b)
{
	int64_t left = *(const int64_t *) a;
	int64_t right = *(const int64_t *) b;

	return (left > right) - (left < right);
}

static void
print_percentiles(const char *name, int64_t *spans)
{
	qsort(spans, ledger_sent, sizeof(int64_t), compare_spans);
	printf(", \"%s_p50_us\": %.1f, \"%s_p99_us\": %.1f, \"%s_max_us\": %.1f", name,
		   spans[ledger_sent / 2] / 1e3, name, spans[ledger_sent * 99 / 100] / 1e3, name,
		   spans[ledger_sent - 1] / 1e3);
}

/*
 * Prints JSON members for the three spans between a notification's send, the
 * reply to its commit, and its last arrival.
 */
void
ledger_print_latency(void)
{
	int64_t buckets[LATENCY_BUCKETS] = {0};
	int64_t *spans;

	if (!options.latency || ledger_sent == 0)
		return;
	spans = allocate(ledger_sent, sizeof(int64_t));

	for (int64_t i = 0; i < ledger_sent; i++)
		spans[i] = times[i].committed - times[i].sent;
	print_percentiles("commit", spans);

	for (int64_t i = 0; i < ledger_sent; i++)
		spans[i] =
			times[i].arrived > times[i].committed ? times[i].arrived - times[i].committed : 0;
	print_percentiles("after_commit", spans);

	for (int64_t i = 0; i < ledger_sent; i++)
	{
		int bucket = 0;

		spans[i] = times[i].arrived - times[i].sent;
		while (bucket < LATENCY_BUCKETS - 1 && spans[i] > (1000LL << bucket))
			bucket++;
		buckets[bucket]++;
	}
	print_percentiles("latency", spans);
	for (int i = 0; i < LATENCY_BUCKETS; i++)
		printf(", \"bucket_%d\": %lld", 1 << i, (long long) buckets[i]);
	free(spans);
}
