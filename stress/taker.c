/*
 * taker.c
 *	  An actor that takes rows from a subscription which it shares with others: a pool.
 *
 * A row counts as handled if the transaction that took it commits, and each must be handled
 * exactly once.  Takers also roll back, wholly or to a savepoint, and lose their connections.
 * The first taker of a pool makes the subscription, and stays until all is handled.
 */
#include "stress.h"

#include <inttypes.h>
#include <stdlib.h>

#define POOL_CHANNELS (ONLY(BROADCAST_CHANNEL) | ONLY(6) | ONLY(7))
#define MAX_TAKE 5000

static Share pools[POOLS];

typedef struct Taker
{
	Actor *actor;
	Connection *connection;
	int pool;
	Stream held; /* what the open transaction has taken */
} Taker;

void
reset_pools(void)
{
	for (int i = 0; i < POOLS; i++)
	{
		reset_share(&pools[i], COUNT_TAKEN);
		pools[i].channels = POOL_CHANNELS;
		snprintf(pools[i].received.name, sizeof(pools[i].received.name), "pool %d", i);
	}
}

/* Takes rows in the open transaction, after running some other SQL. */
static Status
take(Taker *taker, const char *preamble, uint32_t max_count)
{
	Connection *connection = taker->connection;
	Status status = run(connection,
						"%s; SELECT id AS answer, channel, payload, sender_pid, attempts "
						"FROM fastnotify_take('stress_pool%d', %u)",
						preamble, taker->pool, max_count);
	int count = status == DONE ? record_rows(connection, &taker->held) : 0;

	for (int row = 0; row < count; row++)
	{
		uint64_t attempts = answer(connection, row, 4);

		if (attempts == 0 || (attempts > 1 && count > 1))
			fail("attempts", "%s got attempt %" PRIu64 " of a row among %d", taker->held.name,
				 attempts, count);
		counters[COUNT_TAKEN_AGAIN] += attempts > 1;
	}
	return status;
}

/* Commits, and finds out whether that has happened even if the connection is lost. */
static bool
commits(const Taker *taker)
{
	Connection *side = &taker->actor->side;
	uint64_t xid;
	Status status;

	if (taker->actor->spared)
		return run(taker->connection, "COMMIT") == DONE;
	if (run(taker->connection, "SELECT pg_current_xact_id() AS answer") != DONE)
		return false;
	xid = answer(taker->connection, 0, 0);
	if ((status = run(taker->connection, "COMMIT")) != LOST)
		return status == DONE;
	insist(side, "SELECT (pg_xact_status('%" PRIu64 "') = 'committed')::int AS answer", xid);
	return answer(side, 0, 0) != 0;
}

static void
finish(Taker *taker)
{
	if (commits(taker))
		hand_in(&pools[taker->pool], &taker->held);
	taker->held.count = 0;
}

static void
abandon(Taker *taker)
{
	if (one_in(taker->actor, 4))
		disconnect(taker->connection);
	else
		run(taker->connection, "ROLLBACK");
	taker->held.count = 0;
}

/* Takes a few more rows and gives them back.  Few, because each then has to be taken alone. */
static Status
take_and_undo(Taker *taker)
{
	size_t before = taker->held.count;
	Status status = take(taker, "SAVEPOINT undone", random_size(taker->actor, 4));

	taker->held.count = before;
	return status == DONE ? run(taker->connection, "ROLLBACK TO undone") : status;
}

static bool
wait_for_work(const Taker *taker, int milliseconds)
{
	insist(taker->connection,
		   "SELECT fastnotify_wait('stress_pool%d', NULL, '%d ms')::int AS answer", taker->pool,
		   milliseconds);
	return answer(taker->connection, 0, 0) != 0;
}

static void
act(Taker *taker)
{
	Actor *actor = taker->actor;
	bool gives_up = one_in(actor, 8);
	Status status;

	if (one_in(actor, 30))
		dawdle(actor);
	if (!wait_for_work(taker, 10))
		return;
	status = take(taker, "BEGIN", random_size(actor, gives_up ? 4 : MAX_TAKE));
	if (status == DONE && one_in(actor, 8))
		status = take_and_undo(taker);
	if (one_in(actor, 4))
		nap(actor, 20000);
	if (status == DONE && one_in(actor, 4))
		status = probe_visibility(taker->connection, &taker->held);

	if (status != DONE)
		taker->held.count = 0;
	else if (gives_up)
		abandon(taker);
	else
		finish(taker);
}

/* Takes all that is there in one transaction, which is quick even for rows that come alone. */
static void
take_the_rest(Taker *taker)
{
	Status status = take(taker, "BEGIN", MAX_TAKE);

	while (status == DONE && PQntuples(taker->connection->answer) > 0)
		status = take(taker, "", MAX_TAKE);
	if (status == DONE)
		finish(taker);
	taker->held.count = 0;
}

/* Handles what is left.  The long wait shows whether rows that others free wake it. */
static void
settle(Taker *taker)
{
	Share *pool = &pools[taker->pool];
	double since = seconds();
	const Transaction *due;

	for (take_the_rest(taker); (due = check_share(pool)) != NULL; take_the_rest(taker))
	{
		wait_for_work(taker, options.timeout * 1000);
		expect_in_time(&pool->received, due, since);
	}
}

static void
subscribe(const Taker *taker)
{
	Script script = {0};

	do
	{
		add(&script, "SELECT fastnotify_subscribe('stress_pool%d', ", taker->pool);
		add_channel_array(&script, POOL_CHANNELS);
		add(&script, ", durable => %s)", this_round.durable && taker->pool == 0 ? "true" : "false");
	} while (run_script(taker->connection, &script) != DONE);
}

void *
taker_main(void *arg)
{
	Actor *actor = arg;
	Taker taker = {.actor = actor,
				   .connection = &actor->main,
				   .pool = (actor->id - FIRST_TAKER) / POOL_TAKERS};
	bool stays = (actor->id - FIRST_TAKER) % POOL_TAKERS == 0;
	bool holds;

	snprintf(taker.held.name, sizeof(taker.held.name), "taker %d of pool %d", actor->id,
			 taker.pool);

	/* Without a transaction id, the outcome of a commit that was cut off would be unknown. */
	actor->spared = options.standby || one_in(actor, 3);
	if (stays)
		subscribe(&taker);
	pthread_barrier_wait(&this_round.readers_ready);
	while (!this_round.stopping)
		act(&taker);

	holds = !stays && take(&taker, "BEGIN", 3) == DONE;
	pthread_barrier_wait(&this_round.sending_over);
	if (holds)
	{
		nap(actor, 100000);
		abandon(&taker);
	}
	if (stays)
	{
		settle(&taker);
		insist(taker.connection, "SELECT fastnotify_unsubscribe('stress_pool%d')", taker.pool);
	}
	free(taker.held.deliveries);
	return NULL;
}
