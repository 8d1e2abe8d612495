/*
 * history.c
 *	  The record of one round: its transactions, and what each reader got.
 */
#include "stress.h"

#include <stdlib.h>
#include <string.h>

static _Atomic Tick last_tick;
static Transaction transactions[MAX_TRANSACTIONS];
static atomic_size_t transactions_used;
static uint32_t first_id = 1;
static Stream *_Atomic streams;

Tick
tick(void)
{
	return ++last_tick;
}

/* Returns NULL if the round has no room for another. */
Transaction *
new_transaction(Actor *actor)
{
	size_t index = transactions_used++;
	Transaction *transaction;

	if (index >= MAX_TRANSACTIONS)
		return NULL;
	connect_if_needed(&actor->main);
	transaction = &transactions[index];
	transaction->id = first_id + (uint32_t) index;
	transaction->actor = actor->id;
	transaction->pid = actor->main.pid;
	transaction->outcome = ABORTED;
	transaction->commit_end = NEVER;
	return transaction;
}

size_t
transaction_count(void)
{
	size_t used = transactions_used;

	return used < MAX_TRANSACTIONS ? used : MAX_TRANSACTIONS;
}

Transaction *
transaction_at(size_t index)
{
	return &transactions[index];
}

size_t
index_of(uint32_t id)
{
	return id - first_id;
}

/* Returns NULL unless the id is of this round. */
Transaction *
find_transaction(uint32_t id)
{
	return index_of(id) < transaction_count() ? &transactions[index_of(id)] : NULL;
}

/*
 * A reader can learn of a commit before its sender does.  Whichever of them
 * is first sets the time, which makes the checks of order tighter.
 */
void
note_ended(Transaction *transaction)
{
	Tick unset = NEVER;

	if (transaction->commit_end == NEVER)
		atomic_compare_exchange_strong(&transaction->commit_end, &unset, tick());
}

/* Starts a stream that listens to nothing yet. */
Stream *
new_stream(const char *kind, const Actor *actor)
{
	Stream *stream = allocate(1, sizeof(Stream));
	Phase deaf = {0};

	snprintf(stream->name, sizeof(stream->name), "%s %d (pid %d)", kind, actor->id,
			 actor->main.pid);
	APPEND(stream->phases, stream->phase_count, deaf);
	stream->next = atomic_exchange(&streams, stream);
	return stream;
}

const Stream *
all_streams(void)
{
	return streams;
}

/* Reads a number and the space after it. */
static bool
parse_number(const char **cursor, uint32_t *number)
{
	*number = 0;
	while (**cursor >= '0' && **cursor <= '9')
		*number = *number * 10 + (uint32_t) (*(*cursor)++ - '0');
	return *(*cursor)++ == ' ';
}

/*
 * Checks what a notification shows by itself, and records it.  A payload is
 * "ID KEY ", repeated up to the message's length.
 */
void
record_delivery(Stream *stream, const char *channel, const char *payload, int pid)
{
	const char *rest = payload;
	Delivery delivery;
	Transaction *transaction;
	const Message *message;

	if (!parse_number(&rest, &delivery.transaction) || !parse_number(&rest, &delivery.key) ||
		(transaction = find_transaction(delivery.transaction)) == NULL)
		fail("stray", "%s got \"%.40s\", which nobody sent in this round", stream->name, payload);
	if (transaction->commit_begin == 0)
		fail("uncommitted", "%s got transaction %u, which has not tried to commit", stream->name,
			 transaction->id);
	if (delivery.key >= transaction->message_count)
		fail("corrupt", "%s got \"%.40s\", which was not sent", stream->name, payload);

	message = &transaction->messages[delivery.key];
	if (strcmp(channel, channel_names[message->channel]) != 0 || pid != transaction->pid ||
		strlen(payload) != message->length || memcmp(payload, rest, strlen(rest)) != 0)
		fail("corrupt", "%s got \"%.40s\" (%zu bytes, %s, pid %d); sent were %u bytes, %s, pid %d",
			 stream->name, payload, strlen(payload), channel, pid, message->length,
			 channel_names[message->channel], transaction->pid);

	note_ended(transaction);
	if (transaction->writes)
	{
		stream->heard.newest[transaction->actor] = transaction->id;
		stream->last_writer = transaction->id;
	}
	APPEND(stream->deliveries, stream->count, delivery);
}

void
forget_history(void)
{
	size_t count = transaction_count();

	for (size_t i = 0; i < count; i++)
	{
		free(transactions[i].messages);
		free(transactions[i].expected);
	}
	memset(transactions, 0, count * sizeof(Transaction));
	first_id += (uint32_t) count;
	transactions_used = 0;

	while (streams != NULL)
	{
		Stream *stream = streams;

		streams = stream->next;
		free(stream->deliveries);
		free(stream->phases);
		free(stream);
	}
}
