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
#include "utils/builtins.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/settings.h"
#include "base/shared.h"
#include "consumer/slot_table.h"
#include "group/gaps.h"
#include "group/group.h"
#include "latch_wakeup.h"
#include "shmem_dir.h"
#include "store/evict.h"
#include "store/inbox.h"
#include "store/registration.h"
#include "store/stream.h"

/* One claim must fit into a socket that is writable. */
#define CLAIM_SIZE 4096
#define CLAIM_COUNT 32

/* How many members are picked before the lock is released to wake them. */
#define WAKE_BATCH 64

/*
 * The fields up to "inbox" are protected by the table's lock, and the rest by the
 * group's own lock.  Changing "members" takes both, so either is enough to read it.
 */
typedef struct WorkerGroup
{
	bool evicted;
	bool has_worked; /* has a member left whose joining had committed? */
	Oid role;
	NameData name;
	Registration *registration; /* has the channel; NULL if adding it has failed, and at the end */
	InboxRef inbox;

	LWLock lock;
	dlist_head members;
	dlist_head ready; /* the idle members without credit, longest waiting first */
	int nready;
	uint64 credited; /* the sum of the members' credit */
	uint64 position; /* in the inbox */
	GroupGaps gaps;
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
static SlotTable table;

static void
set_up_shmem(bool is_new)
{
	Size size = fastnotify_settings.max_worker_groups * sizeof(WorkerGroup);

	slot_table_set_up(&table, "FastnotifyGroup", fastnotify_settings.max_worker_groups, is_new);
	groups = shared_struct("fastnotify worker groups", size);
	if (!is_new)
		return;
	memset(groups, 0, size);
	for (int i = 0; i < fastnotify_settings.max_worker_groups; i++)
	{
		LWLockInitialize(&groups[i].lock, table.lock->tranche);
		dlist_init(&groups[i].members);
		dlist_init(&groups[i].ready);
	}
}

static WorkerGroup *
group_of(int inbox)
{
	return &groups[consumer_slot(&group_consumer, inbox)];
}

/* Changes a member's state, and keeps the group's list and sum in step. */
static void
update_member(GroupMember *member, bool idle, uint64 credit)
{
	WorkerGroup *group = member->group;
	uint64 old_credit = pg_atomic_read_u64(&member->credit);

	Assert(LWLockHeldByMeInMode(&group->lock, LW_EXCLUSIVE));
	Assert(group->credited >= old_credit && (idle || credit == 0));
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
		uint64 backlog = group->nready > 0 ? inbox_deliverable(group->inbox.number) : 0;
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

static void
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

/* Tells whether the member may claim.  The wakeup that follows any credit orders this read. */
bool
member_has_credit(GroupMember *member)
{
	return pg_atomic_read_u64(&member->credit) > 0;
}

/* Moves notifications from the group's inbox into the batch, as far as the credit goes. */
void
member_claim(GroupMember *member, Batch *batch)
{
	WorkerGroup *group = member->group;
	uint64 credit;

	LWLockAcquire(&group->lock, LW_EXCLUSIVE);
	credit = pg_atomic_read_u64(&member->credit);
	inbox_peek(group->inbox, &(Peek){group->position, Min(credit, CLAIM_COUNT), CLAIM_SIZE}, batch);
	group->position += batch->count;
	inbox_consume(group->inbox, &(Consumed){group->position});

	/* Credit can be for what is behind a sender that is committing, which will dispatch. */
	update_member(member, member->idle, batch->count == 0 ? 0 : credit - batch->count);
	group_gaps_follow(&group->gaps, batch);
	dispatch_and_unlock(group);
}

/* Makes a member.  A reserved one is charged to no role. */
GroupMember *
member_create(bool is_reserved)
{
	GroupMember *member =
		registry_alloc(sizeof(GroupMember), is_reserved ? InvalidOid : GetSessionUserId());

	*member = (GroupMember){.backend = my_backend_number(), .pid = MyProcPid};
	pg_atomic_init_u64(&member->credit, 0);
	return member;
}

static WorkerGroup *
create_group(uint32 hash, const char *name, Oid role)
{
	int slot = slot_table_acquire(&table, hash, role);
	int inbox;
	WorkerGroup *group;

	if (slot == NO_SLOT)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("too many worker groups"),
						errhint("Increase \"%s\".", "fastnotify.max_worker_groups")));
	inbox = consumer_inbox(&group_consumer, slot);
	group = &groups[slot];
	group->registration = NULL;
	group->evicted = group->has_worked = false;
	group->role = role;
	namestrcpy(&group->name, name);
	group->inbox = inbox_open(inbox, role);
	group->position = 0;
	group->gaps.count = 0;
	return group;
}

/* A group without members or without a registration is being cleaned up, and is passed over. */
static WorkerGroup *
find_or_create_group(const ChannelKey *key, const char *name, Oid role)
{
	uint32 hash = hash_combine(key->hash, channel_hash(InvalidOid, cstring_span(name)));

	foreach_slot_with_hash(slot, &table, hash)
	{
		WorkerGroup *group = &groups[slot];

		if (!group->evicted && !dlist_is_empty(&group->members) && group->registration != NULL &&
			channel_keys_equal(registration_key(group->registration), key) &&
			strcmp(NameStr(group->name), name) == 0)
			return group;
	}
	return create_group(hash, name, role);
}

