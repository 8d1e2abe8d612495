/*
 * monotonic.h
 *	  A clock for bounding the time that chores take.
 */
#ifndef FASTNOTIFY_MONOTONIC_H
#define FASTNOTIFY_MONOTONIC_H

#include <time.h>

/*
 * Returns the time in nanoseconds.  Despite its name, this clock steps back on some machines, so
 * no order may rest on it.
 */
static inline uint64
monotonic_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64) now.tv_sec * 1000000000 + now.tv_nsec;
}

#define NANOS_PER_MS UINT64CONST(1000000)

#endif
