/*
 * slot_table.c
 *	  Hands out the slots of a fixed array, finds them by a hash, and keeps roles to their share.
 */
#include "postgres.h"

#include "base/shared.h"
#include "consumer/slot_table.h"

/* There are as many hash buckets as slots, so one array has both. */
typedef struct SlotLink
{
	int bucket; /* the first slot of the bucket with this number */
	int next;	/* in this slot's bucket, or among the free slots */
	uint32 hash;
	Oid role; /* invalid if the slot is free */
} SlotLink;

/* Protected by the table's lock, as is the hash table of Owners. */
typedef struct SlotIndex
{
	int used;
	int first_free;
	SlotLink links[FLEXIBLE_ARRAY_MEMBER];
} SlotIndex;

typedef struct Owner
{
	Oid role;
	int slots;
} Owner;

/* Sets up a table, with a lock in a tranche of this name, as shared_struct() does a struct. */
void
slot_table_set_up(SlotTable *table, const char *tranche, int capacity, bool is_new)
{
	table->lock = shared_lock(tranche);
	table->capacity = capacity;
	table->owners =
		shared_hash(psprintf("%s owners", tranche), capacity, sizeof(Oid), sizeof(Owner));
	table->index = shared_struct(psprintf("%s index", tranche),
								 offsetof(SlotIndex, links) + capacity * sizeof(SlotLink));
	if (!is_new)
		return;

	table->index->used = table->index->first_free = 0;
	for (int slot = 0; slot < capacity; slot++)
		table->index->links[slot] = (SlotLink){NO_SLOT, slot + 1 < capacity ? slot + 1 : NO_SLOT};
}

static int *
bucket_for(SlotTable *table, uint32 hash)
{
	return &table->index->links[hash % table->capacity].bucket;
}

/* Returns how many slots a role has. */
int
slot_table_owned(SlotTable *table, Oid role)
{
	const Owner *owner = hash_search(table->owners, &role, HASH_FIND, NULL);

	Assert(LWLockHeldByMe(table->lock));
	return owner == NULL ? 0 : owner->slots;
}

/* Gives a role a free slot, or returns NO_SLOT if it has its share. */
int
slot_table_acquire(SlotTable *table, uint32 hash, Oid role)
{
	SlotIndex *index = table->index;
	int owned = slot_table_owned(table, role);
	int slot = index->first_free;
	SlotLink *link;

	Assert(LWLockHeldByMeInMode(table->lock, LW_EXCLUSIVE) && OidIsValid(role));
	if (role_has_its_share(owned, index->used, table->capacity))
		return NO_SLOT;
	((Owner *) hash_search(table->owners, &role, HASH_ENTER, NULL))->slots = owned + 1;

	link = &index->links[slot];
	Assert(!OidIsValid(link->role));
	index->first_free = link->next;
	index->used++;
	link->hash = hash;
	link->role = role;
	link->next = *bucket_for(table, hash);
	*bucket_for(table, hash) = slot;
	return slot;
}

/* Frees a slot.  Cannot fail. */
void
slot_table_release(SlotTable *table, int slot)
{
	SlotIndex *index = table->index;
	SlotLink *link = &index->links[slot];
	Owner *owner = hash_search(table->owners, &link->role, HASH_FIND, NULL);
	int *referrer = bucket_for(table, link->hash);

	Assert(LWLockHeldByMeInMode(table->lock, LW_EXCLUSIVE) && OidIsValid(link->role));
	if (--owner->slots == 0)
		hash_search(table->owners, &link->role, HASH_REMOVE, NULL);

	while (*referrer != slot)
		referrer = &index->links[*referrer].next;
	*referrer = link->next;
	link->role = InvalidOid;
	link->next = index->first_free;
	index->first_free = slot;
	index->used--;
}

/* Returns the next slot with this hash, or the first after NO_SLOT.  Ends with NO_SLOT. */
int
slot_table_next(SlotTable *table, uint32 hash, int slot)
{
	const SlotLink *links = table->index->links;

	Assert(LWLockHeldByMe(table->lock));
	slot = slot == NO_SLOT ? *bucket_for(table, hash) : links[slot].next;
	while (slot != NO_SLOT && links[slot].hash != hash)
		slot = links[slot].next;
	return slot;
}