/* Adds a member to a group, which is created if need be.  The new member is not idle. */
void
member_join(GroupMember *member, const ChannelKey *key, const char *name, Oid role)
{
	WorkerGroup *group;

	LWLockAcquire(table.lock, LW_EXCLUSIVE);
	group = find_or_create_group(key, name, role);
	if (group->role != role)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for worker group \"%s\"", name),
						errdetail("Its members on this channel have another role.")));

	LWLockAcquire(&group->lock, LW_EXCLUSIVE);
	member->group = group;
	dlist_push_tail(&group->members, &member->link);
	LWLockRelease(&group->lock);

	/* If this fails, the member's leaving frees the group. */
	if (group->registration == NULL)
	{
		group->registration = registration_add(group->inbox, key, role, true);
		registration_confirm(group->registration);
	}
	LWLockRelease(table.lock);
}

/* Closes a group's inbox, and reports the jobs that this discards.  Returns whether it was open. */
static bool
discard_jobs(InboxRef inbox, const char *cause)
{
	WorkerGroup *group = group_of(inbox.number);
	uint64 jobs = inbox_status(inbox.number).pending;
	NameData name;
	char channel[MAX_CHANNEL_LENGTH + 1] = "";

	LWLockAcquire(table.lock, LW_SHARED);
	name = group->name;
	if (group->registration != NULL)
		strlcpy(channel, registration_key(group->registration)->name, sizeof(channel));
	LWLockRelease(table.lock);
	if (!inbox_close(inbox))
		return false;
	if (jobs == 0 || cause == NULL)
		return true;

	counter_add(COUNTER_GROUPS_ABANDONED, 1);
	counter_add(COUNTER_DISCARDED, jobs);
	HOLD_INTERRUPTS();
	ereport(LOG_SERVER_ONLY,
			(errmsg_plural("discarded %llu notification of worker group \"%s\" on channel \"%s\"",
						   "discarded %llu notifications of worker group \"%s\" on channel \"%s\"",
						   jobs, (unsigned long long) jobs, NameStr(name), channel),
			 errdetail_internal("%s", cause), errhidestmt(true), errhidecontext(true)));
	RESUME_INTERRUPTS();
	return true;
}

/* Frees a member.  The last one takes its group and the backlog with it.  Cannot fail. */
void
member_destroy(GroupMember *member, bool was_committed)
{
	WorkerGroup *group = member->group;
	bool was_last = false;

	if (group != NULL)
	{
		member_set_idle(member, false);
		LWLockAcquire(table.lock, LW_EXCLUSIVE);
		LWLockAcquire(&group->lock, LW_EXCLUSIVE);
		dlist_delete(&member->link);
		group->has_worked |= was_committed;
		was_last = dlist_is_empty(&group->members);
		LWLockRelease(&group->lock);
		LWLockRelease(table.lock);
	}
	registry_free(member);

	if (was_last)
	{
		Registration *registration = group->registration;

		discard_jobs(group->inbox, group->has_worked ? "Its last member has left." : NULL);

		/* Others read the channel's name through the registration. */
		LWLockAcquire(table.lock, LW_EXCLUSIVE);
		group->registration = NULL;
		LWLockRelease(table.lock);
		if (registration != NULL)
			registration_end(registration, false);
		LWLockAcquire(table.lock, LW_EXCLUSIVE);
		slot_table_release(&table, group - groups);
		LWLockRelease(table.lock);
	}
}

/* Copies the member whose pid is the next above "after".  The caller holds the table's lock. */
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

/* Closes a group's inbox, and ends its members. */
static void
evict_group(InboxRef inbox, EvictReason reason)
{
	WorkerGroup *group = group_of(inbox.number);
	int backend = 0;
	int32 pid = 0;
	bool found;

	if (!discard_jobs(inbox, reason == EVICT_QUEUE_FULL
								 ? "The queue was full, and the group was furthest behind."
								 : "The standby could no longer feed it."))
		return;
	do
	{
		LWLockAcquire(table.lock, LW_EXCLUSIVE);
		found =
			group->inbox.generation == inbox.generation && next_member(group, pid, &backend, &pid);
		group->evicted |= found;
		LWLockRelease(table.lock);
		if (found)
			evict_backend(backend, pid, reason);
	} while (found);
}

static int
describe_group(int inbox, unsigned long long kilobytes)
{
	int backend;
	int32 pid;

	LWLockAcquire(table.lock, LW_SHARED);
	next_member(group_of(inbox), 0, &backend, &pid);
	LWLockRelease(table.lock);
	return errdetail("The worker group of the listener with PID %d holds %llu kB.", pid, kilobytes);
}

/* Copies a group's state.  Returns false if the group is gone. */
bool
group_info(int inbox, uint64 generation, GroupInfo *info)
{
	WorkerGroup *group = group_of(inbox);
	dlist_iter iter;

	*info = (GroupInfo){0};
	LWLockAcquire(table.lock, LW_SHARED);
	if (group->inbox.generation == generation && group->registration != NULL)
	{
		info->name = group->name;
		info->channel = pstrdup(registration_key(group->registration)->name);
		dlist_foreach(iter, &group->members)
		{
			const GroupMember *member = dlist_container(GroupMember, link, iter.cur);

			info->pids = lappend_int(info->pids, member->pid);
			info->idle += member->idle; /* may be stale */
		}
	}
	LWLockRelease(table.lock);
	return info->pids != NIL;
}

static int
max_groups(void)
{
	return fastnotify_settings.max_worker_groups;
}

const Consumer group_consumer = {.capacity = max_groups,
								 .wake = group_dispatch,
								 .describe = describe_group,
								 .evict = evict_group,
								 .reserved_listens = 1};

static void
groups_install(void)
{
	consumer_register(&group_consumer);
}

const Module groups_module = {.install = groups_install, .set_up_shmem = set_up_shmem};
