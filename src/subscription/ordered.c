/*
 * ordered.c
 *	  Takes from the log of an ordered subscription.
 *
 * A taker goes through the rows that nobody has taken, from the oldest on.  It may have a row if
 *
 *	  - it has not passed over an earlier row of that channel,
 *	  - the channel's lane has no earlier row, and
 *	  - it gets the channel's key, which nobody else may hold.
 *
 * An earlier row that another transaction has taken is covered by the third condition, because that
 * transaction holds the key.  If it rolls back after we have gone by, the key is refused to us all the
 * same; see durable/holds.c.  model/lanes.pml has the whole protocol.
 *
 * The work goes in rounds: read some rows without a lock, look up their lanes, and then decide about
 * all of them with the locks of the ledger and of the holds.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/test_step.h"
#include "durable/holds.h"
#include "durable/reading.h"
#include "durable/set_aside.h"
#include "subscription/ordered.h"
#include "subscription/outcomes.h"
#include "subscription/read.h"

/* These bound a round. */
#define MAX_ROUND_RANGES 64
#define MAX_ROUND_CANDIDATES 1024
#define MAX_ROUND_VISITS 8192
#define MAX_ROUND_BYTES ((uint64) 1024 * 1024)

/* Reading through so many positions that are not free is cheaper than starting a new scan. */
#define MAX_SCAN_GAP 512

/* So many rows are too many to pass over in each take, however briefly their channels are held. */
#define MANY_PASSED 4096

/* A take ends early rather than cut the ledger into more ranges than this. */
#define MANY_RANGES (MAX_RANGES / 4)

/* What this take has learned of a channel.  Most channels need no entry. */
typedef struct Channel
{
	uint64 key;
	uint64 passed_at; /* the first of its rows in the log that we leave, or LAST_POSITION */
	uint64 lane_head; /* or LAST_POSITION */
	bool is_looked_up;
	bool is_stuck; /* will it be blocked for long? */
	char status;
} Channel;

#define SH_PREFIX channels
#define SH_ELEMENT_TYPE Channel
#define SH_KEY_TYPE uint64
#define SH_KEY key
#define SH_HASH_KEY(tb, key) ((uint32) ((key) >> 16))
#define SH_EQUAL(tb, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct Order
{
	uint64 cursor;	/* each free row before it has been taken or passed over */
	bool is_at_end; /* of what can be read for now */
	channels_hash *channels;
	uint64 passed;
	uint64 set_aside_upto;
	uint64 extra; /* how many more candidates to read than are wanted */
	bool may_have_lane[LANE_KEY_SLOTS];
	MemoryContext round_context;
} Order;

/* A row that may be free to take. */
typedef struct Candidate
{
	uint64 key;
	uint64 start; /* where a claim of it begins: after the row before it, or with its range */
	SourceItem *item;
	bool is_returned; /* or left out, for lack of a right */
	bool is_taken;
	int32 failures;
} Candidate;

typedef struct Round
{
	Take *take;
	Range *ranges;
	bool has_rows[MAX_ROUND_RANGES];
	int nranges;
	int current;
	uint64 previous_end;
	Candidate *candidates;
	int count;
	int wanted;
	int visits;
	uint64 bytes;
	uint64 reached;
} Round;

static Channel *
channel_entry(Order *order, uint64 key)
{
	bool found;
	Channel *channel = channels_insert(order->channels, key, &found);

	if (!found)
		*channel = (Channel){key, LAST_POSITION, LAST_POSITION, .status = channel->status};
	return channel;
}

static void
block_channel(uint64 key, void *order)
{
	channel_entry(order, key)->passed_at = 0;
}

