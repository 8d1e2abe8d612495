/*
 * inbox_source.c
 *	  Makes a subscription that is not durable a source for readers.
 *
 * The inbox keeps all that follows the ledger's floor, including what has been acknowledged
 * behind a slow taker.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"

#include "base/counters.h"
#include "privilege/audience.h"
#include "privilege/refusals.h"
#include "store/inbox.h"
#include "store/reading.h"
#include "subscription/inbox_source.h"

/* About this many bytes are copied out of the inbox at a time. */
#define BATCH_SIZE (256 * 1024)

static InboxRef
inbox_of(const Source *source)
{
	return ((const InboxLedger *) source->ledger)->inbox;
}

static void
report_closed(const Source *source)
{
	report_ending(NameStr(source->name), &source->token, false);
}

static void
report_unknown(const Source *source, uint64 position)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("invalid id for subscription \"%s\"", NameStr(source->name)),
					errhint("Pass an id that a function of this subscription has returned.")));
}

/* Tells whether a watched table's message is to be left out.  A gap ends the subscription. */
static bool
is_refused(const Source *source, const Message *message)
{
	if (!audience_admits(source->owner, message))
		return true;
	if (message->kind == MESSAGE_GAP)
	{
		subscription_end_by_inbox(inbox_of(source), ENDING_WITHHELD);
		report_closed(source);
	}
	return false;
}

/* Visits a batch that starts at a position, and advances that.  Returns whether to go on. */
static bool
visit_batch(const Source *source, const Batch *batch, const SourceScan *scan, uint64 *position)
{
	FullTransactionId next_xid =
		scan->snapshot != NULL ? ReadNextFullTransactionId() : InvalidFullTransactionId;

	foreach_notification(notification, batch)
	{
		const Message *message = notification_message(notification);
		SourceItem item = {*position, message_channel(message), message_payload(message),
						   pg_ntoh32(message->pid), notification->commit.time};

		if (scan->snapshot != NULL &&
			!snapshot_sees(scan->snapshot, notification->commit.xid, next_xid))
			return false;
		item.is_refused = message->kind != MESSAGE_PLAIN && is_refused(source, message);
		++*position;
		if (!scan->visit(&item, scan->arg))
			return false;
	}
	return batch->count > 0;
}

static uint64
scan_inbox(const Source *source, const SourceScan *scan)
{
	InboxRef inbox = inbox_of(source);
	Peek peek = {scan->from, scan->expected, BATCH_SIZE};
	Batch batch = {0};

	while (peek.position < scan->to)
	{
		PeekResult result;

		CHECK_FOR_INTERRUPTS();
		peek.max_count = Min(peek.max_count, scan->to - peek.position);
		if ((result = inbox_peek(inbox, &peek, &batch)) == PEEK_GONE)
		{
			InboxStatus status = inbox_status(inbox.number);

			if (!status.open || status.generation != inbox.generation)
				report_closed(source);
			peek.position = Min(status.position, scan->to);
		}
		else if (result == PEEK_BEYOND || !visit_batch(source, &batch, scan, &peek.position))
			break;
		peek.continues = result == PEEK_OK;
	}
	refusals_report();
	return peek.position;
}

static List *
list_channels(const Source *source)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, channel_set_keys(subscription_channels(inbox_of(source).number), false))
		if (!((ChannelKey *) lfirst(cell))->is_prefix)
			names = lappend(names, unconstify(char *, ((ChannelKey *) lfirst(cell))->name));

	/* The slot may have gone to another subscription. */
	if (source->ledger->closed)
		report_closed(source);
	return names;
}

static void
touch(const Source *source)
{
	if (!source->ledger->closed)
		subscription_touch(inbox_of(source).number);
}

static void
discard(const Source *source, Amount amount, bool delivered, TimestampTz time)
{
	Consumed consumed = {.discarded = delivered ? 0 : amount.count, .last_commit = time};

	LWLockAcquire(source->ledger->lock, LW_SHARED);
	consumed.position = source->ledger->floor;
	LWLockRelease(source->ledger->lock);
	inbox_consume(inbox_of(source), &consumed);
	if (delivered)
		counter_add(COUNTER_DELIVERED, amount.count);
}

static const SourceMethods inbox_methods = {.scan = scan_inbox,
											.channels = list_channels,
											.report_closed = report_closed,
											.report_unknown = report_unknown,
											.touch = touch,
											.discard = discard};

/* Fills in a source, whose reference is the caller's.  Raises FN001 if it has ended. */
void
inbox_source(const SubscriptionRef *ref, Source *source)
{
	InboxLedger *ledger = subscription_retain_ledger(ref->inbox);

	if (ledger == NULL)
		report_ending(NameStr(ref->name), &ref->token, false);
	*source = (Source){&inbox_methods, &ledger->ledger, ref->token, ref->owner, ref->name};
}
