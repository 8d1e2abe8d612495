/*
 * read.c
 *	  Fetching from and taking from a subscription of either kind.
 *
 * Both read a portion of one of the ledger's ranges at a time.  A notification on a channel
 * that the subscription's owner may not listen on is left out, but acknowledged with the rest.
 * A durable subscription first tells its reader so; see durable/withheld.c.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "privilege/privilege.h"
#include "subscription/configure.h"
#include "subscription/read.h"

/* These bound the memory of a portion. */
#define MAX_PORTION_ROWS 1024
#define MAX_PORTION_BYTES ((uint64) 1024 * 1024)

/* What one scan has found, from the start of a range. */
typedef struct Portion
{
	const Source *source;
	uint64 wanted; /* how many rows at most */
	bool keeps;	   /* are the rows copied, or only counted? */
	List *items;   /* the copies */
	uint64 rows;
	uint64 bytes;
	TimestampTz first_time;
	TimestampTz last_time;
	SourceItem *lost; /* a copy of one that must not be left out in silence, if it stopped there */
	bool is_full;	  /* did the scan stop because of "wanted" or a bound? */

	/* Ends after the last row, or else where the scan stopped.  Includes what was left out. */
	Range range;
	Amount visited;
	uint64 reached; /* where the scan stopped */
} Portion;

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
static Portion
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
static Range
next_range(const Source *source, uint64 position, Take *take)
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
static Range
next_unacknowledged(const Source *source, uint64 position)
{
	Range range;

	while ((range = next_range(source, position, NULL)).state == RANGE_DONE)
		position = range.end;
	return range;
}

static uint64
acknowledged_position(const Source *source)
{
	uint64 position;

	LWLockAcquire(source->ledger->lock, LW_SHARED);
	position = source->ledger->acknowledged;
	LWLockRelease(source->ledger->lock);
	return position;
}

static Range
last_fetch(const Source *source)
{
	Range range;

	LWLockAcquire(source->ledger->lock, LW_SHARED);
	range = source->ledger->last_fetch;
	LWLockRelease(source->ledger->lock);
	return range;
}

static bool
note_position(const SourceItem *item, void *arg)
{
	*(uint64 *) arg = item->position + 1;
	return false;
}

/* A fetch reads only the log, and knows nothing of channels that takers hold. */
static void
check_fetchable(const Reader *reader)
{
	const char *name = NameStr(reader->source.name);

	if (!reader->source.is_durable)
		return;
	if (reader_options(reader).is_ordered)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot fetch from ordered subscription \"%s\"", name),
						errhint("Read it with fastnotify_take().")));
	if (reader_has_lane_rows(reader))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot fetch from subscription \"%s\" while it has failed "
							   "notifications",
							   name),
						errdetail("A fetch would skip them."),
						errhint("Take them, or drop them with fastnotify_discard().")));
}

/* Raises an error unless a reader can go on from this position without missing anything. */
void
read_check_position(const Reader *reader, uint64 after)
{
	const Source *source = &reader->source;
	uint64 acknowledged = acknowledged_position(source);
	uint64 found = 0;

	check_fetchable(reader);
	if (after > acknowledged)
	{
		if (last_fetch(source).end == after)
			return;
		source->methods->scan(source,
							  &(SourceScan){after - 1, after, 1, NULL, note_position, &found});
		if (found == after)
			return;
		acknowledged = acknowledged_position(source);
		if (after > acknowledged)
			source->methods->report_unknown(source, after);
	}
	if (after < acknowledged)
		report_gap(NameStr(source->name), "A later id was acknowledged.");
}

static void
report_conflict(const Source *source)
{
	ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("could not acknowledge notifications of subscription \"%s\" due to a "
						   "concurrent reader",
						   NameStr(source->name)),
					errdetail("Another transaction has acknowledged or holds some that this one "
							  "has fetched."),
					errhint("Roll back, and resume from the last acknowledged id.")));
}

static bool
count_item(const SourceItem *item, void *arg)
{
	amount_add(arg, (Amount){1, item->channel.length + item->payload.length});
	return true;
}

static Amount
amount_between(const Source *source, uint64 start, uint64 end)
{
	Range fetched = last_fetch(source);
	Amount amount = {0};

	if (fetched.start == start && fetched.end == end)
		return fetched.amount;
	source->methods->scan(source,
						  &(SourceScan){start, end, end - start, NULL, count_item, &amount});
	return amount;
}

