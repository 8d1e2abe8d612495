/*
 * configure.c
 *	  Sets the options of a durable subscription.
 *
 * Rows in lanes are keyed by channel or by position, according to "ordered", and takers of the two
 * kinds do not keep out of each other's way.  So that option changes only while there are neither.
 *
 * With "history_only", no acknowledgement is stored: loading takes all that was sent for acknowledged.
 * So switching it off stores how far that went.  Senders stop acknowledging while takers are kept
 * out, which makes all that they send from that statement on part of the backlog.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "durable/controls.h"
#include "durable/count.h"
#include "durable/load.h"
#include "durable/options.h"
#include "durable/reading.h"
#include "subscription/configure.h"
#include "subscription/takers.h"

Options
reader_options(const Reader *reader)
{
	Options options;

	LWLockAcquire(reader->source.ledger->lock, LW_SHARED);
	options = durable_options(durable_of(&reader->source));
	LWLockRelease(reader->source.ledger->lock);
	return options;
}

/* Finishes the count that follows a restart.  With "for_lanes", only if there may be lanes. */
void
reader_await_count(const Reader *reader, bool for_lanes)
{
	const DurableSubscription *subscription = durable_of(&reader->source);

	for (;;)
	{
		DurableDatabase *database;
		bool is_counted;

		LWLockAcquire(subscription->ledger.lock, LW_SHARED);
		is_counted = for_lanes ? subscription->lanes == NULL || subscription->lanes->is_counted
							   : subscription->at_load == NULL;
		LWLockRelease(subscription->ledger.lock);
		if (likely(is_counted) || (database = durable_database()) == NULL)
			return;
		(void) count_step(database);
		durable_database_unlock();
		CHECK_FOR_INTERRUPTS();
	}
}

/* Tells whether the lanes, or those and the log, will have unacknowledged rows if we commit. */
static bool
has_backlog(const Reader *reader, bool only_in_lanes)
{
	const DurableSubscription *subscription = durable_of(&reader->source);
	const Seek *seek = durable_staged_seek(subscription);
	bool in_lanes;
	bool in_log;

	reader_await_count(reader, only_in_lanes);
	LWLockAcquire(subscription->ledger.lock, LW_SHARED);
	in_lanes = seek == NULL && lanes_amount(subscription->lanes).count > 0;
	in_log = seek != NULL ? seek->leaves_backlog : subscription->pending.count > 0;
	LWLockRelease(subscription->ledger.lock);
	return in_lanes || (in_log && !only_in_lanes);
}

static void
prepare_reordering(Reader *reader, const Definition *definition)
{
	takers_exclude(reader, definition);
	if (has_backlog(reader, true))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot change whether subscription \"%s\" is ordered",
							   NameStr(reader->source.name)),
						errdetail("It has notifications that have failed, or have had to wait."),
						errhint("Take them, or drop them with fastnotify_discard().")));
}

static void
begin_history_only(Reader *reader, const Definition *definition)
{
	takers_exclude(reader, definition);
	if (has_backlog(reader, false))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("cannot set history_only for subscription \"%s\", which has a backlog",
					NameStr(reader->source.name)),
			 errhint(
				 "Read the backlog, or skip it with fastnotify_seek() in the same transaction.")));
}

static void
end_history_only(Reader *reader, const Definition *definition)
{
	const DurableSubscription *subscription = durable_of(&reader->source);
	LogRow row = {ROW_ACKNOWLEDGEMENT};

	takers_exclude(reader, definition);
	LWLockAcquire(subscription->ledger.lock, LW_SHARED);
	row.subscription = subscription->progress;
	row.upto = subscription->ledger.acknowledged;
	LWLockRelease(subscription->ledger.lock);
	log_append(durable_database(), &row);
}

/* The caller has the lock on the subscription's name. */
void
configure(Reader *reader, const Definition *definition, Options options)
{
	Options old = reader_options(reader);

	if (options.is_history_only && options.retain == 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("history_only needs a value of retain above zero")));
	if (options_equal(&options, &old))
		return;
	if (options.is_ordered != old.is_ordered)
		prepare_reordering(reader, definition);
	if (options.is_history_only && !old.is_history_only)
		begin_history_only(reader, definition);
	if (old.is_history_only && !options.is_history_only)
		end_history_only(reader, definition);
	durable_configure(definition, options);
}
