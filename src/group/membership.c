/*
 * membership.c
 *	  This backend's memberships of worker groups.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/settings.h"
#include "base/utility_call.h"
#include "group/group.h"
#include "group/membership.h"

typedef struct Membership
{
	dlist_node link;
	ChannelKey key;
	NameData name;
	Oid role;
	uint8 committed; /* the ways in which it was joined */
	uint8 wanted;	 /* likewise, if the transaction commits */
	GroupMember *member;
	char channel[FLEXIBLE_ARRAY_MEMBER]; /* the key's name */
} Membership;

#define membership_at(iter) dlist_container(Membership, link, (iter).cur)

static dlist_head memberships = DLIST_STATIC_INIT(memberships);
static int committed_count;
static bool is_idle; /* what all of the groups have been told */

static Membership *
find_membership(const ChannelKey *key, const char *name)
{
	dlist_iter iter;

	dlist_foreach(iter, &memberships)
	{
		Membership *membership = membership_at(iter);

		if (channel_keys_equal(&membership->key, key) &&
			strcmp(NameStr(membership->name), name) == 0)
			return membership;
	}
	return NULL;
}

/*
 * Joins a group for now, unless this backend is in it.  Sets *is_new as soon as there is something
 * for groups_undo_join() to undo, since an error may follow.
 */
void
groups_join(const ChannelKey *key, const char *name, Oid role, bool *is_new)
{
	Membership *membership;
	int count = 0;
	dlist_iter iter;

	if (find_membership(key, name) != NULL)
		return;
	dlist_foreach(iter, &memberships)
	{
		count++;
	}
	groups_set_idle(false);
	execution_is_followed = true;
	membership = MemoryContextAlloc(TopMemoryContext, sizeof(Membership) + key->length + 1);
	*membership = (Membership){.role = role};
	channel_key_copy(&membership->key, key, membership->channel);
	namestrcpy(&membership->name, name);
	dlist_push_tail(&memberships, &membership->link);
	*is_new = true;

	membership->member = member_create(count < RESERVED_LISTENS);
	member_join(membership->member, key, name, role);
}

static void
leave_group(Membership *membership)
{
	dlist_delete(&membership->link);
	if (membership->member != NULL)
		member_destroy(membership->member, membership->committed);
	pfree(membership);
}

/* Leaves a group that was joined in a subtransaction that has aborted.  Cannot fail. */
void
groups_undo_join(const ChannelKey *key, const char *name)
{
	leave_group(find_membership(key, name));
}

/* Plans to stay in a group that has been joined in this way. */
void
groups_plan_join(const ChannelKey *key, const char *name, int way)
{
	find_membership(key, name)->wanted |= way;
}

/* Plans to undo the joins that were made in these ways: on a channel, or without a key all. */
void
groups_plan_leave(const ChannelKey *key, int ways)
{
	dlist_iter iter;

	dlist_foreach(iter, &memberships)
	{
		if (key == NULL || channel_keys_equal(&membership_at(iter)->key, key))
			membership_at(iter)->wanted &= ~ways;
	}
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
			membership->committed = membership->wanted =
				committed ? membership->wanted : membership->committed;
			committed_count++;
		}
		else
			leave_group(membership);
	}
}

int
groups_count(void)
{
	return committed_count;
}

/* Returns the channels, with repeats, of the groups that were joined in this way. */
List *
groups_channels(int way)
{
	List *names = NIL;
	dlist_iter iter;

	dlist_foreach(iter, &memberships)
	{
		Membership *membership = membership_at(iter);

		if (membership->committed & way)
			names = lappend(names, membership->channel);
	}
	return names;
}

/* Visits the role and the channel of each group that this backend is in. */
void
groups_visit(void (*visit)(Oid role, Span channel))
{
	dlist_iter iter;

	dlist_foreach(iter, &memberships)
	{
		Membership *membership = membership_at(iter);

		if (membership->committed)
			visit(membership->role, channel_key_name(&membership->key));
	}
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

/* Fills the batch from the groups in turn, and tells whose it is.  Returns false if it is empty. */
bool
groups_claim(Batch *batch, Oid *role)
{
	Membership *membership = find_credit();

	if (membership == NULL)
		return false;
	dlist_move_tail(&memberships, &membership->link);
	member_claim(membership->member, batch);
	*role = membership->role;
	return batch->count > 0;
}

/* A member that is woken by signal has no earlier way than these two to see that it is busy. */
static void
before_execution(PlannedStmt *statement)
{
	groups_set_idle(false);
}

static void
run_utility(UtilityCall *call)
{
	groups_set_idle(false);
	utility_pass_on(call);
}

const Module membership_module = {.run_utility = run_utility,
								  .runs_routine_statements = true,
								  .before_execution = before_execution};
