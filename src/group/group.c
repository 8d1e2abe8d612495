/*
 * group.c
 *	  Inboxes that several backends share, each notification going to one of them.
 *
 * A notification stays in the group's inbox until a member is about to write it,
 * so nothing needs to be passed on when a member gets busy or leaves.  To spread
 * the work evenly and to wake no more members than needed, the backlog is divided
 * among the idle members, in turn, as credit: the right to claim so many.  A member
 * that stops being idle gives its credit back.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/builtins.h"

#include "fastnotify.h"
#include "group/group.h"
#include "latch_wakeup.h"
#include "shmem_dir.h"
#include "store/reading.h"

/* One claim must fit into a socket that is writable. */
#define CLAIM_SIZE 4096
#define CLAIM_COUNT 32

/* How many members are picked before the lock is released to wake them. */
#define WAKE_BATCH 64

/*
 * The fields up to "since" are protected by table_lock, and the rest by the
 * group's own lock.  Changing "members" takes both, so either is enough to read it.
 */
typedef struct WorkerGroup
{
	bool used; /* and, with no members, being cleaned up */
	bool evicted;
	Oid role;
	ChannelKey key;
	NameData name;
	Registration *registration;
	uint64 since;

	LWLock lock;
	dlist_head members;
	dlist_head ready; /* the idle members without credit, longest waiting first */
	int nready;
	uint64 credited; /* the sum of the members' credit */
	uint64 position; /* in the inbox */
} WorkerGroup;

/* Protected by its group's lock.  The member may read its credit without. */
struct GroupMember
{
	WorkerGroup *group; /* NULL until it has joined */
	dlist_node link;
	dlist_node ready_link;
	int backend;
	int32 pid;
	bool idle;
	pg_atomic_uint64 credit;
};

static WorkerGroup *groups;
static LWLock *table_lock;

void
groups_shmem_request(void)
{
	RequestAddinShmemSpace(mul_size(fastnotify_settings.max_worker_groups, sizeof(WorkerGroup)));
	RequestNamedLWLockTranche("FastnotifyGroup", 1);
}

void
groups_shmem_init(void)
{
	Size size = fastnotify_settings.max_worker_groups * sizeof(WorkerGroup);
	bool found;

	table_lock = &GetNamedLWLockTranche("FastnotifyGroup")->lock;
	groups = ShmemInitStruct("fastnotify worker groups", size, &found);
	if (found)
		return;
	memset(groups, 0, size);
	for (int i = 0; i < fastnotify_settings.max_worker_groups; i++)
	{
		LWLockInitialize(&groups[i].lock, table_lock->tranche);
		dlist_init(&groups[i].members);
		dlist_init(&groups[i].ready);
	}
}

static WorkerGroup *
group_of(int inbox)
{
	return &groups[inbox - inbox_number(INBOX_GROUP, 0)];
}

static int
inbox_of(const WorkerGroup *group)
{
	return inbox_number(INBOX_GROUP, group - groups);
}

/* Changes a member's state, and keeps the group's list and sum in step. */
static void
update_member(GroupMember *member, bool idle, uint64 credit)
{
	WorkerGroup *group = member->group;
	uint64 old_credit = pg_atomic_read_u64(&member->credit);

	if (member->idle && old_credit == 0)
	{
		dlist_delete(&member->ready_link);
		group->nready--;
	}
	if (idle && credit == 0)
	{
		dlist_push_tail(&group->ready, &member->ready_link);
		group->nready++;
	}
	member->idle = idle;
	group->credited += credit - old_credit;
	pg_atomic_write_u64(&member->credit, credit);
}

/* Hands out what nobody has credit for.  Called with the lock, which it releases. */
static void
dispatch_and_unlock(WorkerGroup *group)
{
	for (;;)
	{
		uint64 backlog = group->nready > 0 ? inbox_deliverable(inbox_of(group)) : 0;
		int backends[WAKE_BATCH];
		int count = 0;

		while (backlog > group->credited && group->nready > 0 && count < WAKE_BATCH)
		{
			GroupMember *member = dlist_head_element(GroupMember, ready_link, &group->ready);

			update_member(member, true, (backlog - group->credited - 1) / group->nready + 1);
			backends[count++] = member->backend;
		}
		LWLockRelease(&group->lock);

		for (int i = 0; i < count; i++)
			wakeup_send(backends[i]);
		if (count < WAKE_BATCH)
			return;
		LWLockAcquire(&group->lock, LW_EXCLUSIVE);
	}
}

void
group_dispatch(int inbox)
{
	LWLockAcquire(&group_of(inbox)->lock, LW_EXCLUSIVE);
	dispatch_and_unlock(group_of(inbox));
}

void
member_set_idle(GroupMember *member, bool idle)
{
	LWLockAcquire(&member->group->lock, LW_EXCLUSIVE);
	update_member(member, idle, 0);
	dispatch_and_unlock(member->group);
}

/* Whoever gives credit then calls wakeup_send(), which orders this read. */
bool
member_has_credit(GroupMember *member)
{
	return pg_atomic_read_u64(&member->credit) > 0;
}

