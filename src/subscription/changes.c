/*
 * changes.c
 *	  What a transaction does to subscriptions: creating, dropping, acknowledging.
 *
 * Transactions that create, change or drop a subscription take turns, by a lock on
 * its name.  Readers take no lock.
 */
#include "postgres.h"

#include "storage/lock.h"
#include "utils/memutils.h"

#include "base/channel_list.h"
#include "base/compat.h"
#include "base/counters.h"
#include "base/installed.h"
#include "base/message.h"
#include "base/staged.h"
#include "consumer/handshake.h"
#include "shmem_dir.h"
#include "store/consumer.h"
#include "store/inbox.h"
#include "store/inflight.h"
#include "store/reading.h"
#include "store/registration.h"
#include "store/stream.h"
#include "subscription/changes.h"

/* Tells our advisory locks from those of SQL, which have 1 or 2 here. */
#define NAME_LOCK_CLASS 0x666E

/* Holds a pin on its subscription, unless it failed before it got one. */
typedef struct Change
{
	SubTransactionId subid;
	bool pinned;
	bool creates;
	bool drops;
	SubscriptionRef ref;
	int nkeys;
	ChannelKey *keys;
	ChannelSet *registered; /* at pre-commit, for a subscription's last change */
} Change;

typedef struct Acknowledgement
{
	SubTransactionId subid;
	InboxRef inbox;
	Consumed consumed;
} Acknowledgement;

static List *changes;
static List *acknowledgements;

void
report_gap(const char *name)
{
	ereport(ERROR,
			(errcode(ERRCODE_FASTNOTIFY_GAP),
			 errmsg("notifications of subscription \"%s\" may have been missed", name),
			 errdetail("The subscription has expired or was dropped, the server has restarted, or "
					   "a later id was acknowledged."),
			 errhint("Subscribe again, then resynchronize from the tables.")));
}

static void
check_owner(const SubscriptionRef *ref)
{
	if (!has_privs_of_role(GetUserId(), ref->owner))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for subscription \"%s\"", NameStr(ref->name))));
}

static List *
dropped_inboxes(void)
{
	List *inboxes = NIL;
	ListCell *cell;

	foreach(cell, changes)
	{
		const Change *change = lfirst(cell);

		if (change->drops)
			inboxes = lappend_int(inboxes, change->ref.inbox.number);
	}
	return inboxes;
}

static bool
find_own(const char *name, SubscriptionRef *ref)
{
	if (!subscription_by_name(name, dropped_inboxes(), ref))
		return false;
	check_owner(ref);
	return true;
}

/* Finds the subscription that an id is from, and counts that as a use. */
void
subscription_for_reading(const char *name, uint64 token, SubscriptionRef *ref)
{
	if (!subscription_by_token(token, ref) || strcmp(NameStr(ref->name), name) != 0 ||
		list_member_int(dropped_inboxes(), ref->inbox.number))
	{
		find_own(name, ref); /* a stranger gets the better error */
		report_gap(name);
	}
	check_owner(ref);
	subscription_expire_if_abandoned(ref->inbox.number);
	subscription_touch(ref->inbox.number);
}

/*
 * Stages an acknowledgement.  The commit time of the next message, if known, keeps the
 * lag exact.
 */
void
acknowledge(const SubscriptionRef *ref, uint64 position, TimestampTz next_commit)
{
	Acknowledgement *acknowledgement = staged_add(&acknowledgements, sizeof(Acknowledgement));

	acknowledgement->inbox = ref->inbox;
	acknowledgement->consumed = (Consumed){position, .last_commit = next_commit};
}

/* Returns the acknowledged position, as it will be if this transaction commits. */
static uint64
acknowledged_position(const SubscriptionRef *ref)
{
	uint64 position;
	ListCell *cell;

	if (!ref->committed)
		return 0;
	position = inbox_status(ref->inbox.number).position;
	foreach(cell, acknowledgements)
	{
		const Acknowledgement *acknowledgement = lfirst(cell);

		if (acknowledgement->inbox.generation == ref->inbox.generation)
			position = Max(position, acknowledgement->consumed.position);
	}
	return position;
}

static void
lock_name(const char *name)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) name, strlen(name), 0);
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (hash >> 32), (uint32) hash, NAME_LOCK_CLASS);
	LockAcquire(&tag, ExclusiveLock, false, false);
}

