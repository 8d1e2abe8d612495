/*
 * subscription.c
 *	  Named inboxes that belong to a role and to no connection.
 *
 * This is the shared table.  Any backend may end a subscription at any time, so
 * others refer to one by its token, and check that it is still there.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/counters.h"
#include "base/dropped_objects.h"
#include "base/message.h"
#include "base/settings.h"
#include "consumer/slot_table.h"
#include "shmem_dir.h"
#include "store/inbox.h"
#include "store/registration.h"
#include "subscription/subscription.h"

typedef enum SlotState
{
	SLOT_FREE,
	SLOT_LIVE,
	SLOT_ENDED /* freed by whoever removes the last pin */
} SlotState;

/* Protected by the slot table's lock, except the last two fields. */
typedef struct Slot
{
	SlotState state;
	int pins;
	int32 creator;
	SubscriptionRef ref;
	ChannelSet *channels;
	pg_atomic_uint64 last_used; /* zero unless it is live and committed */
	ConditionVariable arrived;
} Slot;

typedef struct SubscriptionTable
{
	uint64 next_serial;
	Slot slots[FLEXIBLE_ARRAY_MEMBER];
} SubscriptionTable;

static SubscriptionTable *table;
static SlotTable slots;

static Size
table_size(void)
{
	return offsetof(SubscriptionTable, slots) +
		   fastnotify_settings.max_subscriptions * sizeof(Slot);
}

static void
subscriptions_shmem_request(void)
{
	RequestAddinShmemSpace(table_size());
	slot_table_request("FastnotifySubscription", fastnotify_settings.max_subscriptions);
}

static void
subscriptions_shmem_init(void)
{
	bool found;

	slot_table_init(&slots, "FastnotifySubscription", fastnotify_settings.max_subscriptions);
	table = ShmemInitStruct("fastnotify subscriptions", table_size(), &found);
	if (found)
		return;
	memset(table, 0, table_size());
	if (!pg_strong_random(&table->next_serial, sizeof(table->next_serial)))
		ereport(ERROR, (errcode(ERRCODE_INTERNAL_ERROR),
						errmsg("could not generate random subscription ids")));
	for (int i = 0; i < slots.capacity; i++)
	{
		Slot *slot = &table->slots[i];

		slot->ref.inbox.number = consumer_inbox(&subscription_consumer, i);
		pg_atomic_init_u64(&slot->last_used, 0);
		ConditionVariableInit(&slot->arrived);
	}
}

static Slot *
slot_of(int inbox)
{
	return &table->slots[consumer_slot(&subscription_consumer, inbox)];
}

static bool
is_visible(const Slot *slot)
{
	return slot->state == SLOT_LIVE && (slot->ref.committed || slot->creator == MyProcPid);
}

ConditionVariable *
subscription_signal(int inbox)
{
	return &slot_of(inbox)->arrived;
}

static void
subscription_wake(int inbox)
{
	ConditionVariableBroadcast(subscription_signal(inbox));
}

/* Notes a use.  If the one attempt fails, someone else has just used or ended it. */
void
subscription_touch(int inbox)
{
	pg_atomic_uint64 *last_used = &slot_of(inbox)->last_used;
	uint64 before = pg_atomic_read_u64(last_used);

	if (before != 0)
		pg_atomic_compare_exchange_u64(last_used, &before, GetCurrentTimestamp());
}

static bool
is_abandoned(int inbox)
{
	TimestampTz last_used = pg_atomic_read_u64(&slot_of(inbox)->last_used);

	return last_used != 0 && (GetCurrentTimestamp() - last_used >
								  fastnotify_settings.subscription_idle_timeout * USECS_PER_SEC ||
							  inbox_size(inbox) > SETTING_BYTES(max_subscription_backlog));
}

/* Closes a subscription's inbox, and ends the subscription. */
static void
evict_subscription(InboxRef inbox, EvictReason reason)
{
	SubscriptionRef ref;

	if (!inbox_close(inbox))
		return;
	LWLockAcquire(slots.lock, LW_SHARED);
	ref = slot_of(inbox.number)->ref;
	LWLockRelease(slots.lock);
	if (ref.inbox.generation != inbox.generation || !subscription_pin(&ref))
		return;

	subscription_end(inbox.number);
	subscription_unpin(inbox.number);
	if (reason != EVICT_OBJECT_DROPPED)
		counter_add(COUNTER_EXPIRIES, 1);
}

