/*
 * publish.c
 *	  Takes a transaction's notifications to their inboxes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/test_step.h"
#include "latch_wakeup.h"
#include "send/admission.h"
#include "send/outbox.h"
#include "send/publish.h"
#include "send/route.h"
#include "shmem_dir.h"
#include "store/consumer.h"
#include "store/frames.h"
#include "store/inbox.h"
#include "store/inflight.h"
#include "store/parcel.h"
#include "store/spill.h"

/* The publication in progress. */
static struct
{
	bool active;
	Oid dbid;
	uint64 epoch;
	FullTransactionId xid;
	Routing routing;
	InboxEntry **entries; /* one for each recipient, once they are appended */
} current;

static void
store_parcels(const Mailing *mailing, uint64 epoch)
{
	const Routing *routing = &current.routing;
	ListCell *cell;

	foreach(cell, routing->audiences)
	{
		Audience *audience = lfirst(cell);

		audience->parcel =
			parcel_create(frames_max_size(audience->tally.size), audience->ninboxes, false);
		frames_begin_write(&audience->writer, audience->parcel, epoch);
	}
	parcel_unreserve();

	foreach_message(message, mailing)
	{
		if (message->route == UNHEARD)
			continue;
		CHECK_FOR_INTERRUPTS();
		foreach(cell, routing->routes[message->route].audiences)
			frames_add_message(&((Audience *) lfirst(cell))->writer, message, mailing->pid);
	}

	foreach(cell, routing->audiences)
		frames_end_write(&((Audience *) lfirst(cell))->writer);
}

static void
append_entries(uint64 epoch)
{
	const Routing *routing = &current.routing;
	InboxEntry **entries = palloc(routing->nrecipients * sizeof(InboxEntry *));

	for (int i = 0; i < routing->nrecipients; i++)
	{
		Audience *audience = routing->recipients[i].audience;

		entries[i] = &audience->parcel->entries[audience->nlinked++];
		entries[i]->inbox = routing->recipients[i].inbox;
		entries[i]->count = audience->tally.count;
		entries[i]->bytes = audience->tally.bytes;
	}
	inboxes_append(entries, routing->nrecipients, epoch);
	current.entries = entries;
}

static void
announce(const Mailing *mailing)
{
	Assert(!current.active);
	current.active = true;
	current.dbid = mailing->dbid;
	current.epoch = inflight_announce(mailing);
	test_step("send-announced");
}

static void
store(const Mailing *mailing)
{
	Routing *routing = &current.routing;
	uint64 epoch = current.epoch;

	route_mailing(mailing, routing);
	test_step("send-routed");
	if (routing->nrecipients == 0)
		return;

	for (int i = 0; i < routing->nrecipients; i++)
	{
		int inbox = routing->recipients[i].inbox;

		if (consumer_of(inbox)->expire_if_abandoned != NULL)
			consumer_of(inbox)->expire_if_abandoned(inbox);
		spill_if_behind(inbox);
	}
	spill_if_memory_is_short(routing->nrecipients);
	admit(routing);

	store_parcels(mailing, epoch);
	test_step("send-stored");
	append_entries(epoch);
	test_step("send-appended");
}

static void
count_sent(TimestampTz now)
{
	const Routing *routing = &current.routing;

	counter_add(COUNTER_SENT, routing->sent);
	counter_add(COUNTER_SENT_THROUGH_CORE, routing->sent_via_core);
	counter_add(COUNTER_UNHEARD, routing->unheard);
	for (int i = 0; i < routing->nroutes; i++)
	{
		const Route *route = &routing->routes[i];
		ChannelKey key;

		channel_key_init(&key, current.dbid, message_channel(route->sample), false);
		registry_count_sent(&key, route->tally.count, route->tally.bytes, now);
	}
}

/* Marks or removes the entries, and then wakes their readers, who may take our processor. */
static void
resolve_entries(bool committed)
{
	InboxEntry **entries = current.entries;
	int nwake = 0;

	for (int i = 0; i < current.routing.nrecipients; i++)
		if (inbox_resolve(entries[i], committed))
			entries[nwake++] = entries[i];
	if (committed)
	{
		counter_add(COUNTER_WAKEUPS_SAVED, current.routing.nrecipients - nwake);
		test_step("send-marked");
	}
	wakeup_defer();
	for (int i = 0; i < nwake; i++)
		consumer_of(entries[i]->inbox)->wake(entries[i]->inbox);
	wakeup_flush();
}

/* Cannot fail. */
void
publish_finish(bool committed, FullTransactionId xid)
{
	ListCell *cell;

	if (!current.active)
		return;
	inflight_withdraw();
	spill_cleanup();
	parcel_unreserve();

	if (committed)
	{
		CommitStamp stamp = {current.routing.nroutes > 0 ? GetCurrentTimestamp() : 0, xid};

		test_step("send-committed");
		count_sent(stamp.time);
		foreach(cell, current.routing.audiences)
			((Audience *) lfirst(cell))->parcel->stamp = stamp;
	}
	if (current.entries != NULL)
		resolve_entries(committed);

	foreach(cell, current.routing.audiences)
	{
		Parcel *parcel = ((Audience *) lfirst(cell))->parcel;

		if (parcel != NULL)
			parcel_release(parcel);
	}
	admission_finish();
	memset(&current, 0, sizeof(current));
}

void
publish_begin(const Mailing *mailing)
{
	announce(mailing);
	store(mailing);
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
