/*
 * taker.c
 *	  An actor that takes rows from a subscription which it shares with others: a pool.
 *
 * A row counts as handled if the transaction that took it commits, and each must be handled
 * exactly once.  Takers also roll back, wholly or to a savepoint, and lose their connections.
 * In a durable pool they retry rows too, and some of those die and are revived.  If it is ordered,
 * each channel's rows must be handled by rising position.
 *
 * The first taker of a pool makes the subscription, and stays until all is handled.
 */
#include "stress.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define POOL_CHANNELS (ONLY(BROADCAST_CHANNEL) | ONLY(6) | ONLY(7))
#define MAX_TAKE 5000
#define ID_LENGTH 32

/* A row that has been taken.  Its channel is held from before "turn" was drawn until the commit. */
typedef struct Handling
{
	uint64_t turn;
	int channel;
	char id[ID_LENGTH + 1];
} Handling;

static Share pools[POOLS];

/* What the ordered pool has handled. */
static pthread_mutex_t ordered_lock = PTHREAD_MUTEX_INITIALIZER;
static Handling *ordered;
static size_t ordered_count;
static _Atomic uint64_t turns;

typedef struct Taker
{
	Actor *actor;
	Connection *connection;
	int pool;
	Stream held;		 /* what the open transaction has taken */
	Handling *handlings; /* one for each of those */
} Taker;

static bool
is_durable(const Taker *taker)
{
	return this_round.durable && taker->pool == 0;
}

static bool
is_ordered(const Taker *taker)
{
	return this_round.ordered && taker->pool == 0;
}

static int
compare_turns(const void *left, const void *right)
{
	const Handling *a = left;
	const Handling *b = right;

	return (a->turn > b->turn) - (a->turn < b->turn);
}

/* Ids of one subscription sort by position, although applications may not rely on that. */
static void
check_channel_order(void)
{
	const char *last[CHANNELS] = {0};

	if (ordered_count > 0)
		qsort(ordered, ordered_count, sizeof(Handling), compare_turns);
	for (size_t i = 0; i < ordered_count; i++)
	{
		const Handling *row = &ordered[i];

		if (last[row->channel] != NULL && strcmp(last[row->channel], row->id) >= 0)
			fail("reordered", "the ordered pool handled %s after %s on %s", row->id,
				 last[row->channel], channel_names[row->channel]);
		last[row->channel] = row->id;
	}
	counters[COUNT_TAKEN_IN_ORDER] += ordered_count;
	free(ordered);
	ordered = NULL;
	ordered_count = 0;
}

void
reset_pools(void)
{
	check_channel_order();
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
	size_t index = taker->held.count;
	int count = status == DONE ? record_rows(connection, &taker->held) : 0;

	for (int row = 0; row < count; row++)
	{
		uint64_t attempts = answer(connection, row, 4);
		const Delivery *delivery = &taker->held.deliveries[index];
		Handling handling = {
			++turns, find_transaction(delivery->transaction)->messages[delivery->key].channel, ""};

		snprintf(handling.id, sizeof(handling.id), "%s", PQgetvalue(connection->answer, row, 0));
		APPEND(taker->handlings, index, handling);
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
	{
		pthread_mutex_lock(&ordered_lock);
		for (size_t i = 0; is_ordered(taker) && i < taker->held.count; i++)
			APPEND(ordered, ordered_count, taker->handlings[i]);
		pthread_mutex_unlock(&ordered_lock);
		hand_in(&pools[taker->pool], &taker->held);
	}
	taker->held.count = 0;
}

/* Fails one of the rows that are held.  In order, that gives back its channel's later ones too. */
static Status
retry_one(Taker *taker)
{
	size_t chosen = random_size(taker->actor, (uint32_t) taker->held.count) - 1;
	Handling failed = taker->handlings[chosen];
	size_t kept = chosen;

	for (size_t i = chosen + 1; i < taker->held.count; i++)
	{
		if (is_ordered(taker) && taker->handlings[i].channel == failed.channel)
			continue;
		taker->held.deliveries[kept] = taker->held.deliveries[i];
		taker->handlings[kept++] = taker->handlings[i];
	}
	taker->held.count = kept;
	counters[COUNT_RETRIED]++;
	return run(taker->connection, "SELECT fastnotify_retry('stress_pool%d', '%s', %s, 'no')",
			   taker->pool, failed.id, one_in(taker->actor, 4) ? "'20 ms'" : "NULL");
}

/* Gives the dead rows another attempt, and returns how many there were. */
static uint64_t
revive(const Taker *taker)
{
	insist(taker->connection,
		   "SELECT count(fastnotify_retry('stress_pool%d', id)) AS answer "
		   "FROM fastnotify_failed('stress_pool%d') WHERE dead",
		   taker->pool, taker->pool);
	counters[COUNT_REVIVED] += answer(taker->connection, 0, 0);
	return answer(taker->connection, 0, 0);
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
	while (status == DONE && is_durable(taker) && taker->held.count > 0 && one_in(actor, 3))
		status = retry_one(taker);

	if (status != DONE)
		taker->held.count = 0;
	else if (gives_up)
		abandon(taker);
	else
		finish(taker);
}

/* Takes all that is there in few transactions, which is quick even for rows that come alone. */
static void
take_the_rest(Taker *taker)
{
	do
	{
		Status status = take(taker, "BEGIN", MAX_TAKE);

		while (status == DONE && PQntuples(taker->connection->answer) > 0)
			status = take(taker, "", MAX_TAKE);
		if (status == DONE)
			finish(taker);
		taker->held.count = 0;
	} while (is_ordered(taker) && wait_for_work(taker, 0));
}

/* Handles what is left.  The long wait shows whether rows that others free wake it. */
static void
settle(Taker *taker)
{
	Share *pool = &pools[taker->pool];
	double since = seconds();
	const Transaction *due;

	if (is_durable(taker))
	{
		insist(taker->connection, "SELECT fastnotify_configure('stress_pool%d', max_attempts => 0)",
			   taker->pool);
		while (revive(taker) > 0)
			;
	}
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
		add(&script, ", durable => %s)", is_durable(taker) ? "true" : "false");
		if (is_durable(taker))
			add(&script, ", fastnotify_configure('stress_pool%d', %s, '1 ms', 3)", taker->pool,
				is_ordered(taker) ? "true" : "false");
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
	{
		act(&taker);
		if (stays && is_durable(&taker) && one_in(actor, 4))
			revive(&taker);
	}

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
	free(taker.handlings);
	return NULL;
}