/* Ends a subscription that has been unused for too long, or holds too much. */
void
subscription_expire_if_abandoned(int inbox)
{
	InboxRef ref = {inbox};

	if (!is_abandoned(inbox))
		return;

	/* Look again, in case the slot has just gone to another subscription. */
	ref.generation = inbox_status(inbox).generation;
	if (is_abandoned(inbox))
		evict_subscription(ref, EVICT_QUEUE_FULL);
}

void
subscriptions_expire_abandoned(void)
{
	for (int i = 0; i < slots.capacity; i++)
		subscription_expire_if_abandoned(table->slots[i].ref.inbox.number);
}

bool
subscription_by_token(uint64 token, SubscriptionRef *ref)
{
	int index = token % MAX_SUBSCRIPTIONS;
	bool found;

	if (index >= fastnotify_settings.max_subscriptions)
		return false;
	LWLockAcquire(slots.lock, LW_SHARED);
	*ref = table->slots[index].ref;
	found = is_visible(&table->slots[index]) && ref->token == token && ref->dbid == MyDatabaseId;
	LWLockRelease(slots.lock);
	return found;
}

/*
 * Finds a subscription.  "ignored" lists the inboxes of those that this transaction
 * has dropped.
 */
bool
subscription_by_name(const char *name, const List *ignored, SubscriptionRef *ref)
{
	uint32 hash = channel_hash(MyDatabaseId, cstring_span(name));
	bool found = false;

	LWLockAcquire(slots.lock, LW_SHARED);
	foreach_slot_with_hash(i, &slots, hash)
	{
		const Slot *slot = &table->slots[i];

		if (is_visible(slot) && slot->ref.dbid == MyDatabaseId &&
			strcmp(NameStr(slot->ref.name), name) == 0 &&
			!list_member_int(ignored, slot->ref.inbox.number))
		{
			*ref = slot->ref;
			found = true;
			break;
		}
	}
	LWLockRelease(slots.lock);
	return found;
}

/* Copies a slot's subscription.  Returns false unless it has a committed one. */
bool
subscription_info(int inbox, SubscriptionRef *ref, List **channels, TimestampTz *last_used)
{
	Slot *slot = slot_of(inbox);
	bool found;

	if ((*last_used = pg_atomic_read_u64(&slot->last_used)) == 0)
		return false;
	LWLockAcquire(slots.lock, LW_SHARED);
	*ref = slot->ref;
	found = slot->state == SLOT_LIVE && ref->committed;
	for (int i = 0; found && channels != NULL && i < slot->channels->count; i++)
		*channels =
			lappend(*channels, pstrdup(registration_key(slot->channels->registrations[i])->name));
	LWLockRelease(slots.lock);
	return found;
}

void
subscription_create_pinned(const char *name, SubscriptionRef *ref)
{
	Oid owner = GetUserId();
	int index = NO_SLOT;
	bool has_quota;
	Slot *chosen;

	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	has_quota = slot_table_owned(&slots, owner) < fastnotify_settings.max_subscriptions_per_role;
	if (has_quota)
		index = slot_table_acquire(&slots, channel_hash(MyDatabaseId, cstring_span(name)), owner);
	if (index == NO_SLOT)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("too many subscriptions"),
						errhint("Drop some with fastnotify_unsubscribe(), or increase \"%s\".",
								!has_quota ? "fastnotify.max_subscriptions_per_role"
										   : "fastnotify.max_subscriptions")));

	chosen = &table->slots[index];
	Assert(chosen->state == SLOT_FREE && chosen->pins == 0);
	chosen->state = SLOT_LIVE;
	chosen->pins = 1;
	chosen->creator = MyProcPid;
	chosen->ref.token = table->next_serial++ << SUBSCRIPTION_SLOT_BITS | index;
	chosen->ref.committed = false;
	chosen->ref.inbox.generation = inbox_next_generation(); /* not that of any inbox */
	chosen->ref.dbid = MyDatabaseId;
	chosen->ref.owner = owner;
	namestrcpy(&chosen->ref.name, name);
	*ref = chosen->ref;
	LWLockRelease(slots.lock);
}

