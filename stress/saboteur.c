/*
 * saboteur.c
 *	  An actor that cancels and terminates the others' backends, and keeps an
 *	  eye on the backlog's space.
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

void *
saboteur_main(void *arg)
{
	Actor *actor = arg;

	while (!this_round.stopping)
	{
		nap(actor, this_round.bulky ? 120000 : 30000);
		strike(actor);
		check_space(&actor->main);
	}
	check_space(&actor->main);
	return NULL;
}
