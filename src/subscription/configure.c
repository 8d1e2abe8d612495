/*
 * configure.c
 *	  Sets the options of a durable subscription.
 *
 * Rows in lanes are keyed by channel or by position, according to "ordered", and takers of the two
 * kinds do not keep out of each other's way.  So that option changes only while there are neither.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "durable/changes.h"
#include "durable/count.h"
#include "durable/lane_writes.h"
#include "durable/load.h"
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

/* Tells whether any row has been set aside.  After a restart, that may mean counting them first. */
static bool
reader_has_lane_rows(const Reader *reader)
{
	const DurableSubscription *subscription = durable_of(&reader->source);

	for (;;)
	{
		DurableDatabase *database;
		bool is_counted;
		bool has_rows;

		LWLockAcquire(subscription->ledger.lock, LW_SHARED);
		is_counted = subscription->lanes == NULL || subscription->lanes->is_counted;
		has_rows = lanes_amount(subscription->lanes).count > 0;
		LWLockRelease(subscription->ledger.lock);
		if (likely(is_counted) || (database = durable_database()) == NULL)
			return has_rows;
		(void) count_step(database);
		durable_database_unlock();
		CHECK_FOR_INTERRUPTS();
	}
}

static void
refuse_reordering(const Reader *reader, const char *detail, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot change whether subscription \"%s\" is ordered",
						   NameStr(reader->source.name)),
					errdetail("%s", detail), errhint("%s", hint)));
}

static void
prepare_reordering(Reader *reader, const Definition *definition)
{
	if (reader->taker != NULL || reader->has_held)
		refuse_reordering(reader, "This transaction holds some of its notifications.",
						  "Commit first.");
	durable_begin_reordering(definition);
	takers_await(reader->source.ledger);
	lanes_await_setting_aside();
	if (reader_has_lane_rows(reader))
		refuse_reordering(reader, "It has notifications that have failed, or have had to wait.",
						  "Take them, or drop them with fastnotify_discard().");
}

/* The caller has the lock on the subscription's name. */
void
configure(Reader *reader, const Definition *definition, Options options)
{
	Options old = reader_options(reader);

	if (options.is_ordered != old.is_ordered)
		prepare_reordering(reader, definition);
	else if (options.retries.delay == old.retries.delay &&
			 options.retries.max_attempts == old.retries.max_attempts)
		return;
	durable_configure(definition, options);
}
