/*
 * compose.c
 *	  Makes up the body of a sending transaction, and works out what a listener
 *	  should get from it.
 */
#include "stress.h"

/* The longest "ID KEY " must fit. */
#define MIN_PAYLOAD 20
#define MAX_CORE_PAYLOAD 7999
#define MAX_PAYLOAD 1048576
#define MAX_NESTING 2

typedef struct Composer
{
	Actor *actor;
	Transaction *transaction;
	Script *script;
	bool accelerated;
	const char *verb; /* SELECT, or PERFORM in PL/pgSQL */
} Composer;

static void compose_steps(Composer *composer, int depth);

static uint32_t
new_message(Transaction *transaction, int channel, uint32_t length)
{
	Message message = {.length = length, .channel = (uint8_t) channel};

	APPEND(transaction->messages, transaction->message_count, message);
	return (uint32_t) transaction->message_count - 1;
}

static void
stage(Transaction *transaction, uint32_t key, bool deduplicate)
{
	if (deduplicate && transaction->messages[key].staged)
		return;
	transaction->messages[key].staged = true;
	APPEND(transaction->expected, transaction->expected_count, key);
}

/* A key is repeated only within one step, so no earlier copy can remain. */
static void
roll_back_to(Transaction *transaction, size_t count)
{
	while (transaction->expected_count > count)
		transaction->messages[transaction->expected[--transaction->expected_count]].staged = false;
	counters[COUNT_SAVEPOINT_ROLLBACKS]++;
}

static void
add_call(const Composer *composer, const char *function, uint32_t key, const char *more)
{
	const Message *message = &composer->transaction->messages[key];

	add(composer->script, "%s %s('%s', rpad('', %u, '%u %u ')%s);", composer->verb, function,
		channel_names[message->channel], message->length, composer->transaction->id, key, more);
}

static void
add_statement(const Composer *composer, uint32_t key)
{
	const Message *message = &composer->transaction->messages[key];
	char unit[MIN_PAYLOAD + 4];
	uint32_t length =
		(uint32_t) snprintf(unit, sizeof(unit), "%u %u ", composer->transaction->id, key);

	add(composer->script, "NOTIFY %s, '", channel_names[message->channel]);
	for (uint32_t done = 0; done < message->length; done += length)
		add(composer->script, "%.*s", (int) (message->length - done), unit);
	add(composer->script, "';");
}

/* Sends a message by any interface that can carry it. */
static void
send_message(const Composer *composer, uint32_t key)
{
	const Message *message = &composer->transaction->messages[key];
	bool may_use_core = message->length <= MAX_CORE_PAYLOAD && message->channel != LONG_CHANNEL &&
						(composer->accelerated || NEVER_IN_CORE(message->channel));
	uint32_t interface = random_below(composer->actor, 3);

	if (interface == 0 || !may_use_core)
		add_call(composer, "fastnotify_notify", key, "");
	else if (interface == 1)
		add_call(composer, "pg_notify", key, "");
	else
		add_statement(composer, key);
	stage(composer->transaction, key, true);
}

static uint32_t
random_message(const Composer *composer)
{
	Actor *actor = composer->actor;
	uint32_t most = 100;
	uint32_t length;

	if (this_round.bulky && one_in(actor, 40))
		most = MAX_PAYLOAD;
	else if (one_in(actor, 10))
		most = MAX_CORE_PAYLOAD;
	length = one_in(actor, 20) ? most : MIN_PAYLOAD + random_size(actor, most - MIN_PAYLOAD);
	if (length > MAX_CORE_PAYLOAD)
		counters[COUNT_LARGE_PAYLOADS]++;
	return new_message(composer->transaction, channel_to_notify(actor), length);
}

/* Sends one message several times, with deduplication off. */
static void
send_repeats(const Composer *composer)
{
	uint32_t key = random_message(composer);

	for (uint32_t left = 2 + random_below(composer->actor, 2); left > 0; left--)
	{
		add_call(composer, "fastnotify_notify", key, ", deduplicate => false");
		stage(composer->transaction, key, false);
	}
}

/* Sends many messages in one statement, taking a range of channels in turn. */
static void
send_series(const Composer *composer, uint32_t count, uint32_t lowest, uint32_t width,
			uint32_t length)
{
	Transaction *transaction = composer->transaction;
	uint32_t first = (uint32_t) transaction->message_count;
	ChannelSet channels = (ONLY(width) - 1) << lowest;
	bool through_core =
		composer->accelerated && one_in(composer->actor, 2) && !(channels & ONLY(LONG_CHANNEL));

	for (uint32_t key = first; key < first + count; key++)
		stage(transaction, new_message(transaction, (int) (lowest + key % width), length), true);

	add(composer->script, "%s count(%s((", composer->verb,
		through_core ? "pg_notify" : "fastnotify_notify");
	add_channel_array(composer->script, channels);
	add(composer->script,
		")[1 + key %% %u], rpad('', %u, '%u ' || key || ' '))) "
		"FROM generate_series(%u, %u) key;",
		width, length, transaction->id, first, first + count - 1);
}

