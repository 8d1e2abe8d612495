/*
 * barrier.h
 *	  Orders an atomic operation before a later load.
 */
#ifndef FASTNOTIFY_BARRIER_H
#define FASTNOTIFY_BARRIER_H

#include "port/atomics.h"

/*
 * The server describes its read-modify-write operations as full barriers.  But on POWER, and on
 * Arm without LSE, they are a load and a conditional store, and a later load of another word can
 * overtake that store.  So where two processes each change one word and then read the other's,
 * both could read the old value.  Such code puts this between the change and the read.
 *
 * Two processes that change the same word need none: the later one sees all that the earlier did.
 */
static inline void
barrier_after_atomic(void)
{
#if defined(__x86_64__) || defined(__i386__)
	pg_compiler_barrier();
#else
	pg_memory_barrier();
#endif
}

#endif
