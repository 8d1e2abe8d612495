/*
 * reader.c
 *	  What listeners, subscribers and group members have in common.
 */
#include "stress.h"

/*
 * Checks that the rows of all that a stream has received are visible, and that
 * the last writer's locks are gone.  Returns what is visible, if asked.
 */
Status
probe_visibility(Connection *connection, Stream *stream, Progress *snapshot)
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
		if (snapshot != NULL)
			snapshot->newest[actor] = visible;
	}
	counters[COUNT_VISIBILITY_PROBES]++;
	return DONE;
}

/* Lets a backlog grow, by not reading or by sitting in a transaction. */
Status
dawdle(Actor *actor)
{
	bool in_block = one_in(actor, 2);
	Status status = in_block ? run(&actor->main, "BEGIN") : DONE;

	if (status != DONE)
		return status;
	nap(actor, this_round.bulky ? 800000 : 100000);
	if (in_block && (status = run(&actor->main, "SELECT")) == DONE)
		status = run(&actor->main, "%s", one_in(actor, 2) ? "COMMIT" : "ROLLBACK");
	return status;
}

/* Gives up on a transaction that a reader has been waiting for. */
void
expect_in_time(const Stream *stream, const Transaction *due, double since)
{
	if (seconds() - since >= options.timeout)
		fail("lost", "%s waited %d s for transaction %u", stream->name, options.timeout, due->id);
}
