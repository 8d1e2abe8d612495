/*
 * interests.c
 *	  Makes up a listener's listens and unlistens, and works out from when it
 *	  must hear each channel.
 */
#include "stress.h"

/* Where each kind of interest starts in Interests.since */
#define BY_FUNCTION 0
#define BY_STATEMENT CHANNELS
#define BY_PREFIX (2 * CHANNELS)

static ChannelSet
covered_by(int interest)
{
	return interest >= BY_PREFIX ? prefix_channels(interest - BY_PREFIX)
								 : ONLY(interest % CHANNELS);
}

static void
take_up(Interests *interests, int interest)
{
	if (interests->since[interest] == 0)
		interests->since[interest] = interests->step;
	for (int channel = 0; channel < CHANNELS; channel++)
	{
		if ((covered_by(interest) & ONLY(channel)) && interests->first[channel] == 0)
			interests->first[channel] = interests->step;
	}
}

static void
give_up(Interests *interests, int first, int count)
{
	for (int interest = first; interest < first + count; interest++)
		interests->since[interest] = 0;
}

/* Adds a listen on a given channel, by an interface that the listener uses. */
void
compose_listen_on(Actor *actor, Interests *interests, int channel, Script *script)
{
	if (interests->uses_statements && (!interests->uses_functions || one_in(actor, 2)))
	{
		if (NEVER_IN_CORE(channel))
			channel--;
		add(script, "LISTEN %s;", channel_names[channel]);
		take_up(interests, BY_STATEMENT + channel);
	}
	else
	{
		add(script, "SELECT fastnotify_listen('%s');", channel_names[channel]);
		take_up(interests, BY_FUNCTION + channel);
	}
}

/* Adds a listen on any channel or prefix.  Prefixes would loosen a crowded round's bound. */
void
compose_listen(Actor *actor, Interests *interests, Script *script)
{
	int prefix = (int) random_below(actor, PREFIXES);

	if (!interests->uses_functions || this_round.crowded || !one_in(actor, 12))
	{
		compose_listen_on(actor, interests, channel_to_read(actor), script);
		return;
	}
	this_round.prefix_used[prefix] = true;
	add(script, "SELECT fastnotify_listen_prefix('%s');", prefix_names[prefix]);
	take_up(interests, BY_PREFIX + prefix);
}

/* Adds an unlisten that ends both ways of listening on a given channel. */
void
compose_unlisten_from(Interests *interests, int channel, Script *script)
{
	add(script, channel == LONG_CHANNEL ? "SELECT fastnotify_unlisten('%s');" : "UNLISTEN %s;",
		channel_names[channel]);
	give_up(interests, BY_FUNCTION + channel, 1);
	give_up(interests, BY_STATEMENT + channel, 1);
}

void
compose_unlisten(Actor *actor, Interests *interests, Script *script)
{
	int channel = channel_to_read(actor);
	int prefix = (int) random_below(actor, PREFIXES);
	uint32_t choice = random_below(actor, 16);

	if (choice == 0)
	{
		add(script, "UNLISTEN *;");
		give_up(interests, 0, INTERESTS);
	}
	else if (choice == 1)
	{
		add(script, "SELECT fastnotify_unlisten_all();");
		give_up(interests, BY_FUNCTION, CHANNELS);
		give_up(interests, BY_PREFIX, PREFIXES);
	}
	else if (choice < 6)
	{
		add(script, "SELECT fastnotify_unlisten_prefix('%s');", prefix_names[prefix]);
		give_up(interests, BY_PREFIX + prefix, 1);
	}
	else if (choice < 10)
	{
		add(script, "SELECT fastnotify_unlisten('%s');", channel_names[channel]);
		give_up(interests, BY_FUNCTION + channel, 1);
	}
	else
		compose_unlisten_from(interests, channel, script);
}

/*
 * Fills in a phase's channels and listens from the steps of the transaction
 * that opened it.  A channel must be heard from the earliest listen that lasted
 * to the commit, and may be heard from the earliest that was not rolled back.
 */
void
describe_phase(Phase *phase, const Interests *interests, const Listen *steps)
{
	for (int channel = 0; channel < CHANNELS; channel++)
	{
		int earliest = 0;

		for (int interest = 0; interest < INTERESTS; interest++)
		{
			int since = interests->since[interest];

			if (since != 0 && (covered_by(interest) & ONLY(channel)) &&
				(earliest == 0 || since < earliest))
				earliest = since;
		}
		if (earliest != 0)
			phase->channels |= ONLY(channel);
		if (earliest > EARLIER_STEP)
		{
			phase->listens[channel] = steps[earliest];
			phase->listens[channel].begin = steps[interests->first[channel]].begin;
		}
	}
}

/* Returns a copy of committed interests, for a new transaction to change. */
Interests
begin_changes(const Interests *committed)
{
	Interests interests = {.uses_functions = committed->uses_functions,
						   .uses_statements = committed->uses_statements,
						   .step = EARLIER_STEP + 1};

	for (int interest = 0; interest < INTERESTS; interest++)
		interests.since[interest] = committed->since[interest] != 0 ? EARLIER_STEP : 0;
	return interests;
}
