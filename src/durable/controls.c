/*
 * controls.c
 *	  The options and seeks of durable subscriptions that the current transaction will commit.
 *
 * Each writes its row to the log at its statement, and changes shared memory at the commit.  Some need
 * other transactions to hold still in between: takers must stay out, or history must be kept although
 * "retain" has not committed yet.  Those requests take effect at once, follow savepoints like the rest,
 * and end only after the options and the seek are in place.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/staged.h"
#include "durable/controls.h"
#include "durable/load.h"
#include "durable/log.h"
#include "durable/maintenance.h"
#include "durable/options.h"
#include "durable/reading.h"
#include "durable/retention.h"

typedef enum ControlKind
{
	CONTROL_CONFIGURE,
	CONTROL_SEEK,
	CONTROL_PIN_HISTORY,
	CONTROL_KEEP_OUT
} ControlKind;

typedef struct Control
{
	SubTransactionId subid;
	ControlKind kind;
	DurableSubscription *subscription; /* with a reference; NULL if it was not found */
	Options options;				   /* of one that configures */
	Seek seek;
	uint64 progress; /* the subscription's, after that seek */
	int32 sole_user; /* the subscription's, before one that keeps others out */
} Control;

static List *controls;

static Control *
begin_control(ControlKind kind, const Definition *definition)
{
	Control *control = staged_add(&controls, sizeof(Control));

	control->kind = kind;
	control->subscription = durable_subscription_retain(definition);
	return control;
}

static const Control *
last_control(ControlKind kind, const DurableSubscription *subscription)
{
	for (int i = list_length(controls) - 1; i >= 0; i--)
	{
		const Control *control = list_nth(controls, i);

		if (control->kind == kind && control->subscription == subscription)
			return control;
	}
	return NULL;
}

/* Returns the options as they are for this transaction.  The caller has the ledger's lock. */
Options
durable_options(const DurableSubscription *subscription)
{
	const Control *control = last_control(CONTROL_CONFIGURE, subscription);

	return control != NULL ? control->options : durable_committed_options(subscription);
}

/* Stores new options, which hold for others from the commit on. */
void
durable_configure(const Definition *definition, Options options)
{
	begin_control(CONTROL_CONFIGURE, definition)->options = options;
	options_write(durable_database(), definition->id, &options);
	if (options.retain > 0)
		retention_pin(durable_database(),
					  begin_control(CONTROL_PIN_HISTORY, definition)->subscription);
}

/* Stores a seek, which takes effect at the commit.  The caller keeps takers and fetchers out. */
void
durable_seek(const Definition *definition, Seek seek)
{
	Control *control = begin_control(CONTROL_SEEK, definition);
	LogRow row = {ROW_SEEK, definition->id, seek.position};

	log_append_version(durable_database(), &row);
	control->seek = seek;
	control->progress = definition->id + row.upto;
}

/* Returns this transaction's last seek in a subscription, or NULL. */
const Seek *
durable_staged_seek(const DurableSubscription *subscription)
{
	const Control *control = last_control(CONTROL_SEEK, subscription);

	return control != NULL ? &control->seek : NULL;
}

/* Keeps new takers and fetchers waiting, and rows from being set aside, until this transaction ends. */
void
durable_keep_takers_out(const Definition *definition)
{
	Control *control = begin_control(CONTROL_KEEP_OUT, definition);
	DurableSubscription *subscription = control->subscription;

	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	control->sole_user = subscription->sole_user;
	subscription->sole_user = MyProcPid;
	LWLockRelease(subscription->ledger.lock);
}

bool
durable_controls_exist(void)
{
	return controls != NIL;
}

static void
apply_seek(DurableSubscription *subscription, const Seek *seek, uint64 progress)
{
	if (!ledger_reset(&subscription->ledger, seek->position))
		Assert(false);
	subscription->progress = progress;
	subscription->unread_from = subscription->set_aside_upto = 0;
	if (seek->revived.count > 0)
		subscription->oldest = seek->oldest;
	durable_clear_lanes(subscription);
	durable_add_pending(subscription, seek->revived);
	durable_subtract_pending(subscription, seek->skipped);
	durable_subtract_retained(subscription, seek->revived);
	retention_note_acknowledged(subscription, seek->skipped, GetCurrentTimestamp());
}

/* Each seek was worked out from what had been committed, so only the last one counts. */
static void
apply(const Control *control)
{
	DurableSubscription *subscription = control->subscription;

	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	if (!subscription->ledger.closed)
	{
		subscription->database->may_be_restoring = false;
		if (control->kind == CONTROL_CONFIGURE)
		{
			durable_set_options(subscription, control->options);
			retention_follow_options(subscription);
		}
		else if (control == last_control(CONTROL_SEEK, subscription))
			apply_seek(subscription, &control->seek, control->progress);
	}
	LWLockRelease(subscription->ledger.lock);
}

/* Lets other transactions go on, and drops the reference. */
static void
finish(const Control *control)
{
	DurableSubscription *subscription = control->subscription;

	if (subscription == NULL)
		return;
	LWLockAcquire(subscription->ledger.lock, LW_EXCLUSIVE);
	if (!subscription->ledger.closed)
	{
		if (control->kind == CONTROL_PIN_HISTORY)
			retention_unpin(subscription);
		if (control->kind == CONTROL_KEEP_OUT)
			subscription->sole_user = control->sole_user;

		/* With "history_only", this acknowledges what was sent while takers were kept out. */
		retention_note_sent(subscription, (Amount){0});
	}
	LWLockRelease(subscription->ledger.lock);
	ledger_wake(&subscription->ledger);
	ledger_release(&subscription->ledger);
}

/* Acts on the end of a subtransaction, or of the transaction.  Cannot fail. */
void
durable_controls_settle(SubTransactionId subid, bool committed)
{
	const Control *control;
	ListCell *cell;

	if (likely(controls == NIL))
		return;
	if (committed)
		foreach(cell, controls)
			apply(lfirst(cell));
	while ((control = staged_pop(&controls, subid)) != NULL)
		finish(control);
	maintenance_consider();
}
