/*
 * subscriber.c
 *	  An actor that reads a subscription, over connections that come and go.
 */
#include "stress.h"

#define MAX_FETCH 5000

typedef struct Subscriber
{
	Actor *actor;
	Connection *connection;
	Stream *stream;
	bool is_durable;
	ChannelSet channels;
	char after[128];
} Subscriber;

/* The subscriber that reads nothing until all others have gone; see space.c. */
static Actor hermit_actor;
static Subscriber hermit;

/* Picks the subscriber's own channel, and some that others have too. */
static ChannelSet
random_channels(Actor *actor)
{
	ChannelSet shared = random_below(actor, ONLY(SHARED_CHANNELS));

	if (this_round.crowded)
		shared = ONLY(BROADCAST_CHANNEL) | ONLY(random_below(actor, SHARED_CHANNELS));
	if (this_round.alike)
		shared = ONLY(SHARED_CHANNELS) - 1;
	return shared | ONLY(OWN_CHANNEL(actor));
}

/* Adds a call of fastnotify_subscribe() as a statement. */
static void
compose_subscribe(const Subscriber *subscriber, ChannelSet channels, bool resume, Script *script)
{
	add(script, "SELECT fastnotify_subscribe('stress_%d', ", subscriber->actor->id);
	add_channel_array(script, channels);
	add(script, ", resume => %s, durable => %s) AS answer;", resume ? "true" : "false",
		subscriber->is_durable ? "true" : "false");
}

/* Opens a transaction that subscribes, and may then let senders get ahead. */
static Status
begin_subscribing(const Subscriber *subscriber, ChannelSet channels, Listen *listen)
{
	Script script = {0};
	Status status;

	add(&script, "BEGIN;");
	compose_subscribe(subscriber, channels, false, &script);
	status = run_listens(subscriber->connection, &script, listen);
	if (one_in(subscriber->actor, 2))
		nap(subscriber->actor, 30000);
	return status;
}

/* Subscribes to other channels and rolls back, which must leave no trace. */
static void
subscribe_and_undo(const Subscriber *subscriber)
{
	Listen unused;

	if (begin_subscribing(subscriber, random_channels(subscriber->actor), &unused) == DONE)
		run(subscriber->connection, "ROLLBACK");
	counters[COUNT_UNDONE_LISTENS]++;
}

/* Adds channels to the subscription, which is created if there is none. */
static void
add_channels(Subscriber *subscriber, ChannelSet channels)
{
	Stream *stream = subscriber->stream;
	Phase phase = {.channels = subscriber->channels | channels, .position = stream->count};
	Tick first_attempt = tick();
	Listen listen;

	/* An attempt whose connection was lost may have committed. */
	while (begin_subscribing(subscriber, phase.channels, &listen) != DONE ||
		   run(subscriber->connection, "COMMIT") != DONE)
		continue;
	listen.begin = first_attempt;
	for (int channel = 0; channel < CHANNELS; channel++)
		phase.listens[channel] = listen;
	APPEND(stream->phases, stream->phase_count, phase);
	subscriber->channels = phase.channels;
}

/* Returns to the subscription.  The answer is its last acknowledged id. */
static void
resume(const Subscriber *subscriber)
{
	Script script = {0};

	do
		compose_subscribe(subscriber, subscriber->channels, true, &script);
	while (run_script(subscriber->connection, &script) != DONE);
}

static void
subscribe(Subscriber *subscriber, ChannelSet channels)
{
	subscriber->stream =
		new_stream(subscriber->is_durable ? "durable subscriber" : "subscriber", subscriber->actor);
	subscriber->stream->is_durable = subscriber->is_durable;
	subscriber->channels = 0;
	add_channels(subscriber, channels);
	resume(subscriber);
	snprintf(subscriber->after, sizeof(subscriber->after), "%s",
			 PQgetvalue(subscriber->connection->answer, 0, 0));
}

static void
unsubscribe(const Subscriber *subscriber)
{
	insist(subscriber->connection, "SELECT fastnotify_unsubscribe('stress_%d')",
		   subscriber->actor->id);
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

	record_rows(subscriber->connection, subscriber->stream);
	if (count > 0)
		snprintf(subscriber->after, sizeof(subscriber->after), "%s",
				 PQgetvalue(rows, count - 1, 0));
	counters[subscriber->is_durable ? COUNT_DURABLE_DELIVERIES : COUNT_FETCHED] += (uint64_t) count;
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
	compose_single(nudge.transaction, OWN_CHANNEL(subscriber->actor), &nudge.script);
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
		if (one_in(actor, 2))
			subscribe_and_undo(subscriber);
		subscribe(subscriber, random_channels(actor));
	}
	else if (choice < 4)
	{
		disconnect(subscriber->connection);
		resume(subscriber);
	}
	else if (choice < 7 || (this_round.crowded && choice % 2 == 0))
		dawdle(actor);
	else if (choice < 9)
		subscribe_and_undo(subscriber);
	else if (choice < 10)
		add_channels(subscriber, ONLY(channel_to_read(actor)));
	else if (choice < 14)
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
			probe_visibility(subscriber->connection, subscriber->stream);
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
	Subscriber subscriber = {.actor = actor,
							 .connection = &actor->main,
							 .is_durable = this_round.durable && actor->id % 2 == 0};

	subscribe(&subscriber, random_channels(actor));
	pthread_barrier_wait(&this_round.readers_ready);
	while (!this_round.stopping)
		act(&subscriber);
	pthread_barrier_wait(&this_round.sending_over);
	settle(&subscriber);
	unsubscribe(&subscriber);
	return NULL;
}

void
subscribe_hermit(void)
{
	hermit_actor = (Actor){.id = ACTORS, .main.conninfo = options.reader_conninfo};
	hermit = (Subscriber){.actor = &hermit_actor, .connection = &hermit_actor.main};
	subscribe(&hermit, ONLY(HERMIT_CHANNEL));
}

/* Checks that the hermit holds only what is its own, and then reads that. */
void
settle_hermit(void)
{
	await_space(hermit.connection, hermit.channels);
	settle(&hermit);
	unsubscribe(&hermit);
	disconnect(hermit.connection);
}
