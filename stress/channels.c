/*
 * channels.c
 *	  The names of channels and prefixes, and who picks which.
 */
#include <string.h>

#include "stress.h"

char channel_names[CHANNELS][LONG_NAME + 1];
const char *const prefix_names[PREFIXES] = {"stress_a", "stress_b", "stress_c", "stress_d",
											"stress_"};

void
name_channels(void)
{
	for (int channel = 0; channel < CHANNELS; channel++)
	{
		if (channel < SHARED_CHANNELS)
			snprintf(channel_names[channel], sizeof(channel_names[channel]), "stress_%c%d",
					 'a' + channel / FAMILY_SIZE, channel % FAMILY_SIZE);
		else
			snprintf(channel_names[channel], sizeof(channel_names[channel]), "stress_own%d",
					 channel - SHARED_CHANNELS + SENDERS);
	}
	for (size_t at = strlen(channel_names[LONG_CHANNEL]); at < LONG_NAME; at++)
		channel_names[LONG_CHANNEL][at] = '_';
	memcpy(channel_names[LONG_CHANNEL - 1], channel_names[LONG_CHANNEL], SHORT_NAME);
}

ChannelSet
prefix_channels(int prefix)
{
	return prefix == FAMILIES ? ALL_CHANNELS : (ONLY(FAMILY_SIZE) - 1) << (prefix * FAMILY_SIZE);
}

/* Picks a shared channel, or the reader's own. */
int
channel_to_read(Actor *actor)
{
	return one_in(actor, 8) ? OWN_CHANNEL(actor) : (int) random_below(actor, SHARED_CHANNELS);
}

/* Picks any channel, with the shared ones likelier. */
int
channel_to_notify(Actor *actor)
{
	return (int) random_below(actor, one_in(actor, 2) ? SHARED_CHANNELS : CHANNELS);
}

/* Adds an array literal. */
void
add_channel_array(Script *script, ChannelSet channels)
{
	const char *separator = "";

	add(script, "'{");
	for (int channel = 0; channel < CHANNELS; channel++)
	{
		if (channels & ONLY(channel))
		{
			add(script, "%s%s", separator, channel_names[channel]);
			separator = ",";
		}
	}
	add(script, "}'::text[]");
}
