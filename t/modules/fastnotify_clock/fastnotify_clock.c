/*
 * fastnotify_clock.c
 *	  For tests, through LD_PRELOAD: lets a test set the time that a server sees.
 *
 * While the current directory has a symbolic link "clock", the time stands still at the
 * link's target, a number of microseconds since 1970.  A link can be replaced atomically,
 * and read in a signal handler.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

__attribute__((visibility("default"))) int
gettimeofday(struct timeval *result, void *zone)
{
	int saved_errno = errno;
	char target[32] = "";
	long long microseconds;

	if (readlink("clock", target, sizeof(target) - 1) > 0)
		microseconds = strtoll(target, NULL, 10);
	else
	{
		struct timespec now;

		clock_gettime(CLOCK_REALTIME, &now);
		microseconds = now.tv_sec * 1000000LL + now.tv_nsec / 1000;
	}
	result->tv_sec = microseconds / 1000000;
	result->tv_usec = microseconds % 1000000;
	errno = saved_errno;
	return 0;
}
