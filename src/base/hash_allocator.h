/*
 * hash_allocator.h
 *	  Keeps a table of lib/simplehash.h usable after it has failed to grow.
 *
 * Before PostgreSQL 17, a table records its new size before it allocates the new array.  If that
 * fails, the next lookup reads beyond the old array.  So a table that outlives an error defines
 * SH_USE_NONDEFAULT_ALLOCATOR, and follows the inclusion with DEFINE_HASH_ALLOCATOR(its prefix).
 * The table's private_data is taken for the size of its array, and must start as NULL.
 */
#ifndef FASTNOTIFY_HASH_ALLOCATOR_H
#define FASTNOTIFY_HASH_ALLOCATOR_H

/* With a threshold of zero, the next insertion tries to grow again. */
#define DEFINE_HASH_ALLOCATOR(prefix)                                                              \
	static inline void prefix##_free(prefix##_hash *table, void *array)                            \
	{                                                                                              \
		pfree(array);                                                                              \
	}                                                                                              \
	static inline void *prefix##_allocate(prefix##_hash *table, Size bytes)                        \
	{                                                                                              \
		prefix##_hash grown = *table;                                                              \
		void *array;                                                                               \
                                                                                                   \
		table->size = (uintptr_t) table->private_data;                                             \
		table->sizemask = table->size - 1;                                                         \
		table->grow_threshold = 0;                                                                 \
		array = MemoryContextAllocExtended(table->ctx, bytes, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);  \
		*table = grown;                                                                            \
		table->private_data = (void *) (bytes / sizeof(*table->data));                             \
		return array;                                                                              \
	}                                                                                              \
	extern int no_such_variable

#endif
