/*
 * check_stream.c
 *	  Checks one reader's stream against what was sent and what it listened to.
 *
 * A listen that commits is owed a transaction that began to commit after its
 * statement, or whose row the listener could not see just after that statement.
 * It must not get one that had ended before the statement (except on a standby,
 * which may not have replayed it yet).  Those in between it may get or not.  But
 * it gets all or nothing of what a transaction sent on one channel, and what it
 * gets on one channel it also gets on those whose listens committed earlier.
 *
 * Overlapping listens, such as a channel and a prefix, count as one for as long
 * as any of them covers the channel.
 *
 * What is pending is dropped at a disconnection, and at an unlisten unless its
 * sender was answered before the block began.  Anything else that is owed is
 * lost for certain only if a later transaction arrived in its stead.
 * The rest is "due", for as long as the reader still listens.
 */
#include "stress.h"

#include <stdlib.h>

typedef struct Checker
{
	const Stream *stream;
	const Phase *phase;			  /* the current one */
	const Phase *since[CHANNELS]; /* where each current listen began */
	ChannelSet *received;		  /* by transaction index */
	Tick horizon;				  /* the latest commit_begin among those received */
	const Transaction *due;
} Checker;

static bool
is_owed(const Transaction *transaction, const Listen *listen)
{
	return transaction->commit_begin > listen->end ||
		   (transaction->writes && transaction->id > listen->snapshot.newest[transaction->actor]);
}

/* The channels that a transaction must arrive on, given that it came on these. */
static ChannelSet
whole_of(const Checker *checker, const Transaction *transaction, ChannelSet seen)
{
	ChannelSet whole = seen;

	for (int channel = 0; channel < CHANNELS; channel++)
	{
		const Phase *since = checker->since[channel];

		if ((seen & ONLY(channel)) && since == NULL)
			fail("stray", "%s got transaction %u on %s, to which it did not listen",
				 checker->stream->name, transaction->id, channel_names[channel]);
		if (since == NULL)
			continue;
		if (is_owed(transaction, &since->listens[channel]))
			whole |= ONLY(channel);
		if (!(seen & ONLY(channel)))
			continue;
		if (!options.standby && transaction->commit_end < since->listens[channel].begin)
			fail("stale", "%s got transaction %u, which ended before it listened to %s",
				 checker->stream->name, transaction->id, channel_names[channel]);
		for (int other = 0; other < CHANNELS; other++)
		{
			if (checker->since[other] != NULL && checker->since[other] < since)
				whole |= ONLY(other);
		}
	}
	return whole;
}

/* Does the next phase begin at or before this position? */
static bool
phase_ends_by(const Checker *checker, size_t position)
{
	const Phase *next = checker->phase + 1;

	return next < checker->stream->phases + checker->stream->phase_count &&
		   next->position <= position;
}

/* Checks the deliveries of the transaction that starts here, and returns their end. */
static size_t
check_run(Checker *checker, size_t start)
{
	const Stream *stream = checker->stream;
	const Transaction *transaction = find_transaction(stream->deliveries[start].transaction);
	ChannelSet *received = &checker->received[index_of(transaction->id)];
	ChannelSet channels = 0;
	size_t position = start;
	size_t end;

	if (transaction->outcome == ABORTED)
		fail("aborted", "%s got transaction %u", stream->name, transaction->id);
	if (*received != 0)
		fail("doubled", "%s got transaction %u a second time", stream->name, transaction->id);

	for (end = start; end < stream->count; end++)
	{
		if (stream->deliveries[end].transaction != transaction->id)
			break;
		channels |= ONLY(transaction->messages[stream->deliveries[end].key].channel);
	}
	if (phase_ends_by(checker, end - 1) && checker->phase[1].in_block)
		fail("torn", "%s ran a transaction block in the middle of getting transaction %u",
			 stream->name, transaction->id);
	*received = channels = whole_of(checker, transaction, channels);
	if (transaction->commit_begin > checker->horizon)
		checker->horizon = transaction->commit_begin;

	for (size_t i = 0; i < transaction->expected_count; i++)
	{
		uint32_t key = transaction->expected[i];

		if (!(channels & ONLY(transaction->messages[key].channel)))
			continue;
		if (position == stream->count)
		{
			checker->due = transaction;
			break;
		}
		if (position == end || stream->deliveries[position].key != key)
			fail("torn",
				 "%s got \"%u %u\" where \"%u %u\" on %s belongs, after %zu of that transaction%s",
				 stream->name, stream->deliveries[position].transaction,
				 stream->deliveries[position].key, transaction->id, key,
				 channel_names[transaction->messages[key].channel], position - start,
				 phase_ends_by(checker, position) ? " and a change of channels" : "");
		position++;
	}
	if (position < end)
		fail("doubled", "%s got a surplus \"%u %u\"", stream->name, transaction->id,
			 stream->deliveries[position].key);
	return end;
}

/* Checks that a listen has missed nothing so far, and returns something due. */
static const Transaction *
check_complete(const Checker *checker, int channel)
{
	const Listen *listen = &checker->since[channel]->listens[channel];
	const Transaction *due = NULL;

	for (size_t i = 0; i < transaction_count(); i++)
	{
		const Transaction *transaction = transaction_at(i);

		if (transaction->outcome != COMMITTED || !(transaction->channels & ONLY(channel)) ||
			(checker->received[i] & ONLY(channel)) || !is_owed(transaction, listen))
			continue;
		if (transaction->commit_end < checker->horizon)
			fail("lost", "%s never got transaction %u on %s (%s its listen)", checker->stream->name,
				 transaction->id, channel_names[channel],
				 transaction->commit_begin > listen->end ? "after" : "racing");
		if (!options.standby && !(checker->phase->channels & ONLY(channel)) &&
			transaction->answered < checker->phase->block_begin)
			fail("lost", "%s never got transaction %u on %s, from before its unlisten",
				 checker->stream->name, transaction->id, channel_names[channel]);
		due = transaction;
	}
	return due;
}

static void
enter_phases(Checker *checker, size_t position)
{
	while (phase_ends_by(checker, position))
	{
		checker->phase++;
		for (int channel = 0; channel < CHANNELS; channel++)
		{
			bool listens = (checker->phase->channels & ONLY(channel)) != 0;

			if (listens && checker->since[channel] == NULL)
				checker->since[channel] = checker->phase;
			else if (!listens && checker->since[channel] != NULL)
			{
				check_complete(checker, channel);
				checker->since[channel] = NULL;
			}
		}
	}
}

/* Returns a transaction that is due, or NULL.  The senders must have finished. */
const Transaction *
check_stream(const Stream *stream)
{
	Checker checker = {.stream = stream,
					   .phase = stream->phases,
					   .received = allocate(transaction_count(), sizeof(ChannelSet))};

	for (size_t position = 0; position < stream->count; position = check_run(&checker, position))
		enter_phases(&checker, position);
	enter_phases(&checker, stream->count);

	for (int channel = 0; channel < CHANNELS; channel++)
	{
		const Transaction *due = checker.since[channel] ? check_complete(&checker, channel) : NULL;

		if (due != NULL)
			checker.due = due;
	}
	free(checker.received);
	return checker.due;
}
