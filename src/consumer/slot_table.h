/*
 * slot_table.h
 *	  Hands out the slots of a fixed array, finds them by a hash, and keeps roles to their share.
 */
#ifndef FASTNOTIFY_SLOT_TABLE_H
#define FASTNOTIFY_SLOT_TABLE_H

#include "storage/lwlock.h"
#include "utils/hsearch.h"

#define NO_SLOT (-1)

/*
 * A process's handle of a table.  The array itself is the caller's.  All functions need the
 * lock, in exclusive mode if they change something, and take constant time.
 */
typedef struct SlotTable
{
	LWLock *lock;
	int capacity;
	struct SlotIndex *index;
	HTAB *owners;
} SlotTable;

extern void slot_table_set_up(SlotTable *table, const char *tranche, int capacity, bool is_new);

extern int slot_table_acquire(SlotTable *table, uint32 hash, Oid role);
extern void slot_table_release(SlotTable *table, int slot);
extern int slot_table_owned(SlotTable *table, Oid role);
extern int slot_table_next(SlotTable *table, uint32 hash, int slot);

/* Loops over the slots in use that were acquired with this hash. */
#define foreach_slot_with_hash(slot, table, hash)                                                  \
	for (int slot = slot_table_next(table, hash, NO_SLOT); slot != NO_SLOT;                        \
		 slot = slot_table_next(table, hash, slot))

#endif