/* Starts at the oldest row.  The caller has just read the clock of the holds. */
void
order_begin(Take *take)
{
	const DurableSubscription *subscription = durable_of(&take->reader->source);
	Order *order = take->order = palloc0(sizeof(Order));
	const LaneSummary *lanes;

	order->channels = channels_create(CurrentMemoryContext, 16, NULL);
	order->extra = take->max_count / 8;
	order->round_context =
		AllocSetContextCreate(CurrentMemoryContext, "fastnotify round", ALLOCSET_DEFAULT_SIZES);
	LWLockAcquire(subscription->ledger.lock, LW_SHARED);
	lanes = subscription->lanes;
	for (int i = 0; lanes != NULL && i < LANE_KEY_SLOTS; i++)
		order->may_have_lane[i] = !lanes->is_counted || lanes->totals.rows_by_key[i] != 0;
	LWLockRelease(subscription->ledger.lock);
	outcomes_visit_failed_keys(take->reader, block_channel, order);
}

/* Returns the position before which the log has no free row of a channel. */
uint64
order_limit(const Take *take, uint64 key)
{
	const Channel *channel = channels_lookup(take->order->channels, key);

	return Min(take->order->cursor, channel != NULL ? channel->passed_at : LAST_POSITION);
}

static void
pass_over(Order *order, uint64 key, uint64 position, bool is_stuck)
{
	Channel *channel = channel_entry(order, key);

	channel->passed_at = Min(channel->passed_at, position);
	channel->is_stuck |= is_stuck;
	if (++order->passed >= MANY_PASSED || channel->is_stuck)
		order->set_aside_upto = Max(order->set_aside_upto, position + 1);
}

/* Tells whether we know of an earlier row of the channel. */
static bool
is_behind(const Order *order, uint64 key, uint64 position)
{
	const Channel *channel = channels_lookup(order->channels, key);

	return channel != NULL && Min(channel->passed_at, channel->lane_head) < position;
}

/*
 * Lists the next ranges whose rows can come before others of their channel, although nobody holds
 * its key.  Besides the free ones, those are the ones that are being set aside or fetched.
 */
static void
list_ranges(Round *round, uint64 upto)
{
	const Source *source = &round->take->reader->source;
	Order *order = round->take->order;
	uint64 position = order->cursor;
	uint64 last_end = 0;
	bool is_closed;

	LWLockAcquire(source->ledger->lock, LW_SHARED);
	while (position != LAST_POSITION && round->nranges < MAX_ROUND_RANGES)
	{
		Range range = ledger_range_at(source->ledger, position);

		position = range.end;
		if (range.state == RANGE_TAKEN || range.state == RANGE_DONE)
			continue;
		if (round->nranges == 0)
			order->cursor = range.start;
		if (range.start >= upto || (round->nranges > 0 && range.start - last_end > MAX_SCAN_GAP))
			break;
		round->ranges[round->nranges++] = range;
		last_end = range.end;
	}
	is_closed = source->ledger->closed;
	LWLockRelease(source->ledger->lock);
	if (is_closed)
		source->methods->report_closed(source);
}

static bool
visit_row(const SourceItem *item, void *arg)
{
	Round *round = arg;
	Take *take = round->take;
	const Source *source = &take->reader->source;
	const Range *range;
	uint64 start;
	uint64 key;

	while (round->ranges[round->current].end <= item->position)
		round->current++;
	range = &round->ranges[round->current];
	if (item->position < range->start)
		return true;
	start = Max(range->start, round->previous_end);
	round->previous_end = item->position + 1;
	round->has_rows[round->current] = true;

	key = lane_key(durable_of(source)->progress, true, item);
	if (is_behind(take->order, key, item->position) || range->state != RANGE_FREE)
		pass_over(take->order, key, item->position, false);
	else if (take_must_wait_for(take, range->due))
		pass_over(take->order, key, item->position, true);
	else
	{
		round->candidates[round->count++] =
			(Candidate){key, start, source_item_copy(item), read_may_return(source, item)};
		round->bytes += item->payload.length;
	}
	return ++round->visits < MAX_ROUND_VISITS && round->count < round->wanted &&
		   round->bytes < MAX_ROUND_BYTES;
}

