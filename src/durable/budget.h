/*
 * budget.h
 *	  Bounds one step of work that goes through a whole log.
 *
 * A user's commit may have to do such a step, and an error or a timeout loses no more than one.
 */
#ifndef FASTNOTIFY_BUDGET_H
#define FASTNOTIFY_BUDGET_H

#include "utils/timestamp.h"

/* With the wait for a truncation's lock, a step is meant to stay below 50 ms. */
#define STEP_MILLISECONDS 15

/* The commit must also flush what a step has copied. */
#define STEP_BYTES (2 * 1024 * 1024)

/* A scan of one subscription may meet nothing but the rows of others.  So many take about a step's time. */
#define STEP_ROWS 65536

typedef struct Budget
{
	TimestampTz deadline;
	int64 bytes;
} Budget;

static inline Budget
budget_for_step(void)
{
	return (Budget){TimestampTzPlusMilliseconds(GetCurrentTimestamp(), STEP_MILLISECONDS),
					STEP_BYTES};
}

/* Accounts for some work that has been done, and returns whether more may follow. */
static inline bool
budget_spend(Budget *budget, uint64 bytes)
{
	budget->bytes -= bytes;
	return budget->bytes > 0 && GetCurrentTimestamp() < budget->deadline;
}

#endif
