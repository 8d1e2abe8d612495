/*
 * listener.c
 *	  An actor that is pushed to.  It changes its channels by every interface,
 *	  falls behind, reconnects, and sometimes sends.
 */
#include "stress.h"

/* The most steps in one transaction, counting those that stand for none */
#define MAX_STEPS 8

typedef struct Listener
{
	Actor *actor;
	Connection *connection;
	Interests interests;	 /* as committed */
	Listen steps[MAX_STEPS]; /* of the current transaction */
	bool may_send;			 /* not before it has arrived, when others may not be ready */
	bool steady;			 /* listens to much, and seldom changes */
} Listener;

/* Sends the step that has been composed, and begins the next. */
static Status
run_step(Listener *listener, Interests *interests, Script *script)
{
	return run_listens(listener->connection, script, &listener->steps[interests->step++]);
}

/* Makes some changes in an open transaction, and may then let senders get ahead. */
static Status
change_in_step(Listener *listener, Interests *interests, const char *preamble)
{
	Actor *actor = listener->actor;
	Script script = {0};
	Status status;

	add(&script, "%s", preamble);
	for (uint32_t left = random_size(actor, 12); left > 0; left--)
	{
		if (one_in(actor, listener->steady ? 5 : 2))
			compose_unlisten(actor, interests, &script);
		else
			compose_listen(actor, interests, &script);
	}

	/* One of the channels holds the others' bundles, and no client can tell which. */
	for (int channel = 0; channel < SHARED_CHANNELS && this_round.alike; channel++)
	{
		if (one_in(actor, 3))
			compose_unlisten_from(interests, channel, &script);
	}
	status = run_step(listener, interests, &script);
	if (this_round.alike || one_in(actor, 3))
		nap(actor, 30000);
	return status;
}

/* Makes changes and rolls them back to a savepoint. */
static Status
change_and_undo(Listener *listener, Interests interests)
{
	Status status = change_in_step(listener, &interests, "SAVEPOINT undone;");

	counters[COUNT_UNDONE_LISTENS]++;
	return status == DONE ? run(listener->connection, "ROLLBACK TO undone") : status;
}

/* Checks that a sender's own notifications came before ReadyForQuery, unless it was cancelled. */
static void
check_own_delivery(const Connection *connection, const Phase *phase, const Transaction *sent)
{
	const Stream *stream = connection->stream;

	for (size_t i = phase->position; i < stream->count; i++)
	{
		if (stream->deliveries[i].transaction == sent->id)
			return;
	}
	if ((sent->channels & phase->channels) != 0 && !connection->wait_cancelled)
		fail("late", "transaction %u did not reach its sender before ReadyForQuery", sent->id);
}

/*
 * A commit that ends listens first delivers what they were owed when the block was opened.  Moves
 * the start of the new phase past that.
 */
static void
pass_overdue(const Stream *stream, Phase *phase, Tick opened)
{
	uint32_t overdue = 0;

	for (size_t i = phase->position; i < stream->count; i++)
	{
		const Delivery *delivery = &stream->deliveries[i];
		const Transaction *transaction = find_transaction(delivery->transaction);

		if (transaction->commit_begin < opened &&
			!(phase->channels & ONLY(transaction->messages[delivery->key].channel)))
			overdue = transaction->id;
		if (transaction->id == overdue)
			phase->position = i + 1;
	}
}

/* Records that the given interests have committed.  The phase must have its position. */
static void
open_phase(Listener *listener, const Interests *interests, Phase *phase)
{
	Stream *stream = listener->connection->stream;

	describe_phase(phase, interests, listener->steps);
	APPEND(stream->phases, stream->phase_count, *phase);
	listener->interests = *interests;
	counters[COUNT_LISTEN_CHANGES]++;
}

/* Only adds channels, so it does not matter where in the stream it takes effect. */
static void
listen_without_block(Listener *listener, uint32_t count)
{
	Actor *actor = listener->actor;
	Interests interests = begin_changes(&listener->interests);
	Phase phase = {.position = listener->connection->stream->count};
	Script script = {0};

	if (this_round.crowded)
	{
		compose_listen_on(actor, &interests, BROADCAST_CHANNEL, &script);
		compose_listen_on(actor, &interests, OWN_CHANNEL(actor), &script);
	}
	for (int channel = 0; channel < SHARED_CHANNELS && this_round.alike; channel++)
		compose_listen_on(actor, &interests, channel, &script);
	while (count-- > 0)
		compose_listen(actor, &interests, &script);
	if (run_step(listener, &interests, &script) == DONE)
		open_phase(listener, &interests, &phase);
}

/* Ends a transaction block that has made changes, and that may also send. */
static void
end_block(Listener *listener, const Interests *interests, Tick begin, Tick opened)
{
	Actor *actor = listener->actor;
	Stream *stream = listener->connection->stream;
	Phase phase = {.position = stream->count, .in_block = true, .block_begin = begin};
	Transaction *sent = NULL;
	Script script = {0};

	if (listener->may_send && one_in(actor, 4) && (sent = new_transaction(actor)) != NULL)
		compose_sends(actor, sent, &script);
	if (one_in(actor, 6))
	{
		add(&script, "ROLLBACK");
		run_script(listener->connection, &script);
		counters[COUNT_UNDONE_LISTENS]++;
		return;
	}
	add(&script, "COMMIT");
	listener->connection->wait_cancelled = false;
	if ((sent != NULL ? commit(actor, sent, &script) : run_script(listener->connection, &script)) !=
		DONE)
		return;
	open_phase(listener, interests, &phase);
	pass_overdue(stream, &stream->phases[stream->phase_count - 1], opened);
	if (sent != NULL)
		check_own_delivery(listener->connection, &phase, sent);
	probe_visibility(listener->connection, stream);
}

/* Nothing arrives between BEGIN and COMMIT, which fixes the place of the change in the stream. */
static void
change_in_block(Listener *listener)
{
	Actor *actor = listener->actor;
	Interests interests = begin_changes(&listener->interests);
	Tick begin = tick();
	Status status = run(listener->connection, "BEGIN");
	Tick opened = tick();

	for (uint32_t left = 1 + random_below(actor, 3); left > 0 && status == DONE; left--)
	{
		if (one_in(actor, 4))
			status = change_and_undo(listener, interests);
		else
			status =
				change_in_step(listener, &interests, one_in(actor, 8) ? "SAVEPOINT kept;" : "");
	}
	if (status == DONE)
		end_block(listener, &interests, begin, opened);

	/* One listener that lacks a channel keeps it out of all bundles. */
	if (this_round.alike && listener->connection->conn != NULL)
		listen_without_block(listener, 0);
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
						   .interests = {.uses_functions = kind != 0, .uses_statements = kind != 1},
						   .steady = actor->id % 2 == 0};
	if (this_round.crowded)
		listen_without_block(listener, random_below(actor, 3));
	else if (listener->steady)
		listen_without_block(listener, 2 * SHARED_CHANNELS);
	else if (one_in(actor, 2))
		listen_without_block(listener, random_size(actor, SHARED_CHANNELS));
	else
		change_in_block(listener);
	listener->may_send = !options.standby;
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
		probe_visibility(connection, connection->stream);
}

static void
act(Listener *listener)
{
	uint32_t choice = random_below(listener->actor, listener->steady ? 200 : 50);

	if (choice == 0)
		disconnect(listener->connection);
	else if (choice < 4 || (this_round.crowded && choice % 2 == 0))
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
				probe_visibility(connection, connection->stream);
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
