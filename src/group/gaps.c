/*
 * gaps.c
 *	  Remembers for a worker group which watched tables have had an event withheld.
 *
 * A lone listener does that for itself; see session/reloads.c.  A member cannot, since the table's
 * next event may go to another member.  Only a gap for which the group has no room is left to the
 * member that gets it, which then sends the reload ahead of its own next event of that table.
 */
#include "postgres.h"

#include "group/gaps.h"
#include "privilege/audience.h"

/* Remembers a gap, or marks the event that follows one.  Returns whether the member is to get it. */
static bool
follow_gaps(GroupGaps *gaps, Message *message)
{
	Oid watched = audience_table(message);
	int place = 0;

	while (place < gaps->count && gaps->tables[place] != watched)
		place++;
	if (message->kind == MESSAGE_GAP && place < lengthof(gaps->tables))
	{
		gaps->tables[place] = watched;
		gaps->count = Max(gaps->count, place + 1);
		return false;
	}
	if (message->kind == MESSAGE_EVENT && place < gaps->count)
	{
		gaps->tables[place] = gaps->tables[--gaps->count];
		message->kind = MESSAGE_EVENT_AFTER_GAP;
	}
	return true;
}

/* Takes the gaps that the group remembers out of a batch, and marks the events after them. */
void
group_gaps_follow(GroupGaps *gaps, Batch *batch)
{
	for (int offset = 0; offset < batch->buffer.len;)
	{
		char *start = batch->buffer.data + offset;
		Message *message = unconstify(Message *, notification_message((Notification *) start));
		int size = notification_size(message);

		if (likely(message->kind == MESSAGE_PLAIN) || follow_gaps(gaps, message))
			offset += size;
		else
		{
			batch->buffer.len -= size;
			batch->count--;
			memmove(start, start + size, batch->buffer.len - offset);
		}
	}
}
