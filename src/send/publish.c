/*
 * publish.c
 *	  Takes a transaction's notifications to their streams.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "base/counters.h"
#include "base/monotonic.h"
#include "base/test_step.h"
#include "latch_wakeup.h"
#include "send/admission.h"
#include "send/outbox.h"
#include "send/publish.h"
#include "send/route.h"
#include "store/append.h"
#include "store/consumer.h"
#include "store/inflight.h"
#include "store/move.h"
#include "store/queue_size.h"
#include "store/run.h"
#include "store/run_writer.h"
#include "store/spill.h"
#include "store/squeeze.h"
#include "store/tidy.h"

/* The publication in progress. */
static struct
{
	bool active;
	bool has_runs; /* are the appends ready for appends_resolve()? */
	Oid dbid;
	uint64 size; /* of what it stores */
	FullTransactionId xid;
	ChannelTest is_heard_elsewhere;
	Routing routing;
} current;

static void
announce(const Mailing *mailing)
{
	Assert(!current.active);
	current.active = true;
	current.dbid = mailing->dbid;
	route_find_channels(mailing, &current.routing);
	inflight_announce(mailing->dbid, current.routing.samples, current.routing.nsamples);
	test_step("send-announced");
}

static void
write_runs(const Mailing *mailing, uint64 size)
{
	Routing *routing = &current.routing;
	RunWriter writer;
	int storing = 0;

	for (int i = 0; i < routing->nappends; i++)
		storing += routing->appends[i].stored.count > 0;
	run_writer_begin(&writer, mailing->pid, size, storing);
	for (int i = 0; i < routing->nappends; i++)
	{
		const Selection *selection = &routing->selections[i];

		/* A message's offset in the mailing serves as its ordinal. */
		for (const MessageRange *range = selection->ranges;
			 range < selection->ranges + selection->nranges; range++)
			for (const Message *message = range->first; message < range->end;
				 message = message_after(message))
				run_writer_add(&writer, &routing->appends[i], message,
							   ((const char *) message - (const char *) mailing->first) / 4 + 1);
		run_writer_end_append(&writer, &routing->appends[i]);
	}
	run_writer_end(&writer);
	queue_unreserve(PG_UINT64_MAX);
}

/* Returns false if a bundle was wrong. */
static bool
try_to_store(const Mailing *mailing, bool may_bundle)
{
	Routing *routing = &current.routing;
	uint64 size = 0;

	route_find_streams(mailing, routing, current.is_heard_elsewhere, may_bundle);
	for (int i = 0; i < routing->nappends; i++)
	{
		dlist_init(&routing->appends[i].runs);
		size += route_append_size(routing, i);
	}
	current.has_runs = true;
	test_step("send-routed");
	if (size == 0)
		return true;

	current.size = size;
	spill_before_send(routing->appends, routing->nappends, size);
	admit(routing, size);
	write_runs(mailing, size);
	test_step("send-stored");
	if (!appends_link(routing->appends, routing->nappends, mailing->pid))
		return false;
	test_step("send-appended");
	return true;
}

static void
store(const Mailing *mailing)
{
	if (likely(try_to_store(mailing, true)))
		return;

	/* Listens have changed meanwhile.  Give all back, as an abort would, but stay announced. */
	(void) appends_resolve(current.routing.appends, current.routing.nappends, NULL);
	current.has_runs = false;
	route_release(&current.routing);
	move_end();
	admission_finish();
	tidy_briefly(current.size);
	(void) try_to_store(mailing, false);
}

/* Tells the transaction that is being announced which channels have listeners without an inbox. */
void
publish_set_heard_elsewhere(ChannelTest test)
{
	Assert(current.active);
	current.is_heard_elsewhere = test;
}

void
publish_begin(const Mailing *mailing)
{
	announce(mailing);
	store(mailing);
}

static void
count_sent(void)
{
	const Routing *routing = &current.routing;

	counter_add(COUNTER_SENT, routing->sent);
	if (routing->sent_copies > 0)
		counter_add(COUNTER_SENT_THROUGH_CORE, routing->sent_copies);
	if (routing->last_unheard == NULL)
		return;
	counter_add(COUNTER_UNHEARD, routing->unheard);
	counters_note_unheard(current.dbid, message_channel(routing->last_unheard));
}

/* Wakes the inboxes, and then, while there is time, ends those that nobody reads any more. */
static void
wake_inboxes(const Reached *reached)
{
	uint64 deadline = 0;

	wakeup_defer();
	for (int i = 0; i < reached->count; i++)
		consumer_of(reached->to_wake[i])->wake(reached->to_wake[i]);
	wakeup_flush();

	for (int i = 0; i < reached->count; i++)
	{
		const Consumer *consumer = consumer_of(reached->to_wake[i]);

		if (consumer->expire_if_abandoned == NULL)
			continue;
		if (deadline == 0)
			deadline = monotonic_now() + BRIEF_CHORES * NANOS_PER_MS;
		else if (monotonic_now() > deadline)
			break;
		consumer->expire_if_abandoned(reached->to_wake[i]);
	}
}

/* Lets readers have the notifications, or takes them back.  Cannot fail. */
void
publish_finish(bool committed, FullTransactionId xid)
{
	Routing *routing = &current.routing;
	CommitStamp commit = {0, xid};
	Reached reached = {0};

	if (!current.active)
		return;
	inflight_withdraw();
	if (committed)
	{
		commit.time = routing->nappends > 0 ? GetCurrentTimestamp() : 0;
		test_step("send-committed");
		count_sent();
	}

	/* A woken reader may take our processor, so all is resolved before any wakeup. */
	if (current.has_runs && routing->nappends > 0)
		reached = appends_resolve(routing->appends, routing->nappends, committed ? &commit : NULL);
	route_release(routing);
	if (current.size > 0)
	{
		move_end();
		squeeze_end();
		admission_finish();
	}
	if (committed)
	{
		if (reached.not_woken > 0)
			counter_add(COUNTER_WAKEUPS_SAVED, reached.not_woken);
		test_step("send-marked");
	}
	if (current.size > 0)
		wake_inboxes(&reached);

	tidy_briefly(committed ? 0 : current.size);
	memset(&current, 0, sizeof(current));
}

static void
announce_outbox(void)
{
	Mailing mailing;

	if (outbox_get(&mailing))
		announce(&mailing);
}

const Participant announce_participant = {.pre_commit = announce_outbox};

static void
publish_outbox(void)
{
	Mailing mailing;

	if (outbox_get(&mailing))
		store(&mailing);
}

/* The server forgets the transaction's id before it releases the locks. */
static void
remember_xid(bool committed)
{
	current.xid = GetTopFullTransactionIdIfAny();
}

static void
finish_transaction(bool committed)
{
	publish_finish(committed, current.xid);
}

const Participant publish_participant = {
	.pre_commit = publish_outbox, .at_end = remember_xid, .after_locks = finish_transaction};
