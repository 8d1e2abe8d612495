/*
 * listener.c
 *	  An actor that is pushed to.  It changes its channels by every interface,
 *	  falls behind, reconnects, and sometimes sends.
 */
#include "stress.h"

/* The prefix after those of the families covers every channel. */
#define PREFIXES (FAMILIES + 1)

static const char *const prefixes[PREFIXES] = {"stress_a", "stress_b", "stress_c", "stress_d",
											   "stress_"};

typedef struct Interests
{
	ChannelSet by_function;
	ChannelSet by_statement;
	uint32_t prefixes;
} Interests;

typedef struct Listener
{
	Actor *actor;
	Connection *connection;
	Interests interests;
	bool uses_functions;
	bool uses_statements;
	bool steady; /* listens to much, and seldom changes */
} Listener;

static ChannelSet
channels_of(const Interests *interests)
{
	ChannelSet channels = interests->by_function | interests->by_statement;

	for (int family = 0; family < FAMILIES; family++)
	{
		if (interests->prefixes & (ONLY(family) | ONLY(FAMILIES)))
			channels |= (ONLY(FAMILY_SIZE) - 1) << (family * FAMILY_SIZE);
	}
	return channels;
}

static void
compose_listen(const Listener *listener, Interests *interests, Script *script)
{
	Actor *actor = listener->actor;
	uint32_t channel = random_below(actor, CHANNELS);

	if (listener->uses_statements && (!listener->uses_functions || one_in(actor, 2)))
	{
		if (NEVER_IN_CORE(channel))
			channel--;
		add(script, "LISTEN %s;", channel_names[channel]);
		interests->by_statement |= ONLY(channel);
	}
	else if (one_in(actor, 8))
	{
		uint32_t prefix = random_below(actor, PREFIXES);

		add(script, "SELECT fastnotify_listen_prefix('%s');", prefixes[prefix]);
		interests->prefixes |= ONLY(prefix);
	}
	else
	{
		add(script, "SELECT fastnotify_listen('%s');", channel_names[channel]);
		interests->by_function |= ONLY(channel);
	}
}

static void
compose_unlisten(Actor *actor, Interests *interests, Script *script)
{
	uint32_t channel = random_below(actor, CHANNELS);
	uint32_t prefix = random_below(actor, PREFIXES);
	uint32_t choice = random_below(actor, 16);

	if (choice == 0)
	{
		add(script, "UNLISTEN *;");
		*interests = (Interests){0};
	}
	else if (choice == 1)
	{
		add(script, "SELECT fastnotify_unlisten_all();");
		*interests = (Interests){.by_statement = interests->by_statement};
	}
	else if (choice < 6)
	{
		add(script, "SELECT fastnotify_unlisten_prefix('%s');", prefixes[prefix]);
		interests->prefixes &= ~ONLY(prefix);
	}
	else if (choice < 10)
	{
		add(script, "SELECT fastnotify_unlisten('%s');", channel_names[channel]);
		interests->by_function &= ~ONLY(channel);
	}
	else
	{
		add(script, "UNLISTEN %s;", channel_names[channel]);
		interests->by_function &= ~ONLY(channel);
		interests->by_statement &= ~ONLY(channel);
	}
}

static void
compose_changes(const Listener *listener, Interests *interests, Script *script)
{
	for (uint32_t left = random_size(listener->actor, 12); left > 0; left--)
	{
		if (one_in(listener->actor, listener->steady ? 5 : 2))
			compose_unlisten(listener->actor, interests, script);
		else
			compose_listen(listener, interests, script);
	}
}

/* Notes it if a sender's own notifications did not come before ReadyForQuery. */
static void
note_own_delivery(const Stream *stream, size_t position, ChannelSet channels, Transaction *sent)
{
	for (size_t i = position; i < stream->count; i++)
	{
		if (stream->deliveries[i].transaction == sent->id)
			return;
	}
	sent->own_late = (sent->channels & channels) != 0;
}

/*
 * Commits a script, which leaves the listener with the given interests, and
 * which may also send.
 */
