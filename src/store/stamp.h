/*
 * stamp.h
 *	  Places in the one order of transactions.
 */
#ifndef FASTNOTIFY_STAMP_H
#define FASTNOTIFY_STAMP_H

#include <time.h>

/*
 * Returns the time in nanoseconds, by a clock that never goes back.  A transaction that gets
 * its place in the order after this call has a stamp that is no lower.
 */
static inline uint64
stamp_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64) now.tv_sec * 1000000000 + now.tv_nsec;
}

#define STAMPS_PER_MS UINT64CONST(1000000)

#endif
