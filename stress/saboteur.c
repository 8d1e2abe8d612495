/*
 * saboteur.c
 *	  An actor that cancels and terminates the others' backends, terminates
 *	  couriers, and keeps an eye on the backlog's space.
 */
#include "stress.h"

static void
strike(Actor *saboteur)
{
	Actor *victim =
		&this_round.actors[random_below(saboteur, one_in(saboteur, 3) ? SENDERS : ACTORS)];
	Connection *connection = victim->id < SENDERS ? &saboteur->side : &saboteur->main;
	bool terminate = one_in(saboteur, 6) && !victim->spared;
	int pid = victim->main.pid;

	if (pid == 0)
		return;
	if (terminate)
		victim->main.doomed = pid;

	/* The backend may be gone, which draws a warning. */
	insist(connection, "SET client_min_messages = error; SELECT pg_%s_backend(%d)",
		   terminate ? "terminate" : "cancel", pid);
}

/* Ends the couriers of the readers' server, which no reader may notice. */
static void
strike_couriers(Actor *saboteur)
{
	insist(&saboteur->main, "SET client_min_messages = error;"
							"SELECT count(*) FILTER (WHERE pg_terminate_backend(pid)) AS answer "
							"FROM pg_stat_activity WHERE backend_type = 'fastnotify courier'");
	counters[COUNT_COURIER_TERMINATIONS] += answer(&saboteur->main, 0, 0);
}

void *
saboteur_main(void *arg)
{
	Actor *actor = arg;

	while (!this_round.stopping)
	{
		nap(actor, this_round.bulky ? 120000 : 30000);
		strike(actor);
		if (one_in(actor, 10))
			strike_couriers(actor);
		check_space(&actor->main);
	}
	check_space(&actor->main);
	return NULL;
}