/* Stages a change, to the existing subscription of this name if there is one. */
static Change *
begin_change(const char *name)
{
	Change *change = staged_add(&changes, sizeof(Change));

	lock_name(name);
	subscriptions_expire_abandoned();
	change->pinned = find_own(name, &change->ref) && subscription_pin(&change->ref);
	return change;
}

Cursor
subscribe(const char *name, List *channels, bool resume)
{
	Change *change = begin_change(name);
	ListCell *cell;

	if (!change->pinned)
	{
		if (resume)
			report_gap(name);
		subscription_create_pinned(name, &change->ref);
		change->pinned = change->creates = true;
	}
	subscription_touch(change->ref.inbox.number);

	channels = names_sort_unique(channels);
	change->keys =
		MemoryContextAllocHuge(TopTransactionContext, list_length(channels) * sizeof(ChannelKey));
	foreach(cell, channels)
		channel_key_init(&change->keys[change->nkeys++], MyDatabaseId, cstring_span(lfirst(cell)),
						 false);
	for (int i = 0; i < change->nkeys; i++)
		handshake_check(&change->keys[i]);
	return (Cursor){change->ref.token, acknowledged_position(&change->ref)};
}

bool
unsubscribe(const char *name)
{
	Change *change = begin_change(name);

	change->drops = change->pinned;
	return change->drops;
}

static void
check_two_phase(void)
{
	staged_refuse_two_phase(changes != NIL || acknowledgements != NIL);
}

static void
rollback_to(SubTransactionId subid)
{
	Change *change;

	staged_discard(&acknowledgements, subid);
	while ((change = staged_pop(&changes, subid)) != NULL)
	{
		if (!change->pinned)
			continue;
		channel_set_free(change->registered);
		if (change->creates)
			subscription_end(change->ref.inbox.number);
		subscription_unpin(change->ref.inbox.number);
	}
}

static List *
register_channels(Change *change, List *interests)
{
	Size size = offsetof(ChannelSet, registrations) + change->nkeys * sizeof(Registration *);
	ChannelSet *set = change->registered = registry_alloc(size, change->ref.owner);

	if (!change->ref.committed)
		change->ref.inbox = subscription_open(change->ref.inbox.number);
	for (set->count = 0; set->count < change->nkeys; set->count++)
	{
		const ChannelKey *key = &change->keys[set->count];

		set->registrations[set->count] =
			registration_add(change->ref.inbox, key, change->ref.owner, true);
		interests = interests_add(interests, key, true);
	}
	return interests;
}

/* Registers the channels, beside the old ones, and waits as a new listener does. */
static void
register_changes(void)
{
	Bitmapset *seen = NULL;
	List *interests = NIL;

	for (int i = list_length(changes) - 1; i >= 0; i--)
	{
		Change *change = list_nth(changes, i);

		if (!change->pinned || bms_is_member(change->ref.inbox.number, seen))
			continue;
		seen = bms_add_member(seen, change->ref.inbox.number);
		if (change->drops)
			continue;
		extension_lock();
		interests = register_channels(change, interests);
	}
	if (interests != NIL)
		handshake_complete(interests);
}

/* Applies or undoes the changes, while their names are still locked. */
static void
apply_changes(bool committed)
{
	ListCell *cell;

	if (!committed)
	{
		rollback_to(InvalidSubTransactionId);
		return;
	}

	foreach(cell, acknowledgements)
	{
		const Acknowledgement *acknowledgement = lfirst(cell);

		counter_add(COUNTER_DELIVERED,
					inbox_consume(acknowledgement->inbox, &acknowledgement->consumed));
	}
	foreach(cell, changes)
	{
		const Change *change = lfirst(cell);

		if (change->registered != NULL)
			subscription_commit(change->ref.inbox.number, change->registered);
		if (change->drops)
			subscription_end(change->ref.inbox.number);
		if (change->pinned)
			subscription_unpin(change->ref.inbox.number);
	}
	changes = acknowledgements = NIL;
}

const Participant subscription_changes_participant = {.pre_commit = register_changes,
													  .check_two_phase = check_two_phase,
													  .rollback_to = rollback_to,
													  .at_end = apply_changes};