static void
send_random_series(const Composer *composer)
{
	Actor *actor = composer->actor;
	uint32_t count = random_size(actor, this_round.bulky ? (uint32_t) options.bulk : 40);
	uint32_t channels = one_in(actor, 2) ? SHARED_CHANNELS : CHANNELS;
	uint32_t width = random_size(actor, channels);
	uint32_t lowest = random_below(actor, channels - width + 1);

	send_series(composer, count, lowest, width, MIN_PAYLOAD + random_size(actor, 60));
}

/* Sends broadcasts, and mostly a tiny message to the own channel of some readers too. */
static void
send_to_crowd(const Composer *composer)
{
	Actor *actor = composer->actor;
	uint32_t owners = CHANNELS - SHARED_CHANNELS;

	send_series(composer, 1 + random_below(actor, 30), BROADCAST_CHANNEL, 1, 4000);
	if (!one_in(actor, 4))
		send_series(composer, 1 + random_below(actor, owners), SHARED_CHANNELS, owners,
					MIN_PAYLOAD);
}

static void
compose_savepoint(Composer *composer, int depth)
{
	size_t before = composer->transaction->expected_count;

	add(composer->script, "SAVEPOINT s%d;", depth);
	compose_steps(composer, depth + 1);
	if (one_in(composer->actor, 2))
	{
		add(composer->script, "ROLLBACK TO s%d;", depth);
		roll_back_to(composer->transaction, before);
	}
	if (one_in(composer->actor, 2))
		add(composer->script, "RELEASE s%d;", depth);
}

static void
compose_exception_block(const Composer *composer)
{
	size_t before = composer->transaction->expected_count;
	Composer inner = *composer;

	inner.verb = "PERFORM";
	add(composer->script, "DO $$BEGIN ");
	compose_steps(&inner, MAX_NESTING);
	if (one_in(composer->actor, 2))
	{
		add(composer->script, "RAISE division_by_zero;");
		roll_back_to(composer->transaction, before);
	}
	add(composer->script, "EXCEPTION WHEN division_by_zero THEN NULL; END$$;");
}

static void
compose_steps(Composer *composer, int depth)
{
	Actor *actor = composer->actor;
	const Transaction *transaction = composer->transaction;

	for (uint32_t left = random_size(actor, 8); left > 0; left--)
	{
		uint32_t choice = random_below(actor, 16);

		if (choice < 2 && depth < MAX_NESTING)
			compose_savepoint(composer, depth);
		else if (choice == 2 && depth < MAX_NESTING)
			compose_exception_block(composer);
		else if (choice == 3)
			send_repeats(composer);
		else if (choice < 6 && transaction->message_count > 0)
			send_message(composer, random_below(actor, (uint32_t) transaction->message_count));
		else if (choice < 9)
			send_random_series(composer);
		else
			send_message(composer, random_message(composer));
	}
}

/*
 * A writer stores its id in its own row, which shows readers whether it is
 * visible, and holds a lock of that number, which shows whether its locks are
 * gone.  The baton is a row that all share: who reads or takes it has seen the
 * effects of its last holder, with no client in between.
 */
static void
compose_writes(Actor *actor, Transaction *transaction, Script *script)
{
	transaction->writes = true;
	add(script,
		"SELECT pg_advisory_xact_lock(%u); UPDATE stress_progress SET newest = %u WHERE actor = %d;",
		transaction->id, transaction->id, actor->id);
	if (one_in(actor, 3))
		add(script, "SET LOCAL commit_delay = %u;", random_size(actor, 20000));
	if (one_in(actor, 4))
		add(script,
			"UPDATE stress_baton SET previous = holder, holder = %u RETURNING previous AS answer;",
			transaction->id);
}

/* Adds statements for use in a transaction block. */
void
compose_sends(Actor *actor, Transaction *transaction, Script *script)
{
	Composer composer = {actor, transaction, script, !one_in(actor, 8), "SELECT"};

	if (!composer.accelerated)
		add(script, "SET LOCAL fastnotify.accelerate = off;");
	compose_steps(&composer, 0);
	if (this_round.crowded)
		send_to_crowd(&composer);
	if (one_in(actor, 2))
		compose_writes(actor, transaction, script);
	else if (one_in(actor, 2))
		add(script, "SELECT holder AS answer FROM stress_baton;");

	for (size_t i = 0; i < transaction->expected_count; i++)
		transaction->channels |= ONLY(transaction->messages[transaction->expected[i]].channel);
}

/* Adds one small notification on a given channel. */
void
compose_single(Transaction *transaction, int channel, Script *script)
{
	Composer composer = {.transaction = transaction, .script = script, .verb = "SELECT"};
	uint32_t key = new_message(transaction, channel, MIN_PAYLOAD);

	add_call(&composer, "fastnotify_notify", key, "");
	stage(transaction, key, true);
	transaction->channels = ONLY(channel);
}