/* Keeps a subscription's slot from being reused.  Returns false if it has ended. */
bool
subscription_pin(const SubscriptionRef *ref)
{
	Slot *slot = slot_of(ref->inbox.number);
	bool live;

	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	live = slot->state == SLOT_LIVE && slot->ref.token == ref->token;
	slot->pins += live;
	LWLockRelease(slots.lock);
	return live;
}

void
channel_set_free(ChannelSet *set)
{
	if (set == NULL)
		return;
	for (int i = 0; i < set->count; i++)
		registration_end(set->registrations[i], true);
	registry_free(set);
}

/* Removes a pin.  The last one frees a subscription that has ended.  Cannot fail. */
void
subscription_unpin(int inbox)
{
	Slot *slot = slot_of(inbox);
	bool last;

	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	Assert(slot->pins > 0 && slot->state != SLOT_FREE);
	last = --slot->pins == 0 && slot->state == SLOT_ENDED;
	LWLockRelease(slots.lock);
	if (!last)
		return;

	/* No one else can reach the slot now. */
	channel_set_free(slot->channels);
	slot->channels = NULL;
	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	slot->state = SLOT_FREE;
	slot_table_release(&slots, slot - table->slots);
	LWLockRelease(slots.lock);
}

/* Opens a new subscription's inbox. */
InboxRef
subscription_open(int inbox)
{
	Slot *slot = slot_of(inbox);

	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	slot->ref.inbox = inbox_open(inbox, slot->ref.owner);
	LWLockRelease(slots.lock);
	return slot->ref.inbox;
}

/* Makes the subscription visible, with these channels in place of its old ones. */
void
subscription_commit(int inbox, ChannelSet *channels)
{
	Slot *slot = slot_of(inbox);
	TimestampTz now = GetCurrentTimestamp();
	ChannelSet *old;

	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	old = slot->channels;
	slot->channels = channels;
	slot->ref.committed = true;
	if (slot->state == SLOT_LIVE)
		pg_atomic_write_u64(&slot->last_used, now);
	LWLockRelease(slots.lock);
	for (int i = 0; i < channels->count; i++)
		registration_confirm(channels->registrations[i]);
	channel_set_free(old);
}

/* Ends a subscription on which the caller has a pin.  Cannot fail. */
void
subscription_end(int inbox)
{
	Slot *slot = slot_of(inbox);
	InboxRef ref;

	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	Assert(slot->pins > 0);
	slot->state = SLOT_ENDED;
	pg_atomic_exchange_u64(&slot->last_used, 0);
	ref = slot->ref.inbox;
	LWLockRelease(slots.lock);

	inbox_close(ref);
	subscription_wake(inbox);
}

static int
max_subscriptions(void)
{
	return fastnotify_settings.max_subscriptions;
}

static int
describe_subscription(int inbox, unsigned long long kilobytes)
{
	return errdetail("A subscription holds %llu kB; see pg_stat_fastnotify_subscriptions.",
					 kilobytes);
}

/* A subscription ends with its owner, its database or the extension. */
static bool
depends_on(int inbox, Oid dbid, Oid role, const DroppedObject *object)
{
	return object->objectid == (object->classid == AuthIdRelationId ? role : dbid);
}

const Consumer subscription_consumer = {.capacity = max_subscriptions,
										.wake = subscription_wake,
										.describe = describe_subscription,
										.evict = evict_subscription,
										.expire_if_abandoned = subscription_expire_if_abandoned,
										.depends_on = depends_on,
										.is_expendable = true};

static void
subscriptions_install(void)
{
	consumer_register(&subscription_consumer);
}

const Module subscriptions_module = {.install = subscriptions_install,
									 .shmem_request = subscriptions_shmem_request,
									 .shmem_init = subscriptions_shmem_init};
