/*
 * subscriber.c
 *	  An actor that reads a subscription, over connections that come and go.
 */
#include "stress.h"

#include <stdlib.h>
#include <string.h>

#define MAX_FETCH 5000

typedef struct Subscriber
{
	Actor *actor;
	Connection *connection;
	Stream *stream;
	char *channels; /* as an array literal */
	char after[128];
} Subscriber;

static void
subscribe(Subscriber *subscriber)
{
	Actor *actor = subscriber->actor;
	Phase phase = {.channels = 1 + random_below(actor, ALL_CHANNELS), .begin = tick()};
	size_t size = CHANNELS * (strlen(channel_names[0]) + 1) + 1;
	size_t length = 0;

	subscriber->channels = allocate(size, 1);
	for (int channel = 0; channel < CHANNELS; channel++)
	{
		if (phase.channels & ONLY(channel))
			length += (size_t) snprintf(subscriber->channels + length, size - length, "%s%s",
										length > 0 ? "," : "", channel_names[channel]);
	}
	insist(subscriber->connection, "SELECT fastnotify_subscribe('stress_%d', '{%s}') AS answer",
		   actor->id, subscriber->channels);
	phase.end = tick();
	snprintf(subscriber->after, sizeof(subscriber->after), "%s",
			 PQgetvalue(subscriber->connection->answer, 0, 0));

	subscriber->stream = new_stream("subscriber", actor);
	phase.has_snapshot =
		probe_visibility(subscriber->connection, subscriber->stream, &phase.snapshot) == DONE;
	APPEND(subscriber->stream->phases, subscriber->stream->phase_count, phase);
}

static void
unsubscribe(Subscriber *subscriber)
{
	insist(subscriber->connection, "SELECT fastnotify_unsubscribe('stress_%d')",
		   subscriber->actor->id);
	free(subscriber->channels);
}

static void
resume_elsewhere(const Subscriber *subscriber)
{
	disconnect(subscriber->connection);
	insist(subscriber->connection,
		   "SELECT fastnotify_subscribe('stress_%d', '{%s}', resume => true)",
		   subscriber->actor->id, subscriber->channels);
}

/* Returns the number of rows, which are the connection's answer. */
static int
fetch(const Subscriber *subscriber, uint32_t max_count, const char *ending)
{
	insist(subscriber->connection,
		   "BEGIN; SELECT id AS answer, channel, payload, sender_pid "
		   "FROM fastnotify_fetch('stress_%d', '%s', %u); %s",
		   subscriber->actor->id, subscriber->after, max_count, ending);
	return PQntuples(subscriber->connection->answer);
}

static int
consume(Subscriber *subscriber, uint32_t max_count)
{
	int count = fetch(subscriber, max_count, "COMMIT");
	const PGresult *rows = subscriber->connection->answer;

	for (int row = 0; row < count; row++)
		record_delivery(subscriber->stream, PQgetvalue(rows, row, 1), PQgetvalue(rows, row, 2),
						(int) answer(subscriber->connection, row, 3));
	if (count > 0)
		snprintf(subscriber->after, sizeof(subscriber->after), "%s",
				 PQgetvalue(rows, count - 1, 0));
	counters[COUNT_FETCHED] += (uint64_t) count;
	return count;
}

/* Returns whether there is something to fetch. */
static bool
wait_for_more(const Subscriber *subscriber, int milliseconds)
{
	insist(subscriber->connection,
		   "SELECT fastnotify_wait('stress_%d', '%s', '%d ms')::int AS answer",
		   subscriber->actor->id, subscriber->after, milliseconds);
	return answer(subscriber->connection, 0, 0) != 0;
}

typedef struct Nudge
{
	Actor sender;
	Transaction *transaction;
	Script script;
} Nudge;

static void *
send_nudge(void *arg)
{
	Nudge *nudge = arg;

	nap(&nudge->sender, 20000);
	commit(&nudge->sender, nudge->transaction, &nudge->script);
	return NULL;
}

/*
 * Short waits would hide a lost wakeup.  This one is long, and is sure to be
 * ended by a notification that another thread sends meanwhile.
 */
static void
wait_for_nudge(Subscriber *subscriber)
{
	Nudge nudge = {.sender = {.id = subscriber->actor->id,
							  .random = subscriber->actor->random,
							  .main.conninfo = options.conninfo}};
	double since;

	if ((nudge.transaction = new_transaction(&nudge.sender)) == NULL)
		return;
	compose_single(nudge.transaction, __builtin_ctz(subscriber->stream->phases[1].channels),
				   &nudge.script);
	while (consume(subscriber, MAX_FETCH) == MAX_FETCH)
		continue;

	since = seconds();
	start_thread(&nudge.sender, send_nudge, &nudge);
	wait_for_more(subscriber, options.timeout * 1000);
	expect_in_time(subscriber->stream, nudge.transaction, since);
	pthread_join(nudge.sender.thread, NULL);
	disconnect(&nudge.sender.main);
}

static void
act(Subscriber *subscriber)
{
	Actor *actor = subscriber->actor;
	uint32_t choice = random_below(actor, 100);
	uint32_t max_count = random_size(actor, MAX_FETCH);

	if (choice < 2)
	{
		unsubscribe(subscriber);
		subscribe(subscriber);
	}
	else if (choice < 4)
		resume_elsewhere(subscriber);
	else if (choice < 7)
		dawdle(actor);
	else if (choice < 12)
		wait_for_nudge(subscriber);
	else if (choice < 22)
	{
		/* The rows are dropped, so they must come again. */
		fetch(subscriber, max_count, one_in(actor, 2) ? "COMMIT" : "ROLLBACK");
	}
	else if (wait_for_more(subscriber, 10))
	{
		if (consume(subscriber, max_count) == 0)
			fail("early", "%s was woken with nothing to fetch", subscriber->stream->name);
		if (one_in(actor, 2))
			probe_visibility(subscriber->connection, subscriber->stream, NULL);
	}
}

static void
settle(Subscriber *subscriber)
{
	for (;;)
	{
		const Transaction *due;
		double since;

		while (consume(subscriber, MAX_FETCH) > 0)
			continue;
		if ((due = check_stream(subscriber->stream)) == NULL)
			return;
		since = seconds();
		wait_for_more(subscriber, options.timeout * 1000);
		expect_in_time(subscriber->stream, due, since);
	}
}

void *
subscriber_main(void *arg)
{
	Actor *actor = arg;
	Subscriber subscriber = {.actor = actor, .connection = &actor->main};

	subscribe(&subscriber);
	pthread_barrier_wait(&this_round.readers_ready);
	while (!this_round.stopping)
		act(&subscriber);
	pthread_barrier_wait(&this_round.sending_over);
	settle(&subscriber);
	unsubscribe(&subscriber);
	return NULL;
}
