/*
 * membership.c
 *	  This backend's memberships of worker groups.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "group/group.h"
#include "group/membership.h"
#include "store/inflight.h"

typedef struct Membership
{
	dlist_node link;
	ChannelKey key;
	NameData name;
	Oid role;
	bool committed;
	bool wanted; /* if the transaction commits */
	GroupMember *member;
} Membership;

#define membership_at(iter) dlist_container(Membership, link, (iter).cur)

static dlist_head memberships = DLIST_STATIC_INIT(memberships);
static int committed_count;
static bool is_idle; /* what all of the groups have been told */

void
groups_plan_join(const ChannelKey *key, const char *name, Oid role)
{
	Membership *membership;
	dlist_iter iter;

	dlist_foreach(iter, &memberships)
	{
		membership = membership_at(iter);
		if (channel_keys_equal(&membership->key, key) &&
			strcmp(NameStr(membership->name), name) == 0)
		{
			membership->wanted = true;
			return;
		}
	}
	membership = MemoryContextAlloc(TopMemoryContext, sizeof(Membership));
	*membership = (Membership){.key = *key, .role = role, .wanted = true};
	namestrcpy(&membership->name, name);
	dlist_push_tail(&memberships, &membership->link);
}

/* Plans to leave the groups on a channel, or without a key all groups. */
void
groups_plan_leave(const ChannelKey *key)
{
	dlist_iter iter;

	dlist_foreach(iter, &memberships)
	{
		if (key == NULL || channel_keys_equal(&membership_at(iter)->key, key))
			membership_at(iter)->wanted = false;
	}
}

static bool
is_joining(const Membership *membership)
{
	return membership->wanted && !membership->committed;
}

bool
groups_are_joining(void)
{
	dlist_iter iter;

	dlist_foreach(iter, &memberships)
	{
		if (is_joining(membership_at(iter)))
			return true;
	}
	return false;
}

/* Joins the new groups, and adds their channels to "interests". */
List *
groups_join(List *interests)
{
	dlist_iter iter;

	groups_set_idle(false);
	dlist_foreach(iter, &memberships)
	{
		Membership *membership = membership_at(iter);

		if (!is_joining(membership))
			continue;
		membership->member = member_create();
		member_join(membership->member, &membership->key, NameStr(membership->name),
					membership->role);
		interests = interests_add(interests, &membership->key, true);
	}
	return interests;
}

/* Leaves the groups that are not wanted any more.  Cannot fail. */
void
groups_finish(bool committed)
{
	dlist_mutable_iter iter;

	committed_count = 0;
	dlist_foreach_modify(iter, &memberships)
	{
		Membership *membership = membership_at(iter);

		if (committed ? membership->wanted : membership->committed)
		{
			membership->committed = membership->wanted = true;
			committed_count++;
			continue;
		}
		dlist_delete(&membership->link);
		if (membership->member != NULL)
			member_destroy(membership->member);
		pfree(membership);
	}
}

int
groups_count(void)
{
	return committed_count;
}

/* Returns the names of the groups' channels, with repeats. */
List *
groups_channels(void)
{
	List *names = NIL;
	dlist_iter iter;

	dlist_foreach(iter, &memberships)
	{
		names = lappend(names, membership_at(iter)->key.name);
	}
	return names;
}

void
groups_set_idle(bool idle)
{
	dlist_iter iter;

	if (idle == is_idle)
		return;
	is_idle = idle;
	dlist_foreach(iter, &memberships)
	{
		if (membership_at(iter)->committed)
			member_set_idle(membership_at(iter)->member, idle);
	}
}

bool
groups_are_busy(void)
{
	return committed_count > 0 && !is_idle;
}

static Membership *
find_credit(void)
{
	dlist_iter iter;

	dlist_foreach(iter, &memberships)
	{
		if (member_has_credit(membership_at(iter)->member))
			return membership_at(iter);
	}
	return NULL;
}

bool
groups_have_credit(void)
{
	return find_credit() != NULL;
}

/* Fills the batch from the groups in turn.  Returns false if there was nothing. */
bool
groups_claim(Batch *batch)
{
	Membership *membership = find_credit();

	if (membership == NULL)
		return false;
	dlist_move_tail(&memberships, &membership->link);
	member_claim(membership->member, batch);
	return batch->count > 0;
}
