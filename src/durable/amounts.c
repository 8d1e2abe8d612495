/*
 * amounts.c
 *	  Keeps count of what each durable subscription has in its backlog, its lanes and its history.
 *
 * The database's sums follow, since they say when its logs are worth reclaiming.  Whoever changes
 * a count has the ledger's lock in exclusive mode.  The functions are declared in state.h.
 */
#include "postgres.h"

#include "durable/state.h"

void
durable_add_pending(DurableSubscription *subscription, Amount amount)
{
	amount_add(&subscription->pending, amount);
	subscription->database->pending += amount.count;
}

/* Takes something off a backlog, which may let the log shrink. */
void
durable_subtract_pending(DurableSubscription *subscription, Amount amount)
{
	if (unlikely(subscription->at_load != NULL))
	{
		Amount excess = amount;

		amount_subtract(&excess, subscription->pending);
		amount_add(&subscription->overdrawn, excess);
	}
	subscription->database->pending -= Min(subscription->pending.count, amount.count);
	subscription->database->churn += backlog_size(amount);
	amount_subtract(&subscription->pending, amount);
}

void
durable_add_retained(DurableSubscription *subscription, Amount amount)
{
	if (!history_is_kept(&subscription->history))
		return;
	amount_add(&subscription->history.retained, amount);
	subscription->database->pending += amount.count;
}

/* Takes something off the history, which may let the log shrink. */
void
durable_subtract_retained(DurableSubscription *subscription, Amount amount)
{
	subscription->database->pending -= Min(subscription->history.retained.count, amount.count);
	subscription->database->churn += backlog_size(amount);
	amount_subtract(&subscription->history.retained, amount);
}

void
durable_add_to_lanes(DurableSubscription *subscription, const LaneTotals *totals)
{
	lane_totals_add(&subscription->lanes->totals, totals);
	subscription->database->pending += totals->rows;
}

/* Forgets all that is in a subscription's lanes. */
void
durable_clear_lanes(DurableSubscription *subscription)
{
	LaneSummary *summary = subscription->lanes;

	if (summary == NULL)
		return;
	subscription->database->pending -= summary->totals.rows;
	subscription->database->churn += lanes_size(summary);
	summary->totals = (LaneTotals){0};
	holds_forget_rollbacks(summary);
}

void
durable_warn_half_full(const char *name)
{
	ereport(WARNING, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					  errmsg("backlog of durable subscription \"%s\" is more than half full", name),
					  errdetail("Senders on its channels will fail once it reaches \"%s\".",
								"fastnotify.max_durable_backlog")));
}
