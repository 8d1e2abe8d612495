/*
 * group.c
 *	  An actor that is a member of a worker group.
 *
 * All groups are on one channel.  The first member of each stays for the whole
 * round, so the group is owed all that is sent.  The others come and go.  A
 * member that is terminated can take with it what it was being sent, so in the
 * rounds that allow this a group is checked for all but loss.
 */
#include "stress.h"

#include <stdlib.h>

#define GROUP_CHANNEL 5

static Share groups[GROUPS];

typedef struct Member
{
	Actor *actor;
	int group;
	bool stays;
	Stream stream; /* not part of the history, whose checks are of order */
} Member;

void
reset_groups(void)
{
	for (int i = 0; i < GROUPS; i++)
	{
		reset_share(&groups[i], COUNT_GROUP_DELIVERIES);
		groups[i].channels = ONLY(GROUP_CHANNEL);
		snprintf(groups[i].received.name, sizeof(groups[i].received.name), "worker group %d", i);
	}
}

static void
join(Member *member)
{
	Connection *connection = &member->actor->main;

	do
		connection->stream = &member->stream;
	while (run(connection, "SELECT fastnotify_listen('%s', worker_group => 'group_%d')",
			   channel_names[GROUP_CHANNEL], member->group) != DONE);
}

static void
leave(Member *member)
{
	Actor *actor = member->actor;

	insist(&actor->main, "SELECT fastnotify_unlisten('%s')", channel_names[GROUP_CHANNEL]);
	actor->main.stream = NULL;
	if (one_in(actor, 4))
		disconnect(&actor->main);
}

static void
act(Member *member)
{
	Actor *actor = member->actor;
	uint32_t choice = random_below(actor, 100);

	if (actor->main.stream == NULL)
		join(member);
	else if (choice < 4 && !member->stays)
		leave(member);
	else if (choice < 6)
		dawdle(actor);
	else if (await_push(&actor->main, 10) == DONE && one_in(actor, 4))
		probe_visibility(&actor->main, &member->stream);
}

/* Reads until the member that stays finds that the group has had everything. */
static void
settle(Member *member)
{
	Share *group = &groups[member->group];
	Connection *connection = &member->actor->main;
	double since = seconds();

	while (!group->complete && connection->conn != NULL)
	{
		Status status = await_push(connection, 10);

		hand_in(group, &member->stream);
		if (status == DONE)
			since = seconds();
		else if (member->stays)
		{
			const Transaction *due = check_share(group);

			if (due == NULL || this_round.lossy_groups)
				group->complete = true;
			else
				expect_in_time(&group->received, due, since);
		}
	}
}

void *
member_main(void *arg)
{
	Actor *actor = arg;
	Member member = {.actor = actor,
					 .group = (actor->id - FIRST_MEMBER) / GROUP_MEMBERS,
					 .stays = (actor->id - FIRST_MEMBER) % GROUP_MEMBERS == 0};

	snprintf(member.stream.name, sizeof(member.stream.name), "group member %d", actor->id);
	actor->spared = member.stays || !this_round.lossy_groups;
	join(&member);
	pthread_barrier_wait(&this_round.readers_ready);
	while (!this_round.stopping)
		act(&member);
	hand_in(&groups[member.group], &member.stream);
	pthread_barrier_wait(&this_round.sending_over);
	settle(&member);
	actor->main.stream = NULL;
	free(member.stream.deliveries);
	return NULL;
}
