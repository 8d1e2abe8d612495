/*
 * retries.h
 *	  Decides when a notification that has failed may be taken again.
 */
#ifndef FASTNOTIFY_RETRIES_H
#define FASTNOTIFY_RETRIES_H

#include "utils/timestamp.h"

/* A dead notification is one that never falls due. */
#define NEVER_DUE DT_NOEND

/* The doubling ends here.  A longer delay that was asked for stays as it is. */
#define MAX_DOUBLED_DELAY (5 * USECS_PER_MINUTE)

/* With all zeros, as in a subscription that is not durable, a notification is always free at once. */
typedef struct RetryPolicy
{
	int64 delay;		/* after the second failure, in microseconds */
	int32 max_attempts; /* zero for no limit */
} RetryPolicy;

/*
 * Returns when a notification that has now failed so often falls due, or zero for at once.  It is
 * "to blame" unless it was rolled back together with others.
 */
static inline TimestampTz
retry_due(const RetryPolicy *policy, int32 failures, bool is_to_blame)
{
	int64 delay = policy->delay;

	if (is_to_blame && policy->max_attempts > 0 && failures >= policy->max_attempts)
		return NEVER_DUE;
	if (failures < 2 || delay == 0)
		return 0;
	for (int32 i = 2; i < failures && delay < MAX_DOUBLED_DELAY; i++)
		delay = Min(2 * delay, MAX_DOUBLED_DELAY);
	return GetCurrentTimestamp() + delay;
}

/* Counts an attempt.  The count stops where a take can still report one more. */
static inline int32
one_more_failure(int32 failures)
{
	return Min(failures, PG_INT32_MAX - 2) + 1;
}

#endif
