/*
 * channel_set.c
 *	  The channels and prefixes of a subscription that is not durable.
 */
#include "postgres.h"

#include "shmem_dir.h"
#include "subscription/channel_set.h"

static SetMember **
bucket_of(const ChannelSet *set, const ChannelKey *key)
{
	return &set->buckets[key->hash & (set->nbuckets - 1)];
}

SetMember *
channel_set_find(const ChannelSet *set, const ChannelKey *key)
{
	SetMember *member = set->count > 0 ? *bucket_of(set, key) : NULL;

	while (member != NULL && !channel_keys_equal(registration_key(member->registration), key))
		member = member->next;
	return member;
}

static void
link_member(ChannelSet *set, SetMember *member)
{
	SetMember **bucket = bucket_of(set, registration_key(member->registration));

	member->next = *bucket;
	*bucket = member;
}

static void
grow(ChannelSet *set, Oid owner)
{
	ChannelSet old = *set;
	uint32 nbuckets = Max(2 * set->nbuckets, 1);
	SetMember **buckets = registry_alloc(nbuckets * sizeof(SetMember *), owner);

	memset(buckets, 0, nbuckets * sizeof(SetMember *));
	LWLockAcquire(set->lock, LW_EXCLUSIVE);
	set->buckets = buckets;
	set->nbuckets = nbuckets;
	for (uint32 i = 0; i < old.nbuckets; i++)
		for (SetMember *member = old.buckets[i], *next; member != NULL; member = next)
		{
			next = member->next;
			link_member(set, member);
		}
	LWLockRelease(set->lock);
	if (old.buckets != NULL)
		registry_free(old.buckets);
}

/* Registers a channel or prefix that the set lacks.  After an error, it still does. */
SetMember *
channel_set_add(ChannelSet *set, const ChannelKey *key, InboxRef inbox, Oid owner)
{
	SetMember *member;

	if (set->count >= 2 * set->nbuckets)
		grow(set, owner);
	member = registry_alloc(sizeof(SetMember), InvalidOid);
	PG_TRY();
	{
		*member =
			(SetMember){.registration = registration_add(inbox, key, owner, true), .is_new = true};
	}
	PG_CATCH();
	{
		registry_free(member);
		PG_RE_THROW();
	}
	PG_END_TRY();

	LWLockAcquire(set->lock, LW_EXCLUSIVE);
	link_member(set, member);
	set->count++;
	LWLockRelease(set->lock);
	return member;
}

/* Makes a new member a committed one.  Cannot fail. */
void
channel_set_confirm(ChannelSet *set, SetMember *member)
{
	LWLockAcquire(set->lock, LW_EXCLUSIVE);
	member->is_new = false;
	LWLockRelease(set->lock);
	registration_confirm(member->registration);
}

static void
free_member(SetMember *member)
{
	registration_end(member->registration, true);
	registry_free(member);
}

/* Removes a member.  The backlog of one that is still new goes with it.  Cannot fail. */
void
channel_set_remove(ChannelSet *set, SetMember *member)
{
	SetMember **link = bucket_of(set, registration_key(member->registration));

	while (*link != member)
		link = &(*link)->next;
	LWLockAcquire(set->lock, LW_EXCLUSIVE);
	*link = member->next;
	set->count--;
	LWLockRelease(set->lock);
	free_member(member);
}

/* Empties a set that no transaction is changing.  Cannot fail. */
void
channel_set_clear(ChannelSet *set)
{
	ChannelSet old;

	LWLockAcquire(set->lock, LW_EXCLUSIVE);
	old = *set;
	*set = (ChannelSet){set->lock};
	LWLockRelease(set->lock);

	for (uint32 i = 0; i < old.nbuckets; i++)
		for (SetMember *member = old.buckets[i], *next; member != NULL; member = next)
		{
			next = member->next;
			free_member(member);
		}
	if (old.buckets != NULL)
		registry_free(old.buckets);
}

/* Lists copies of the ChannelKeys: as committed, or as the changing transaction sees them. */
List *
channel_set_keys(const ChannelSet *set, bool as_changed)
{
	List *keys = NIL;

	LWLockAcquire(set->lock, LW_SHARED);
	for (uint32 i = 0; i < set->nbuckets; i++)
		for (const SetMember *member = set->buckets[i]; member != NULL; member = member->next)
			if (as_changed ? !member->is_removed : !member->is_new)
			{
				const ChannelKey *key = registration_key(member->registration);

				keys = lappend(keys,
							   channel_key_make(key->dbid, channel_key_name(key), key->is_prefix));
			}
	LWLockRelease(set->lock);
	return keys;
}
