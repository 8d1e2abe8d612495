/*
 * reader.c
 *	  What listeners, subscribers and group members have in common.
 */
#include "stress.h"

#include <unistd.h>

/*
 * Runs a script that listens or subscribes, and then looks at once, in the same
 * transaction, at what is visible.
 */
Status
run_listens(Connection *connection, Script *script, Listen *listen)
{
	Status status;

	add(script, "SELECT newest AS answer FROM stress_progress ORDER BY actor");
	listen->begin = tick();
	status = run_script(connection, script);
	listen->end = tick();
	for (int actor = 0; actor < ACTORS && status == DONE; actor++)
		listen->snapshot.newest[actor] = (uint32_t) answer(connection, actor, 0);
	return status;
}

/*
 * Checks that the rows of all that a stream has received are visible, and that
 * the last writer's locks are gone.
 */
Status
probe_visibility(Connection *connection, Stream *stream)
{
	Progress heard = stream->heard;
	uint32_t last_writer = stream->last_writer;
	Status status = run(connection,
						"SELECT newest AS answer, pg_try_advisory_xact_lock_shared(%u)::int "
						"FROM stress_progress ORDER BY actor",
						last_writer);

	if (status != DONE)
		return status;
	for (int actor = 0; actor < ACTORS; actor++)
	{
		uint32_t visible = (uint32_t) answer(connection, actor, 0);

		if (visible < heard.newest[actor])
			fail("early", "%s got transaction %u, and cannot see its row", stream->name,
				 heard.newest[actor]);
		if (answer(connection, actor, 1) == 0)
			fail("early", "%s got transaction %u, which still holds a lock", stream->name,
				 last_writer);
	}
	counters[COUNT_VISIBILITY_PROBES]++;
	return DONE;
}

/* Records the rows of a fetch or a take, which are the answer, and returns their number. */
int
record_rows(const Connection *connection, Stream *stream)
{
	const PGresult *rows = connection->answer;

	for (int row = 0; row < PQntuples(rows); row++)
		record_delivery(stream, PQgetvalue(rows, row, 1), PQgetvalue(rows, row, 2),
						(int) answer(connection, row, 3));
	return PQntuples(rows);
}

/*
 * Lets a backlog grow, by not reading or by sitting in a transaction.  In a
 * crowded round, this mostly lasts for as long as anything is sent.
 */
Status
dawdle(Actor *actor)
{
	bool in_block = one_in(actor, 2);
	Status status = in_block ? run(&actor->main, "BEGIN") : DONE;

	if (status != DONE)
		return status;
	if (this_round.crowded && !one_in(actor, 4))
	{
		while (!this_round.stopping)
			usleep(5000);
	}
	else
		nap(actor, this_round.bulky ? 800000 : 100000);
	if (in_block && (status = run(&actor->main, "SELECT")) == DONE)
		status = run(&actor->main, "%s", one_in(actor, 2) ? "COMMIT" : "ROLLBACK");
	return status;
}

/* Gives up on a transaction that a reader has been waiting for, and shows the server's view. */
void
expect_in_time(const Stream *stream, const Transaction *due, double since)
{
	Connection observer = {.conninfo = options.reader_conninfo};

	if (seconds() - since < options.timeout)
		return;
	insist(&observer, "SELECT string_agg(line, E'\\n  ') AS answer FROM ("
					  "SELECT to_json(l)::text FROM pg_stat_fastnotify_listeners l UNION ALL "
					  "SELECT to_json(g)::text FROM pg_stat_fastnotify_groups g UNION ALL "
					  "SELECT to_json(s)::text FROM pg_stat_fastnotify_subscriptions s) v (line)");
	fail("lost", "%s waited %d s for transaction %u of actor %d (pid %d), among:\n  %s",
		 stream->name, options.timeout, due->id, due->actor, due->pid,
		 PQgetvalue(observer.answer, 0, 0));
}
