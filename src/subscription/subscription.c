/*
 * subscription.c
 *	  Named inboxes that belong to a role and to no connection.
 *
 * This is the shared table.  Any backend may end a subscription at any time, so
 * others refer to one by its token, and check that it is still there.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/counters.h"
#include "fastnotify.h"
#include "store/evict.h"
#include "store/inbox.h"
#include "store/inflight.h"
#include "subscription/subscription.h"

typedef enum SlotState
{
	SLOT_FREE,
	SLOT_LIVE,
	SLOT_ENDED /* freed by whoever removes the last pin */
} SlotState;

/* Protected by table_lock, except the last two fields. */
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

#define foreach_slot(slot)                                                                         \
	for (Slot *slot = table->slots; slot < table->slots + fastnotify_settings.max_subscriptions;   \
		 slot++)

static SubscriptionTable *table;
static LWLock *table_lock;

static Size
table_size(void)
{
	return offsetof(SubscriptionTable, slots) +
		   fastnotify_settings.max_subscriptions * sizeof(Slot);
}

void
subscriptions_shmem_request(void)
{
	RequestAddinShmemSpace(table_size());
	RequestNamedLWLockTranche("FastnotifySubscription", 1);
}

void
subscriptions_shmem_init(void)
{
	bool found;

	table_lock = &GetNamedLWLockTranche("FastnotifySubscription")->lock;
	table = ShmemInitStruct("fastnotify subscriptions", table_size(), &found);
	if (found)
		return;
	memset(table, 0, table_size());
	if (!pg_strong_random(&table->next_serial, sizeof(table->next_serial)))
		ereport(ERROR, (errcode(ERRCODE_INTERNAL_ERROR),
						errmsg("could not generate random subscription ids")));
	foreach_slot(slot)
	{
		slot->ref.inbox = inbox_number(INBOX_SUBSCRIPTION, slot - table->slots);
		pg_atomic_init_u64(&slot->last_used, 0);
		ConditionVariableInit(&slot->arrived);
	}
}

static Slot *
slot_of(int inbox)
{
	return &table->slots[inbox - inbox_number(INBOX_SUBSCRIPTION, 0)];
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

void
subscription_wake(int inbox)
{
	ConditionVariableBroadcast(subscription_signal(inbox));
}

/* One attempt is enough: if it fails, someone else has touched or ended it. */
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

	return last_used != 0 &&
		   (GetCurrentTimestamp() - last_used >
				fastnotify_settings.subscription_idle_timeout * USECS_PER_SEC ||
			pg_atomic_read_u64(&inbox_at(inbox)->held) > SETTING_BYTES(max_subscription_backlog));
}

void
subscription_expire_if_abandoned(int inbox)
{
	uint64 since;

	if (!is_abandoned(inbox))
		return;

	/* Look again, in case the slot has just gone to another subscription. */
	since = inbox_status(inbox).since;
	if (is_abandoned(inbox) && inbox_close(inbox, since))
		subscription_evicted(inbox, since, true);
}

void
subscriptions_expire_abandoned(void)
{
	foreach_slot(slot)
		subscription_expire_if_abandoned(slot->ref.inbox);
}

/* Ends a subscription whose inbox has been closed.  Cannot fail. */
void
subscription_evicted(int inbox, uint64 since, bool is_expiry)
{
	Slot *slot = slot_of(inbox);
	SubscriptionRef ref;

	LWLockAcquire(table_lock, LW_SHARED);
	ref = slot->ref;
	LWLockRelease(table_lock);
	if (ref.since != since || !subscription_pin(&ref))
		return;

	subscription_end(inbox);
	subscription_unpin(inbox);
	if (is_expiry)
		counter_add(COUNTER_EXPIRIES, 1);
}

bool
subscription_by_token(uint64 token, SubscriptionRef *ref)
{
	int index = token % MAX_SUBSCRIPTIONS;
	bool found;

	if (index >= fastnotify_settings.max_subscriptions)
		return false;
	LWLockAcquire(table_lock, LW_SHARED);
	*ref = table->slots[index].ref;
	found = is_visible(&table->slots[index]) && ref->token == token && ref->dbid == MyDatabaseId;
	LWLockRelease(table_lock);
	return found;
}

/* "ignored" lists the inboxes of subscriptions that this transaction has dropped. */
bool
subscription_by_name(const char *name, const List *ignored, SubscriptionRef *ref)
{
	bool found = false;

	LWLockAcquire(table_lock, LW_SHARED);
	foreach_slot(slot)
	{
		if (is_visible(slot) && slot->ref.dbid == MyDatabaseId &&
			strcmp(NameStr(slot->ref.name), name) == 0 &&
			!list_member_int(ignored, slot->ref.inbox))
		{
			*ref = slot->ref;
			found = true;
			break;
		}
	}
	LWLockRelease(table_lock);
	return found;
}

