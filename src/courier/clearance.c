/*
 * clearance.c
 *	  Tells a courier which events of watched tables it may send for a listener.
 *
 * A courier has no catalogs, and cannot judge an audience.  So it hands the first event of a table
 * back.  The listener judges and sends that one, and lists its audience here for the next loan.
 * The list is void once anybody's rights or any table may have changed.
 *
 * Entries are compared in full.  With a digest, a table's owner could look for one that collides.
 */
#include "postgres.h"

#include "courier/clearance.h"
#include "privilege/changes.h"

/* An entry is the lengths of a channel and an audience, a byte each, and then those two. */
#define ENTRY_HEAD 2

void
clearance_renew(Clearance *clearance)
{
	uint64 rights = rights_epoch();
	uint64 tables = tables_epoch();

	if (clearance->rights_epoch != rights || clearance->tables_epoch != tables)
		clearance_reset(clearance);
	clearance->rights_epoch = rights;
	clearance->tables_epoch = tables;
}

/* An entry without a channel is for all channels. */
static bool
has_entry(const Clearance *clearance, const Message *event)
{
	Span wanted = message_audience(event);

	for (const char *entry = clearance->entries; entry < clearance->entries + clearance->used;)
	{
		Span channel = {entry + ENTRY_HEAD, (uint8) entry[0]};
		Span audience = {channel.data + channel.length, (uint8) entry[1]};

		if (spans_equal(audience, wanted) &&
			(channel.length == 0 || spans_equal(channel, message_channel(event))))
			return true;
		entry = audience.data + audience.length;
	}
	return false;
}

/* Adds an event's audience.  A full list starts anew.  One with many roles is left out. */
void
clearance_add(Clearance *clearance, const Message *event, bool on_any_channel)
{
	Span audience = message_audience(event);
	size_t channel_length = on_any_channel ? 0 : event->channel_length;
	size_t size = ENTRY_HEAD + channel_length + audience.length;
	char *entry;

	if (audience.length > PG_UINT8_MAX || has_entry(clearance, event))
		return;
	if (clearance->used + size > sizeof(clearance->entries))
		clearance_reset(clearance);
	entry = clearance->entries + clearance->used;
	entry[0] = (char) channel_length;
	entry[1] = (char) audience.length;
	memcpy(entry + ENTRY_HEAD, message_channel(event).data, channel_length);
	memcpy(entry + ENTRY_HEAD + channel_length, audience.data, audience.length);
	clearance->used += size;
}

bool
clearance_covers(const Clearance *clearance, const Message *event)
{
	return has_entry(clearance, event) && rights_epoch_holds(clearance->rights_epoch) &&
		   tables_epoch_holds(clearance->tables_epoch);
}