static void
look_up_lanes(const Round *round)
{
	Order *order = round->take->order;
	bool is_open = false;
	Logs logs;

	for (int i = 0; i < round->count; i++)
	{
		uint64 key = round->candidates[i].key;
		Channel *channel;
		Lane lane;

		if (likely(!order->may_have_lane[lane_key_slot(key)]) ||
			(channel = channel_entry(order, key))->is_looked_up)
			continue;
		if (!is_open && !(is_open = logs_open(&logs)))
			round->take->reader->source.methods->report_closed(&round->take->reader->source);
		lane = lane_read(&logs, key);
		channel->is_looked_up = true;
		channel->lane_head = lane.is_empty ? LAST_POSITION : lane.head;
		channel->is_stuck |= !lane.is_empty && lane.failures > 0;
	}
	if (is_open)
		logs_close(&logs);
}

/* Tells whether a free row may be taken, and if so holds its channel. */
static bool
hold_channel(Take *take, const Candidate *candidate, bool acquires)
{
	uint64 position = candidate->item->position;
	HoldResult result = HOLD_BUSY;

	if (!is_behind(take->order, candidate->key, position))
		result = hold_for_log(durable_of(&take->reader->source), candidate->key, take->clock,
							  take->now, acquires);
	if (result == HOLD_OK)
		return true;
	pass_over(take->order, candidate->key, position, result == HOLD_BUSY_LONG);
	take->has_doubted |= result == HOLD_DOUBTFUL;
	if (result == HOLD_TABLE_FULL)
		take->is_closed = take->lacks_holds = true;
	return false;
}

/* The rows that follow each other in one free range, and are about to be claimed together. */
typedef struct Run
{
	Range seen;
	Range wanted; /* empty if there are none */
} Run;

static void
claim_run(Take *take, Run *run)
{
	if (run->wanted.start < run->wanted.end && take->sink != NULL &&
		!reader_claim_locked(take->reader, &run->seen, &run->wanted))
		elog(ERROR, "could not claim a free range of subscription \"%s\"",
			 NameStr(take->reader->source.name));
	run->wanted = (Range){0};
}

/* Makes a run ready for a candidate to be added.  Returns false if that is no longer free. */
static bool
prepare_run(Take *take, Run *run, const Candidate *candidate)
{
	const Ledger *ledger = take->reader->source.ledger;
	uint64 position = candidate->item->position;

	if (run->wanted.end == candidate->start && position < run->seen.end)
		return true;
	claim_run(take, run);
	run->seen = ledger_range_at(ledger, candidate->start);
	if (run->seen.end <= position)
		run->seen = ledger_range_at(ledger, position);
	if (run->seen.start > position || run->seen.state == RANGE_TAKEN ||
		run->seen.state == RANGE_DONE)
		return false;
	if (run->seen.state != RANGE_FREE || take_must_wait_for(take, run->seen.due))
	{
		pass_over(take->order, candidate->key, position, false);
		return false;
	}
	run->wanted = (Range){run->seen.start, run->seen.start, RANGE_TAKEN};
	return true;
}

/* Holds the candidates that may be taken, up to what the take wants. */
static void
claim_candidates(Round *round)
{
	Take *take = round->take;
	const Ledger *ledger = take->reader->source.ledger;
	Candidate *candidate = round->candidates;
	const Candidate *end = candidate + round->count;
	uint64 rows = take->rows;
	Run run = {0};

	for (; candidate < end && !take->is_closed; candidate++)
	{
		const SourceItem *item = candidate->item;
		bool has_room;

		if (!prepare_run(take, &run, candidate))
			continue;
		has_room = rows == 0 || (run.seen.failures == 0 && ledger->count < MANY_RANGES);
		if (!hold_channel(take, candidate, has_room && take->sink != NULL))
			continue;
		if (has_room)
		{
			candidate->is_taken = true;
			candidate->failures = run.seen.failures;
			run.wanted.end = item->position + 1;
			amount_add(&run.wanted.amount,
					   (Amount){1, item->channel.length + item->payload.length});
			rows += candidate->is_returned;
		}
		take->is_closed =
			!has_room || rows == take->max_count || (rows > 0 && run.seen.failures > 0);
	}
	claim_run(take, &run);

	/* The rows that we have only read are for the next take, and need not be set aside. */
	if (candidate < end)
		take->order->set_aside_upto = Min(take->order->set_aside_upto, candidate->start);
}