static void
commit_changes(Listener *listener, const Interests *interests, Transaction *sent, Script *script)
{
	Stream *stream = listener->connection->stream;
	Phase phase = {.channels = channels_of(interests),
				   .position = stream->count,
				   .in_block = PQtransactionStatus(listener->connection->conn) == PQTRANS_INTRANS,
				   .begin = tick()};
	Status status = sent != NULL ? commit(listener->actor, sent, script)
								 : run_script(listener->connection, script);

	if (status != DONE)
		return;
	phase.end = tick();
	if (sent != NULL)
	{
		phase.transaction = sent->id;
		note_own_delivery(stream, phase.position, phase.channels, sent);
	}
	phase.has_snapshot = probe_visibility(listener->connection, stream, &phase.snapshot) == DONE;
	APPEND(stream->phases, stream->phase_count, phase);
	listener->interests = *interests;
	counters[COUNT_LISTEN_CHANGES]++;
}

/* Only adds channels, so it does not matter where in the stream it takes effect. */
static void
listen_without_block(Listener *listener, uint32_t count)
{
	Interests interests = listener->interests;
	Script script = {0};

	while (count-- > 0)
		compose_listen(listener, &interests, &script);
	commit_changes(listener, &interests, NULL, &script);
}

/* Nothing arrives after BEGIN, which fixes the place of the change in the stream. */
static void
change_in_block(Listener *listener)
{
	Actor *actor = listener->actor;
	Interests interests = listener->interests;
	Transaction *sent = NULL;
	Script script = {0};

	if (run(listener->connection, "BEGIN") != DONE)
		return;
	if (one_in(actor, 4))
		nap(actor, 20000);

	compose_changes(listener, &interests, &script);
	if (one_in(actor, 3))
	{
		Interests undone = interests;

		add(&script, "SAVEPOINT undone;");
		compose_changes(listener, &undone, &script);
		add(&script, "ROLLBACK TO undone;");
	}
	if (!options.standby && one_in(actor, 4) && (sent = new_transaction(actor)) != NULL)
		compose_sends(actor, sent, &script);

	if (one_in(actor, 10))
	{
		add(&script, "ROLLBACK");
		run_script(listener->connection, &script);
		return;
	}
	add(&script, "COMMIT");
	commit_changes(listener, &interests, sent, &script);
}

static void
arrive(Listener *listener)
{
	Actor *actor = listener->actor;
	uint32_t kind = random_below(actor, 3);

	connect_if_needed(&actor->main);
	actor->main.stream = new_stream("listener", actor);
	*listener = (Listener){.actor = actor,
						   .connection = &actor->main,
						   .uses_functions = kind != 0,
						   .uses_statements = kind != 1,
						   .steady = actor->id % 2 == 0};
	listen_without_block(listener, listener->steady ? 2 * CHANNELS : random_size(actor, CHANNELS));
}

/* Reads what comes.  A probe straight after an arrival has most chance to be early. */
static void
read_for_a_while(const Listener *listener)
{
	Connection *connection = listener->connection;

	for (uint32_t left = random_size(listener->actor, 60); left > 0; left--)
	{
		if (await_push(connection, 10) != DONE)
			return;
	}
	if (one_in(listener->actor, 2))
		probe_visibility(connection, connection->stream, NULL);
}

static void
act(Listener *listener)
{
	uint32_t choice = random_below(listener->actor, listener->steady ? 200 : 50);

	if (choice == 0)
		disconnect(listener->connection);
	else if (choice < 4)
		dawdle(listener->actor);
	else if (choice < 8)
		listen_without_block(listener, 1);
	else if (choice < 18)
		change_in_block(listener);
	else
		read_for_a_while(listener);
}

/* Waits, sending nothing, for all that is owed. */
static void
settle(Connection *connection)
{
	double since = seconds();

	while (connection->conn != NULL)
	{
		Status status = await_push(connection, 10);

		if (status == DONE)
			since = seconds();
		else if (status == FAILED)
		{
			const Transaction *due = check_stream(connection->stream);

			if (due == NULL)
			{
				probe_visibility(connection, connection->stream, NULL);
				return;
			}
			expect_in_time(connection->stream, due, since);
		}
	}
}

void *
listener_main(void *arg)
{
	Actor *actor = arg;
	Listener listener = {.actor = actor};

	arrive(&listener);
	pthread_barrier_wait(&this_round.readers_ready);
	while (!this_round.stopping)
	{
		if (actor->main.conn == NULL)
			arrive(&listener);
		else
			act(&listener);
	}
	pthread_barrier_wait(&this_round.sending_over);
	settle(&actor->main);
	return NULL;
}
