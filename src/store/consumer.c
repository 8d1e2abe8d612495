/*
 * consumer.c
 *	  Divides the inbox numbers among the kinds of consumer.
 *
 * The first kind to register starts at zero, and each further one follows the last.
 */
#include "postgres.h"

#include "store/consumer.h"

#define MAX_CONSUMERS 4

static const Consumer *consumers[MAX_CONSUMERS];
static int nconsumers;

/* Where each range starts, and then where the last ends.  Zeroes until they are needed. */
static int starts[MAX_CONSUMERS + 1];

/* Registers a kind of consumer, while the library is being preloaded. */
void
consumer_register(const Consumer *consumer)
{
	Assert(nconsumers < MAX_CONSUMERS && starts[nconsumers] == 0);
	consumers[nconsumers++] = consumer;
}

/* Returns the number of inboxes.  Capacities are known once shared memory is being requested. */
int
inbox_count(void)
{
	if (unlikely(starts[nconsumers] == 0))
		for (int i = 0; i < nconsumers; i++)
			starts[i + 1] = starts[i] + consumers[i]->capacity();
	return starts[nconsumers];
}

const Consumer *
consumer_of(int inbox)
{
	int i = 0;

	Assert(inbox >= 0 && inbox < starts[nconsumers]);
	while (inbox >= starts[i + 1])
		i++;
	return consumers[i];
}

/* Returns the number of the inbox that belongs to one of a consumer's slots. */
int
consumer_inbox(const Consumer *consumer, int slot)
{
	int i = 0;

	while (consumers[i] != consumer)
		i++;
	Assert(slot >= 0 && starts[i] + slot < starts[i + 1]);
	return starts[i] + slot;
}

/* The inverse of consumer_inbox(). */
int
consumer_slot(const Consumer *consumer, int inbox)
{
	Assert(consumer_of(inbox) == consumer);
	return inbox - consumer_inbox(consumer, 0);
}
