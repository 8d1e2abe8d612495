/*
 * unordered.c
 *	  Takes from the log of a subscription that is not ordered.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "subscription/read.h"
#include "subscription/unordered.h"

/* Takes the oldest rows that are free and due.  One that has failed before comes alone. */
void
take_in_any_order(Take *take)
{
	Reader *reader = take->reader;
	const Source *source = &reader->source;
	MemoryContext context;
	MemoryContext caller;
	bool more = true;

	if (take->sink == NULL)
	{
		take->rows += take_wants_more(take) && read_find_row(source, 0, take, &take->oldest);
		return;
	}
	context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify portion", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	while (more && take_wants_more(take))
	{
		Range range = read_next_range(source, 0, take);
		Portion portion;
		ListCell *cell;

		if (range.failures > 0 && take->rows > 0)
			break;
		MemoryContextReset(context);
		portion = read_portion(source, &range,
							   range.failures > 0 ? 1 : take->max_count - take->rows, true);

		/*
		 * Hold the range even if it gave no row, because all of it was left out or was for other
		 * subscriptions.  Our commit then acknowledges it.  Otherwise it would stay free for ever,
		 * and keep the ledger's floor from rising.
		 */
		portion.range.state = RANGE_TAKEN;
		if ((portion.visited.count > 0 || portion.reached == range.end) &&
			!reader_claim(reader, &range, &portion.range))
			continue;

		foreach(cell, portion.items)
			take_put(take, lfirst(cell), range.failures);
		more = portion.is_full || portion.reached == range.end ||
			   read_next_range(source, 0, take).start < range.start;
		if (portion.rows > 0)
			reader->oldest_left = portion.last_time;
	}
	take->leaves_more |= more;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
