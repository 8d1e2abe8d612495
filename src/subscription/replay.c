/*
 * replay.c
 *	  Reads a durable subscription from any id within its history.
 *
 * durable/history.c says why that never skips.  Nothing here holds or acknowledges a row, so it does not
 * matter what takers do meanwhile, or whether the subscription is ordered.
 *
 * A read gets what a fetch would: nothing on a channel that the owner may not listen on.  If it comes
 * to such a row, the right was lost after the row was stored, and it fails as a fetch does.  But that is
 * no gap for other readers, or one client with an old id could stop the subscription's workers.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/test_step.h"
#include "durable/history.h"
#include "durable/maintenance.h"
#include "durable/summaries.h"
#include "privilege/privilege.h"
#include "subscription/read.h"
#include "subscription/replay.h"

typedef struct Replay
{
	const Source *source;
	const RowSink *sink; /* without one, it only looks for a row */
	uint64 max_count;
	Amount amount;
	MemoryContext row_context;
	bool has_lost_right;
} Replay;

static bool
put_item(const SourceItem *item, void *arg)
{
	Replay *replay = arg;
	const Source *source = replay->source;
	MemoryContext caller = MemoryContextSwitchTo(replay->row_context);

	if (likely(privilege_has(source->owner, item->channel, PRIVILEGE_LISTEN)))
	{
		if (replay->sink != NULL)
			replay->sink->put((Cursor){source->token, item->position + 1}, item, 0,
							  replay->sink->arg);
		amount_add(&replay->amount, (Amount){1, item->channel.length + item->payload.length});
	}
	else
		replay->has_lost_right = !source->methods->may_leave_out(source, item);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(replay->row_context);
	return !replay->has_lost_right && replay->amount.count < replay->max_count &&
		   replay->amount.bytes < MAX_CALL_BYTES;
}

static void
run(Replay *replay, uint64 after, const ChannelChoice *choice)
{
	const Source *source = replay->source;
	SourceScan scan = {after,
					   replay->max_count > 0 ? LAST_POSITION : after,
					   replay->max_count,
					   replay->sink != NULL ? GetActiveSnapshot() : NULL,
					   put_item,
					   replay};

	read_check_rights(source);
	history_check_id(source, after);
	test_step("history-reading");
	replay->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify read", ALLOCSET_DEFAULT_SIZES);

	if (choice != NULL || durable_of(source)->history.retain > 0)
	{
		if (summaries_scan(durable_of(source), &scan, choice))
			maintenance_call_worker();
		scan.to = scan.from;
	}

	/* A source's own scan also checks for a gap, so there is always one, if only of nothing. */
	(void) source->methods->scan(source, &scan);
	MemoryContextDelete(replay->row_context);
	history_check_start(source, after);
	read_check_rights(source);
	if (replay->has_lost_right)
		history_report_loss(
			source,
			"Its owner has lost the right to listen on the channel of one that follows this id.");
}

/* Returns the rows after a position, on the chosen channels or with NULL on all. */
void
replay_rows(Reader *reader, uint64 after, const ChannelChoice *choice, uint64 max_count,
			const RowSink *sink)
{
	run(&(Replay){&reader->source, sink, max_count}, after, choice);
}

/* Tells whether a subscription retains what follows a position, acknowledged or not. */
bool
replay_covers(const Reader *reader, uint64 after)
{
	const Source *source = &reader->source;
	const History *history = &durable_of(source)->history;
	bool covers;

	if (!source->is_durable)
		return false;

	/* An ordered subscription has no fetchers, so any id is one for a read. */
	LWLockAcquire(source->ledger->lock, LW_SHARED);
	covers = history->retain > 0 && (after >= history->start || durable_of(source)->is_ordered);
	LWLockRelease(source->ledger->lock);
	return covers;
}

/* Tells whether a read of all channels from this position, with a new snapshot, would return a row. */
bool
replay_is_possible(Reader *reader, uint64 after)
{
	Replay replay = {&reader->source, NULL, 1};

	run(&replay, after, NULL);
	return replay.amount.count > 0;
}
