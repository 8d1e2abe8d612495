/*
 * subscription.c
 *	  Named inboxes that belong to a role and to no connection.
 *
 * This is the shared table of those that are not durable.  Any backend may end a subscription at any time, so
 * others refer to one by its token, and check that it is still there.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/dropped_objects.h"
#include "base/message.h"
#include "base/settings.h"
#include "base/shared.h"
#include "consumer/slot_table.h"
#include "store/inbox.h"
#include "subscription/subscription.h"

typedef enum SlotState
{
	SLOT_FREE,
	SLOT_LIVE,
	SLOT_ENDED /* freed by whoever removes the last pin */
} SlotState;

/* Protected by the slot table's lock, except the last three fields. */
typedef struct Slot
{
	SlotState state;
	int pins;
	int32 creator;
	int32 dropper; /* the process whose open transaction has dropped it, or zero */
	SubscriptionRef ref;
	ChannelSet channels;
	InboxLedger *ledger;		/* protected by the lock of "channels", which is also its own */
	pg_atomic_uint64 last_used; /* zero unless it is live and committed */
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
set_up_shmem(bool is_new)
{
	slot_table_set_up(&slots, "FastnotifySubscription", fastnotify_settings.max_subscriptions,
					  is_new);
	table = shared_struct("fastnotify subscriptions", table_size());
	if (!is_new)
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
		slot->channels.lock = ledger_lock(i);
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
	return slot->state == SLOT_LIVE && (slot->ref.committed || slot->creator == MyProcPid) &&
		   slot->dropper != MyProcPid;
}

/* Returns a subscription's ledger with a reference, or NULL if it has ended. */
static InboxLedger *
retain_ledger(Slot *slot)
{
	InboxLedger *ledger;

	LWLockAcquire(slot->channels.lock, LW_SHARED);
	if ((ledger = slot->ledger) != NULL)
		ledger_retain(&ledger->ledger);
	LWLockRelease(slot->channels.lock);
	return ledger;
}

/* Returns the ledger of an inbox with a reference, or NULL if its subscription has ended. */
InboxLedger *
subscription_retain_ledger(InboxRef inbox)
{
	InboxLedger *ledger = retain_ledger(slot_of(inbox.number));

	if (ledger == NULL || ledger->inbox.generation == inbox.generation)
		return ledger;
	ledger_release(&ledger->ledger);
	return NULL;
}

/* Returns the channels of whichever subscription has this inbox. */
ChannelSet *
subscription_channels(int inbox)
{
	return &slot_of(inbox)->channels;
}

static void
subscription_wake(int inbox)
{
	InboxLedger *ledger = retain_ledger(slot_of(inbox));

	if (ledger == NULL)
		return;
	ledger_wake(&ledger->ledger);
	ledger_release(&ledger->ledger);
}

/* Returns when a subscription was last used, or zero unless it is live and committed. */
TimestampTz
subscription_last_used(int inbox)
{
	return pg_atomic_read_u64(&slot_of(inbox)->last_used);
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

/* Ends the subscription that has this inbox, unless someone else has.  Cannot fail. */
void
subscription_end_by_inbox(InboxRef inbox, Ending ending)
{
	SubscriptionRef ref;

	LWLockAcquire(slots.lock, LW_SHARED);
	ref = slot_of(inbox.number)->ref;
	LWLockRelease(slots.lock);
	if (ref.inbox.generation == inbox.generation && subscription_pin(&ref))
	{
		subscription_end(inbox.number, ending);
		subscription_unpin(inbox.number);
	}

	/* The caller counts on the space, even if another process has yet to get this far. */
	inbox_close(inbox);
}

static void
evict_subscription(InboxRef inbox, EvictReason reason)
{
	subscription_end_by_inbox(inbox, reason == EVICT_QUEUE_FULL		  ? ENDING_QUEUE_FULL
									 : reason == EVICT_OBJECT_DROPPED ? ENDING_OBJECT_DROPPED
																	  : ENDING_STANDBY);
}

/* Finds a subscription as this transaction sees it. */
bool
subscription_by_name(const char *name, SubscriptionRef *ref)
{
	uint32 hash = channel_hash(MyDatabaseId, cstring_span(name));
	bool found = false;

	LWLockAcquire(slots.lock, LW_SHARED);
	foreach_slot_with_hash(i, &slots, hash)
	{
		const Slot *slot = &table->slots[i];

		if (is_visible(slot) && slot->ref.dbid == MyDatabaseId &&
			strcmp(NameStr(slot->ref.name), name) == 0)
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
subscription_info(int inbox, SubscriptionRef *ref, TimestampTz *last_used)
{
	Slot *slot = slot_of(inbox);
	bool found;

	if ((*last_used = pg_atomic_read_u64(&slot->last_used)) == 0)
		return false;
	LWLockAcquire(slots.lock, LW_SHARED);
	*ref = slot->ref;
	found = slot->state == SLOT_LIVE && ref->committed;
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
	chosen->dropper = 0;
	chosen->ref.inbox.generation = 0;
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
	channel_set_clear(&slot->channels);
	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	slot->state = SLOT_FREE;
	slot_table_release(&slots, slot - table->slots);
	LWLockRelease(slots.lock);
}

/* Gives a new subscription its ledger and its inbox. */
void
subscription_open(SubscriptionRef *ref)
{
	Slot *slot = slot_of(ref->inbox.number);
	InboxLedger *ledger =
		(InboxLedger *) ledger_create(sizeof(InboxLedger), slot->channels.lock, 0);

	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	ledger->inbox = ref->inbox = slot->ref.inbox = inbox_open(ref->inbox.number, ref->owner);
	LWLockAcquire(slot->channels.lock, LW_EXCLUSIVE);
	slot->ledger = ledger;
	LWLockRelease(slot->channels.lock);
	LWLockRelease(slots.lock);
}

/* Hides a subscription from this transaction, which drops it, or shows it again. */
void
subscription_set_dropping(int inbox, bool is_dropping)
{
	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	slot_of(inbox)->dropper = is_dropping ? MyProcPid : 0;
	LWLockRelease(slots.lock);
}

/* Makes a new subscription visible.  Cannot fail. */
void
subscription_commit(int inbox)
{
	Slot *slot = slot_of(inbox);
	TimestampTz now = GetCurrentTimestamp();

	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	slot->ref.committed = true;
	if (slot->state == SLOT_LIVE)
		pg_atomic_write_u64(&slot->last_used, now);
	LWLockRelease(slots.lock);
}

/* Closes a subscription's ledger, and wakes its readers.  Returns what it has acknowledged. */
static uint64
close_ledger(Slot *slot)
{
	InboxLedger *ledger;
	uint64 done = 0;

	LWLockAcquire(slot->channels.lock, LW_EXCLUSIVE);
	if ((ledger = slot->ledger) != NULL)
	{
		ledger->ledger.closed = true;
		done = ledger_summary(&ledger->ledger).done.count;
	}
	slot->ledger = NULL;
	LWLockRelease(slot->channels.lock);
	if (ledger != NULL)
	{
		ledger_wake(&ledger->ledger);
		ledger_release(&ledger->ledger);
	}
	return done;
}

/* Ends a subscription on which the caller has a pin, unless it has ended.  Cannot fail. */
void
subscription_end(int inbox, Ending ending)
{
	Slot *slot = slot_of(inbox);
	uint64 pending = inbox_details(inbox).pending;
	uint64 done;
	SubscriptionRef ref;
	bool was_live;

	LWLockAcquire(slots.lock, LW_EXCLUSIVE);
	Assert(slot->pins > 0);
	was_live = slot->state == SLOT_LIVE;
	slot->state = SLOT_ENDED;
	pg_atomic_exchange_u64(&slot->last_used, 0);
	ref = slot->ref;

	/* Whoever finds it gone is to find the cause. */
	if (was_live)
		ending_note(ref.dbid, NameStr(ref.name), ref.token, ending);
	LWLockRelease(slots.lock);
	if (!was_live)
		return;

	inbox_close(ref.inbox);
	done = close_ledger(slot);
	ending_log(ref.dbid, NameStr(ref.name), ending, pending - Min(pending, done));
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
									 .set_up_shmem = set_up_shmem};