/* Returns false unless the slot has a committed subscription. */
bool
subscription_info(int inbox, SubscriptionRef *ref, List **channels, TimestampTz *last_used)
{
	Slot *slot = slot_of(inbox);
	bool found;

	if ((*last_used = pg_atomic_read_u64(&slot->last_used)) == 0)
		return false;
	LWLockAcquire(table_lock, LW_SHARED);
	*ref = slot->ref;
	found = slot->state == SLOT_LIVE && ref->committed;
	for (int i = 0; found && channels != NULL && i < slot->channels->count; i++)
		*channels =
			lappend(*channels, pstrdup(registry_key(slot->channels->registrations[i])->name));
	LWLockRelease(table_lock);
	return found;
}

void
subscription_create_pinned(const char *name, SubscriptionRef *ref)
{
	Oid owner = GetUserId();
	Slot *chosen = NULL;
	int used = 0;
	int own = 0;

	LWLockAcquire(table_lock, LW_EXCLUSIVE);
	foreach_slot(slot)
	{
		if (slot->state == SLOT_FREE && chosen == NULL)
			chosen = slot;
		used += slot->state != SLOT_FREE;
		own += slot->state == SLOT_LIVE && slot->ref.owner == owner;
	}
	if (own >= fastnotify_settings.max_subscriptions_per_role ||
		role_has_its_share(own, used, fastnotify_settings.max_subscriptions))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("too many subscriptions"),
						errhint("Drop some with fastnotify_unsubscribe(), or increase \"%s\".",
								own >= fastnotify_settings.max_subscriptions_per_role
									? "fastnotify.max_subscriptions_per_role"
									: "fastnotify.max_subscriptions")));

	chosen->state = SLOT_LIVE;
	chosen->pins = 1;
	chosen->creator = MyProcPid;
	chosen->ref.token = table->next_serial++ << TOKEN_SLOT_BITS | (chosen - table->slots);
	chosen->ref.committed = false;
	chosen->ref.since = inflight_next_epoch(); /* not that of any inbox */
	chosen->ref.dbid = MyDatabaseId;
	chosen->ref.owner = owner;
	namestrcpy(&chosen->ref.name, name);
	*ref = chosen->ref;
	LWLockRelease(table_lock);
}

/* Returns false if the subscription has ended. */
bool
subscription_pin(const SubscriptionRef *ref)
{
	Slot *slot = slot_of(ref->inbox);
	bool live;

	LWLockAcquire(table_lock, LW_EXCLUSIVE);
	live = slot->state == SLOT_LIVE && slot->ref.token == ref->token;
	slot->pins += live;
	LWLockRelease(table_lock);
	return live;
}

void
channel_set_free(ChannelSet *set)
{
	if (set == NULL)
		return;
	for (int i = 0; i < set->count; i++)
		registry_remove(set->registrations[i]);
	registry_free(set);
}

/* Cannot fail, nor can the following functions. */
void
subscription_unpin(int inbox)
{
	Slot *slot = slot_of(inbox);
	bool last;

	LWLockAcquire(table_lock, LW_EXCLUSIVE);
	last = --slot->pins == 0 && slot->state == SLOT_ENDED;
	LWLockRelease(table_lock);
	if (!last)
		return;

	/* No one else can reach the slot now. */
	channel_set_free(slot->channels);
	slot->channels = NULL;
	LWLockAcquire(table_lock, LW_EXCLUSIVE);
	slot->state = SLOT_FREE;
	LWLockRelease(table_lock);
}

/* Lets a new subscription take notifications, once its channels are registered. */
void
subscription_open(int inbox)
{
	Slot *slot = slot_of(inbox);

	LWLockAcquire(table_lock, LW_EXCLUSIVE);
	slot->ref.since = inbox_open(inbox, slot->ref.owner);
	LWLockRelease(table_lock);
}

/* Makes the subscription visible, with these channels in place of its old ones. */
void
subscription_commit(int inbox, ChannelSet *channels)
{
	Slot *slot = slot_of(inbox);
	TimestampTz now = GetCurrentTimestamp();
	ChannelSet *old;

	LWLockAcquire(table_lock, LW_EXCLUSIVE);
	old = slot->channels;
	slot->channels = channels;
	slot->ref.committed = true;
	if (slot->state == SLOT_LIVE)
		pg_atomic_write_u64(&slot->last_used, now);
	LWLockRelease(table_lock);
	channel_set_free(old);
}

/* The caller has a pin. */
void
subscription_end(int inbox)
{
	Slot *slot = slot_of(inbox);
	uint64 since;

	LWLockAcquire(table_lock, LW_EXCLUSIVE);
	slot->state = SLOT_ENDED;
	pg_atomic_exchange_u64(&slot->last_used, 0);
	since = slot->ref.since;
	LWLockRelease(table_lock);

	inbox_close(inbox, since);
	subscription_wake(inbox);
}