/* Holds the ranges that have no row of this subscription.  They would keep the floor from rising. */
static void
claim_empty_ranges(const Round *round)
{
	for (int i = 0; i < round->nranges && round->take->sink != NULL; i++)
	{
		const Range *range = &round->ranges[i];

		if (!round->has_rows[i] && range->state == RANGE_FREE && range->end <= round->reached)
			(void) reader_claim_locked(round->take->reader, range,
									   &(Range){range->start, range->end, RANGE_TAKEN});
	}
}

static void
put_candidates(const Round *round)
{
	Take *take = round->take;

	for (const Candidate *candidate = round->candidates;
		 candidate < round->candidates + round->count; candidate++)
	{
		if (!candidate->is_taken || !candidate->is_returned)
			continue;
		if (take->sink != NULL)
			outcomes_note_log_row(take->reader, candidate->key, candidate->item->position,
								  candidate->failures, true);
		take_put(take, candidate->item, candidate->failures);
	}
}

static void
run_round(Take *take, Round *round, uint64 upto)
{
	const Source *source = &take->reader->source;
	Order *order = take->order;
	SourceScan scan = {order->cursor, Min(round->ranges[round->nranges - 1].end, upto),
					   .snapshot = take->sink != NULL ? GetActiveSnapshot() : NULL,
					   .visit = visit_row, .arg = round};
	bool was_cut_short;

	round->wanted = Min(take->max_count - take->rows + order->extra, MAX_ROUND_CANDIDATES);
	round->candidates = palloc(round->wanted * sizeof(Candidate));
	order->cursor = round->reached = source->methods->scan(source, &scan);
	was_cut_short = round->visits == MAX_ROUND_VISITS || round->count == round->wanted ||
					round->bytes >= MAX_ROUND_BYTES;
	order->is_at_end = round->reached < scan.to && !was_cut_short;
	order->extra = Min(2 * order->extra + 1, MAX_ROUND_CANDIDATES);
	read_check_rights(source);
	look_up_lanes(round);

	test_step("order-claiming");
	LWLockAcquire(source->ledger->lock, LW_EXCLUSIVE);
	holds_lock();
	claim_candidates(round);
	holds_unlock();
	claim_empty_ranges(round);
	LWLockRelease(source->ledger->lock);
	put_candidates(round);
	if (round->visits == 0)
		read_skip(source, scan.from, round->reached, (Amount){0});
}

/* Takes what it may of the free rows before a position, until the take is full. */
void
take_in_order(Take *take, uint64 upto)
{
	Order *order = take->order;
	MemoryContext caller = MemoryContextSwitchTo(order->round_context);

	while (take_wants_more(take) && !order->is_at_end)
	{
		Range ranges[MAX_ROUND_RANGES];
		Round round = {take, ranges};

		CHECK_FOR_INTERRUPTS();
		list_ranges(&round, upto);
		if (round.nranges == 0)
			break;
		run_round(take, &round, upto);
		MemoryContextReset(order->round_context);
		if (order->set_aside_upto != 0)
			set_aside_request(durable_of(&take->reader->source), order->set_aside_upto,
							  order->passed >= MANY_PASSED);
		order->set_aside_upto = 0;
	}
	take->leaves_more |= !take_wants_more(take);
	MemoryContextSwitchTo(caller);
}
