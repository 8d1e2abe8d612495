/*
 * prefetch.h
 *	  Asks the processor for memory that will be needed soon.
 *
 * A walk along pointers waits for main memory at each step.  Loads that are asked for ahead overlap.
 */
#ifndef FASTNOTIFY_PREFETCH_H
#define FASTNOTIFY_PREFETCH_H

#define PREFETCH_STEP 64

/* This is only a hint, so the address need not be valid. */
static inline void
prefetch(const void *address, size_t size)
{
#ifdef __GNUC__
	for (size_t offset = 0; offset < size; offset += PREFETCH_STEP)
		__builtin_prefetch((const void *) ((uintptr_t) address + offset));
#endif
}

#endif