/*
 * Holds all before a position, except what takers hold.  What this transaction has fetched,
 * it may have acted on, so it must be the only one to acknowledge that.
 */
static void
acknowledge(Reader *reader, uint64 after)
{
	const Source *source = &reader->source;
	uint64 position = reader->acknowledged;

	while (position < after)
	{
		Range seen = next_range(source, position, NULL);
		Range wanted = {seen.start, Min(seen.end, after), RANGE_ACKNOWLEDGING};

		CHECK_FOR_INTERRUPTS();
		if (reader_has_fetched(reader, position,
							   seen.state == RANGE_FREE ? Min(seen.start, after) : wanted.end))
			report_conflict(source);
		if (seen.start >= after)
			break;
		if (seen.state == RANGE_FREE || seen.state == RANGE_ACKNOWLEDGING)
		{
			wanted.amount = amount_between(source, wanted.start, wanted.end);
			if (!reader_claim(reader, &seen, &wanted))
				continue;
		}
		position = wanted.end;
	}
}

static void
put_rows(const Portion *portion, const RowSink *sink)
{
	ListCell *cell;

	foreach(cell, portion->items)
	{
		const SourceItem *item = lfirst(cell);

		sink->put((Cursor){portion->source->token, item->position + 1}, item, 0, sink->arg);
	}
}

static void
remember_fetch(const Source *source, const Range *range, bool goes_on)
{
	Range *last = &source->ledger->last_fetch;

	LWLockAcquire(source->ledger->lock, LW_EXCLUSIVE);
	if (goes_on && last->end == range->start)
	{
		last->end = range->end;
		amount_add(&last->amount, range->amount);
	}
	else
		*last = *range;
	LWLockRelease(source->ledger->lock);
}

static MemoryContext
make_portion_context(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "fastnotify portion",
								 ALLOCSET_DEFAULT_SIZES);
}

/* Acknowledges all before a position, and returns the unacknowledged rows that follow it. */
void
read_fetch(Reader *reader, uint64 after, uint64 max_count, const RowSink *sink)
{
	const Source *source = &reader->source;
	MemoryContext context = make_portion_context();
	MemoryContext caller = MemoryContextSwitchTo(context);
	uint64 rows = 0;
	uint64 bytes = 0;

	read_check_rights(source);
	read_check_position(reader, after);
	acknowledge(reader, after);

	while (rows < max_count && bytes < MAX_CALL_BYTES)
	{
		Range range = next_unacknowledged(source, after);
		Portion portion = read_portion(source, &range, max_count - rows, true);

		if (portion.rows > 0)
		{
			put_rows(&portion, sink);
			reader_note_fetched(reader, ((SourceItem *) linitial(portion.items))->position,
								portion.range.end);
			remember_fetch(source, &portion.range, rows > 0);
			if (rows == 0)
				reader->oldest_left = portion.first_time;
		}
		rows += portion.rows;
		bytes += portion.bytes;
		after = portion.reached;
		MemoryContextReset(context);
		if (!portion.is_full && portion.reached < range.end)
			break;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);

	/* A row may have been set aside while we were reading. */
	check_fetchable(reader);
}

/* Looks for a row in the ranges from a position on: those that a take may have, or all unacknowledged. */
static bool
find_row(const Source *source, uint64 position, Take *take, TimestampTz *commit_time)
{
	for (;;)
	{
		Range range = take != NULL ? next_range(source, position, take)
								   : next_unacknowledged(source, position);
		Portion portion = read_portion(source, &range, 1, false);

		*commit_time = portion.first_time;
		if (portion.rows > 0 || portion.reached < range.end)
			return portion.rows > 0;
		position = range.end;
	}
}

/* Tells whether a fetch from this position, with a new snapshot, would return a row. */
bool
read_first_after(Reader *reader, uint64 after, TimestampTz *commit_time)
{
	return find_row(&reader->source, after, NULL, commit_time);
}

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
		take->rows += take_wants_more(take) && find_row(source, 0, take, &take->oldest);
		return;
	}
	context = make_portion_context();
	caller = MemoryContextSwitchTo(context);
	while (more && take_wants_more(take))
	{
		Range range = next_range(source, 0, take);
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
			   next_range(source, 0, take).start < range.start;
		if (portion.rows > 0)
			reader->oldest_left = portion.last_time;
	}
	take->leaves_more |= more;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
