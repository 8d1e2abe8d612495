/*
 * group.c
 *	  An actor that is a member of a worker group, and the check of a group.
 *
 * All groups are on one channel.  The first member of each stays for the whole
 * round, so the group is owed all that is sent.  The others come and go.  A
 * member that is terminated can take with it what it was being sent, so in the
 * rounds that allow this a group is checked for all but loss.  No order is
 * promised among members.
 */
#include "stress.h"

#include <stdlib.h>

#define GROUP_CHANNEL 5
#define FIRST_MEMBER (ACTORS - GROUPS * GROUP_MEMBERS)

typedef struct Group
{
	Stream received; /* by all members; protected by groups_lock */
	atomic_bool complete;
} Group;

static Group groups[GROUPS];
static pthread_mutex_t groups_lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct Member
{
	Actor *actor;
	int group;
	bool stays;
	Stream stream; /* not part of the history, whose checks are of order */
} Member;

static int
compare_deliveries(const void *left, const void *right)
{
	const Delivery *a = left;
	const Delivery *b = right;

	if (a->transaction != b->transaction)
		return a->transaction < b->transaction ? -1 : 1;
	return (a->key > b->key) - (a->key < b->key);
}

/* Checks a group's deliveries from one transaction, and says if any are missing. */
static bool
check_share(const Stream *received, const Transaction *transaction, size_t *position)
{
	size_t *owed = allocate(transaction->message_count, sizeof(size_t));
	size_t missing = 0;

	for (size_t i = 0; i < transaction->expected_count; i++)
	{
		if (transaction->messages[transaction->expected[i]].channel == GROUP_CHANNEL)
		{
			owed[transaction->expected[i]]++;
			missing++;
		}
	}
	for (; *position < received->count; ++*position, missing--)
	{
		const Delivery *delivery = &received->deliveries[*position];

		if (delivery->transaction != transaction->id)
			break;
		if (transaction->outcome == ABORTED)
			fail("aborted", "%s got transaction %u", received->name, transaction->id);
		if (owed[delivery->key]-- == 0)
			fail("doubled", "%s got message %u of transaction %u too often", received->name,
				 delivery->key, transaction->id);
	}
	free(owed);
	return missing > 0 && transaction->outcome == COMMITTED;
}

/* Returns a transaction that the group is still owed, or NULL. */
static const Transaction *
check_group(Stream *received)
{
	const Transaction *due = NULL;
	size_t position = 0;

	pthread_mutex_lock(&groups_lock);
	if (received->count > 0)
		qsort(received->deliveries, received->count, sizeof(Delivery), compare_deliveries);
	for (size_t i = 0; i < transaction_count(); i++)
	{
		if (check_share(received, transaction_at(i), &position) && due == NULL)
			due = transaction_at(i);
	}
	pthread_mutex_unlock(&groups_lock);
	return this_round.lossy_groups ? NULL : due;
}

/* Checks what came last, when all members have gone, and starts afresh. */
void
reset_groups(void)
{
	for (int i = 0; i < GROUPS; i++)
	{
		Stream *received = &groups[i].received;

		check_group(received);
		counters[COUNT_GROUP_DELIVERIES] += received->count;
		counters[COUNT_DELIVERIES] += received->count;
		free(received->deliveries);
		groups[i] = (Group){0};
		snprintf(received->name, sizeof(received->name), "worker group %d", i);
	}
}

static void
hand_in(Member *member)
{
	Stream *received = &groups[member->group].received;

	pthread_mutex_lock(&groups_lock);
	for (size_t i = 0; i < member->stream.count; i++)
		APPEND(received->deliveries, received->count, member->stream.deliveries[i]);
	pthread_mutex_unlock(&groups_lock);
	member->stream.count = 0;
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
	Group *group = &groups[member->group];
	Connection *connection = &member->actor->main;
	double since = seconds();

	while (!group->complete && connection->conn != NULL)
	{
		Status status = await_push(connection, 10);

		hand_in(member);
		if (status == DONE)
			since = seconds();
		else if (member->stays)
		{
			const Transaction *due = check_group(&group->received);

			if (due == NULL)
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
	hand_in(&member);
	pthread_barrier_wait(&this_round.sending_over);
	settle(&member);
	actor->main.stream = NULL;
	free(member.stream.deliveries);
	return NULL;
}
