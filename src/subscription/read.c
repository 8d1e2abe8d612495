/*
 * read.c
 *	  What fetches and takes share, in a subscription of either kind.
 *
 * Both read a portion of one of the ledger's ranges at a time.  A notification on a channel
 * that the subscription's owner may not listen on is left out, but acknowledged with the rest.
 * A durable subscription first tells its reader so; see durable/withheld.c.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "privilege/privilege.h"
#include "subscription/read.h"

/* Raises an error unless the owner may listen on all channels that the subscription names. */
void
read_check_rights(const Source *source)
{
	static struct
	{
		uint64 token;
		uint64 version;
		Oid owner;
	} passed[64];
	int slot = source->token % lengthof(passed);
	uint64 version;
	ListCell *cell;

	if (!privilege_rules_exist())
		return;
	version = privilege_version();
	if (passed[slot].token == source->token && passed[slot].version == version &&
		passed[slot].owner == source->owner)
		return;
	foreach(cell, source->methods->channels(source))
		privilege_require(source->owner, cstring_span(lfirst(cell)), PRIVILEGE_LISTEN);
	passed[slot].token = source->token;
	passed[slot].version = version;
	passed[slot].owner = source->owner;
}

/*
 * Tells whether the owner may have a row.  If not, the row is to be left out, unless this raises the
 * error for one that must not be left out in silence.
 */
bool
read_may_return(const Source *source, const SourceItem *item)
{
	if (likely(privilege_has(source->owner, item->channel, PRIVILEGE_LISTEN)))
		return true;
	read_check_rights(source);
	if (!source->methods->may_leave_out(source, item))
		source->methods->report_left_out(source, item->channel);
	return false;
}

/* Discards at once some positions that have nothing for any reader, where that is possible. */
void
read_skip(const Source *source, uint64 from, uint64 to, Amount amount)
{
	bool skipped;

	if (to <= from)
		return;
	LWLockAcquire(source->ledger->lock, LW_EXCLUSIVE);
	skipped = ledger_skip(source->ledger, from, to, amount);
	LWLockRelease(source->ledger->lock);
	if (skipped)
		source->methods->discard(source, amount, false, 0);
}

static bool
add_to_portion(const SourceItem *item, void *arg)
{
	Portion *portion = arg;
	const Source *source = portion->source;
	uint64 bytes = item->channel.length + item->payload.length;

	amount_add(&portion->visited, (Amount){1, bytes});
	if (item->is_refused || !privilege_has(source->owner, item->channel, PRIVILEGE_LISTEN))
	{
		if (source->methods->may_leave_out != NULL && !source->methods->may_leave_out(source, item))
			portion->lost = source_item_copy(item);
		return portion->lost == NULL;
	}

	if (portion->rows++ == 0)
		portion->first_time = item->commit_time;
	portion->last_time = item->commit_time;
	portion->bytes += bytes;
	portion->range.end = item->position + 1;
	portion->range.amount = portion->visited;
	if (portion->keeps)
		portion->items = lappend(portion->items, source_item_copy(item));
	portion->is_full =
		portion->rows == portion->wanted || (portion->keeps && portion->bytes >= MAX_PORTION_BYTES);
	return !portion->is_full;
}

/*
 * Reads up to "wanted" rows from the start of a range.  If they are kept, they are those that
 * the active snapshot may see.  Discards at once what nobody is to see, where that is possible.
 */
Portion
read_portion(const Source *source, const Range *range, uint64 wanted, bool keeps)
{
	Portion portion = {source, keeps ? Min(wanted, MAX_PORTION_ROWS) : wanted, keeps};
	SourceScan scan = {range->start,   range->end,
					   portion.wanted, keeps ? GetActiveSnapshot() : NULL,
					   add_to_portion, &portion};

	CHECK_FOR_INTERRUPTS();
	portion.range.start = range->start;
	portion.reached = source->methods->scan(source, &scan);
	read_check_rights(source);
	if (portion.lost != NULL)
		source->methods->report_left_out(source, portion.lost->channel);
	if (portion.rows > 0)
		return portion;

	portion.range.end = portion.reached;
	portion.range.amount = portion.visited;
	read_skip(source, range->start, portion.reached, portion.visited);
	return portion;
}

/* Returns the range at a position, or for a take the first from there on that is free and due. */
Range
read_next_range(const Source *source, uint64 position, Take *take)
{
	Ledger *ledger = source->ledger;
	Range range;
	bool closed;

	LWLockAcquire(ledger->lock, LW_SHARED);
	range = take != NULL ? ledger_first_free(ledger, position) : ledger_range_at(ledger, position);
	while (take != NULL && take_must_wait_for(take, range.due))
		range = ledger_first_free(ledger, range.end);
	closed = ledger->closed;
	LWLockRelease(ledger->lock);
	if (closed)
		source->methods->report_closed(source);
	return range;
}

/* Returns the first range from a position on that has not been acknowledged. */
Range
read_next_unacknowledged(const Source *source, uint64 position)
{
	Range range;

	while ((range = read_next_range(source, position, NULL)).state == RANGE_DONE)
		position = range.end;
	return range;
}

/* Looks for a row in the ranges from a position on: those that a take may have, or all unacknowledged. */
bool
read_find_row(const Source *source, uint64 position, Take *take, TimestampTz *commit_time)
{
	for (;;)
	{
		Range range = take != NULL ? read_next_range(source, position, take)
								   : read_next_unacknowledged(source, position);
		Portion portion = read_portion(source, &range, 1, false);

		*commit_time = portion.first_time;
		if (portion.rows > 0 || portion.reached < range.end)
			return portion.rows > 0;
		position = range.end;
	}
}
