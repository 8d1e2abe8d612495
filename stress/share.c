/*
 * share.c
 *	  Checks work that several readers share out: together they get each notification once.
 *
 * No order is promised among them.
 */
#include "stress.h"

#include <stdlib.h>

static pthread_mutex_t shares_lock = PTHREAD_MUTEX_INITIALIZER;

static int
compare_deliveries(const void *left, const void *right)
{
	const Delivery *a = left;
	const Delivery *b = right;

	if (a->transaction != b->transaction)
		return a->transaction < b->transaction ? -1 : 1;
	return (a->key > b->key) - (a->key < b->key);
}

/* Checks the deliveries from one transaction, and says if any are missing. */
static bool
check_transaction(const Share *share, const Transaction *transaction, size_t *position)
{
	const Stream *received = &share->received;
	size_t *owed = allocate(transaction->message_count, sizeof(size_t));
	size_t missing = 0;

	for (size_t i = 0; i < transaction->expected_count; i++)
	{
		if (share->channels & ONLY(transaction->messages[transaction->expected[i]].channel))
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

/* Returns a transaction that is still owed, or NULL.  The senders must have finished. */
const Transaction *
check_share(Share *share)
{
	Stream *received = &share->received;
	const Transaction *due = NULL;
	size_t position = 0;

	pthread_mutex_lock(&shares_lock);
	if (received->count > 0)
		qsort(received->deliveries, received->count, sizeof(Delivery), compare_deliveries);
	for (size_t i = 0; i < transaction_count(); i++)
	{
		if (check_transaction(share, transaction_at(i), &position) && due == NULL)
			due = transaction_at(i);
	}
	pthread_mutex_unlock(&shares_lock);
	return due;
}

/* Moves what one reader has got to what all of them have. */
void
hand_in(Share *share, Stream *stream)
{
	pthread_mutex_lock(&shares_lock);
	for (size_t i = 0; i < stream->count; i++)
		APPEND(share->received.deliveries, share->received.count, stream->deliveries[i]);
	pthread_mutex_unlock(&shares_lock);
	stream->count = 0;
}

/* Checks what came last, when all readers have gone, counts it all, and starts afresh. */
void
reset_share(Share *share, Counter counter)
{
	check_share(share);
	counters[counter] += share->received.count;
	counters[COUNT_DELIVERIES] += share->received.count;
	free(share->received.deliveries);
	*share = (Share){0};
}