/* Takes notifications out of the group's inbox into "reading". */
void
member_claim(GroupMember *member)
{
	WorkerGroup *group = member->group;
	uint64 credit;

	LWLockAcquire(&group->lock, LW_EXCLUSIVE);
	credit = pg_atomic_read_u64(&member->credit);
	inbox_peek(inbox_of(group),
			   &(Peek){group->since, group->position, Min(credit, CLAIM_COUNT), CLAIM_SIZE});
	group->position += reading.count;
	inbox_consume(inbox_of(group), &(Consumed){group->since, group->position});

	/* Credit can be for what is behind a commit in doubt, whose sender will dispatch. */
	update_member(member, member->idle, reading.count == 0 ? 0 : credit - reading.count);
	dispatch_and_unlock(group);
}

GroupMember *
member_create(void)
{
	GroupMember *member = registry_alloc(sizeof(GroupMember), GetSessionUserId());

	*member = (GroupMember){.backend = my_backend_number(), .pid = MyProcPid};
	pg_atomic_init_u64(&member->credit, 0);
	return member;
}

static WorkerGroup *
find_or_create_group(const ChannelKey *key, const char *name, Oid role)
{
	int capacity = fastnotify_settings.max_worker_groups;
	int used = 0;
	int own = 0;
	WorkerGroup *free_slot = NULL;

	for (WorkerGroup *group = groups + capacity; group-- > groups;)
	{
		if (!group->used)
		{
			free_slot = group;
			continue;
		}
		if (!group->evicted && !dlist_is_empty(&group->members) &&
			channel_keys_equal(&group->key, key) && strcmp(NameStr(group->name), name) == 0)
			return group;
		used++;
		own += group->role == role;
	}
	if (role_has_its_share(own, used, capacity))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("too many worker groups"),
						errhint("Increase \"%s\".", "fastnotify.max_worker_groups")));

	free_slot->registration = registry_add(key, inbox_of(free_slot), role, false);
	free_slot->used = true;
	free_slot->evicted = false;
	free_slot->role = role;
	free_slot->key = *key;
	namestrcpy(&free_slot->name, name);
	free_slot->since = inbox_open(inbox_of(free_slot), role);
	free_slot->position = 0;
	return free_slot;
}

/* A new member is not idle. */
void
member_join(GroupMember *member, const ChannelKey *key, const char *name, Oid role)
{
	WorkerGroup *group;

	LWLockAcquire(table_lock, LW_EXCLUSIVE);
	group = find_or_create_group(key, name, role);
	if (group->role != role)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for worker group \"%s\"", name),
						errdetail("Its members on this channel have another role.")));

	LWLockAcquire(&group->lock, LW_EXCLUSIVE);
	member->group = group;
	dlist_push_tail(&group->members, &member->link);
	LWLockRelease(&group->lock);
	LWLockRelease(table_lock);
}

/* The last member takes the group and its backlog with it.  Cannot fail. */
void
member_destroy(GroupMember *member)
{
	WorkerGroup *group = member->group;
	bool was_last = false;

	if (group != NULL)
	{
		member_set_idle(member, false);
		LWLockAcquire(table_lock, LW_EXCLUSIVE);
		LWLockAcquire(&group->lock, LW_EXCLUSIVE);
		dlist_delete(&member->link);
		was_last = dlist_is_empty(&group->members);
		LWLockRelease(&group->lock);
		LWLockRelease(table_lock);
	}
	registry_free(member);

	if (was_last)
	{
		registry_remove(group->registration);
		inbox_close(inbox_of(group), group->since);
		LWLockAcquire(table_lock, LW_EXCLUSIVE);
		group->used = false;
		LWLockRelease(table_lock);
	}
}

/* Copies the member whose pid is the next above "after".  The caller holds table_lock. */
static bool
next_member(WorkerGroup *group, int32 after, int *backend, int32 *pid)
{
	dlist_iter iter;

	*pid = 0;
	dlist_foreach(iter, &group->members)
	{
		const GroupMember *member = dlist_container(GroupMember, link, iter.cur);

		if (member->pid > after && (*pid == 0 || member->pid < *pid))
		{
			*backend = member->backend;
			*pid = member->pid;
		}
	}
	return *pid != 0;
}

/* Ends the members of a group whose inbox has been closed.  Cannot fail. */
void
group_evicted(int inbox, uint64 since, EvictReason reason)
{
	WorkerGroup *group = group_of(inbox);
	int backend = 0;
	int32 pid = 0;
	bool found;

	do
	{
		LWLockAcquire(table_lock, LW_EXCLUSIVE);
		found = group->since == since && next_member(group, pid, &backend, &pid);
		group->evicted |= found;
		LWLockRelease(table_lock);
		if (found)
			evict_backend(backend, pid, reason);
	} while (found);
}

int32
group_any_pid(int inbox)
{
	int backend;
	int32 pid;

	LWLockAcquire(table_lock, LW_SHARED);
	next_member(group_of(inbox), 0, &backend, &pid);
	LWLockRelease(table_lock);
	return pid;
}

/* Returns false if the group is gone. */
bool
group_info(int inbox, uint64 since, GroupInfo *info)
{
	WorkerGroup *group = group_of(inbox);
	dlist_iter iter;

	*info = (GroupInfo){0};
	LWLockAcquire(table_lock, LW_SHARED);
	if (group->since == since)
	{
		info->name = group->name;
		namestrcpy(&info->channel, group->key.name);
		dlist_foreach(iter, &group->members)
		{
			const GroupMember *member = dlist_container(GroupMember, link, iter.cur);

			info->pids = lappend_int(info->pids, member->pid);
			info->idle += member->idle; /* may be stale */
		}
	}
	LWLockRelease(table_lock);
	return info->pids != NIL;
}
