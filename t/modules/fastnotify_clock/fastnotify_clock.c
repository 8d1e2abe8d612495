/*
 * fastnotify_clock.c
 *	  For tests, through LD_PRELOAD: lets a test set the time that a server sees.
 *
 * While the current directory has a symbolic link "clock", the time stands still at the
 * link's target, a number of microseconds since 1970.  A link can be replaced atomically,
 * and read in a signal handler.  A link "monotonic" does the same for CLOCK_MONOTONIC.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* Gets the time from a link, or else from the kernel. */
static int
read_clock(const char *link, clockid_t clock, struct timespec *result)
{
	int saved_errno = errno;
	char target[32] = "";
	long long microseconds;

	if (link == NULL || readlink(link, target, sizeof(target) - 1) <= 0)
	{
		errno = saved_errno;
		return syscall(SYS_clock_gettime, clock, result);
	}
	microseconds = strtoll(target, NULL, 10);
	result->tv_sec = microseconds / 1000000;
	result->tv_nsec = microseconds % 1000000 * 1000;
	return 0;
}

__attribute__((visibility("default"))) int
gettimeofday(struct timeval *result, void *zone)
{
	struct timespec now;

	read_clock("clock", CLOCK_REALTIME, &now);
	result->tv_sec = now.tv_sec;
	result->tv_usec = now.tv_nsec / 1000;
	return 0;
}

__attribute__((visibility("default"))) int
clock_gettime(clockid_t clock, struct timespec *result)
{
	return read_clock(clock == CLOCK_MONOTONIC ? "monotonic" : NULL, clock, result);
}
