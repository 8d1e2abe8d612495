/*
 * util.c
 *	  Failure, memory, chance, threads and time.
 */
#include "stress.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* Reports the first failure of any thread, and ends the run. */
void
fail(const char *kind, const char *format, ...)
{
	va_list args;

	flockfile(stdout);
	printf("FAILED (seed %" PRIu64 ", round %d): %s: ", options.seed, this_round.number, kind);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
	fflush(stdout);
	_exit(1);
}

/* Returns zeroed memory. */
void *
allocate(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	if (memory == NULL)
		fail("checker", "out of memory");
	return memory;
}

/* An array's capacity is its count, rounded up to a power of two. */
void *
make_room(void *array, size_t count, size_t size)
{
	void *grown;

	if ((count & (count - 1)) != 0)
		return array;
	grown = realloc(array, (count == 0 ? 1 : 2 * count) * size);
	if (grown == NULL)
		fail("checker", "out of memory");
	return grown;
}

/* The SplitMix64 generator, which is sound for any seed. */
uint32_t
random_below(Actor *actor, uint32_t bound)
{
	uint64_t bits = actor->random += UINT64_C(0x9E3779B97F4A7C15);

	bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
	bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
	return (uint32_t) ((bits ^ (bits >> 31)) % bound);
}

/* From 1 to most, with small numbers likelier. */
uint32_t
random_size(Actor *actor, uint32_t most)
{
	return 1 + random_below(actor, 1 + ((most - 1) >> random_below(actor, 6)));
}

bool
one_in(Actor *actor, uint32_t odds)
{
	return random_below(actor, odds) == 0;
}

void
nap(Actor *actor, uint32_t most_microseconds)
{
	usleep(random_size(actor, most_microseconds));
}

void
start_thread(Actor *actor, void *(*role)(void *), void *arg)
{
	if (pthread_create(&actor->thread, NULL, role, arg) != 0)
		fail("checker", "could not start a thread");
}

double
seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec + (double) now.tv_nsec / 1e9;
}
