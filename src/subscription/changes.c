/*
 * changes.c
 *	  Creates, changes and drops subscriptions that are not durable.
 *
 * A channel is registered at its statement, and hears from then on.  One that is removed
 * hears until the commit, and its backlog stays.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/installed.h"
#include "base/staged.h"
#include "consumer/handshake.h"
#include "store/inflight.h"
#include "subscription/changes.h"

typedef enum ChangeKind
{
	CHANGE_NOTHING, /* it failed before it did anything */
	CHANGE_PIN,
	CHANGE_CREATE, /* also holds a pin */
	CHANGE_ADD,
	CHANGE_REMOVE,
	CHANGE_REVIVE, /* adds a channel again that this transaction has removed */
	CHANGE_DROP
} ChangeKind;

/* They are settled from the last to the first, so a pin outlasts the changes that need it. */
typedef struct Change
{
	SubTransactionId subid;
	ChangeKind kind;
	int inbox;
	SetMember *member;
} Change;

static List *changes;

static Change *
stage(int inbox)
{
	Change *change = staged_add(&changes, sizeof(Change));

	change->inbox = inbox;
	return change;
}

/* Creates a subscription without channels, for the current user. */
void
change_create(const char *name, SubscriptionRef *ref)
{
	Change *change = stage(0);

	extension_lock();
	subscriptions_expire_abandoned();
	subscription_create_pinned(name, ref);
	change->inbox = ref->inbox.number;
	change->kind = CHANGE_CREATE;
	subscription_open(ref);
}

/* Prepares to change a subscription.  Returns false if it has ended. */
bool
change_begin(const SubscriptionRef *ref)
{
	Change *change = stage(ref->inbox.number);

	if (subscription_pin(ref))
		change->kind = CHANGE_PIN;
	return change->kind == CHANGE_PIN;
}

static void
note_member(Change *change, ChangeKind kind, SetMember *member)
{
	change->kind = kind;
	change->member = member;
	member->is_removed = kind == CHANGE_REMOVE;
	member->changes++;
}

/* Adds channels, and waits for the senders that may have missed them.  Returns how many are new. */
int
change_add_channels(const SubscriptionRef *ref, const List *keys)
{
	ChannelSet *set = subscription_channels(ref->inbox.number);
	List *interests = NIL;
	int count = 0;
	ListCell *cell;

	foreach(cell, keys)
	{
		const ChannelKey *key = lfirst(cell);
		SetMember *member = channel_set_find(set, key);
		Change *change;

		CHECK_FOR_INTERRUPTS();
		handshake_check(key);
		if (member != NULL && !member->is_removed)
			continue;
		count++;
		change = stage(ref->inbox.number);
		if (member != NULL)
			note_member(change, CHANGE_REVIVE, member);
		else
		{
			note_member(change, CHANGE_ADD, channel_set_add(set, key, ref->inbox, ref->owner));
			interests = interests_add(interests, key, true);
		}
	}
	if (interests != NIL)
		handshake_complete(interests);
	return count;
}

/* Removes channels, and returns how many of them it had. */
int
change_remove_channels(const SubscriptionRef *ref, const List *keys)
{
	ChannelSet *set = subscription_channels(ref->inbox.number);
	int count = 0;
	ListCell *cell;

	foreach(cell, keys)
	{
		SetMember *member = channel_set_find(set, lfirst(cell));

		if (member != NULL && !member->is_removed)
		{
			note_member(stage(ref->inbox.number), CHANGE_REMOVE, member);
			count++;
		}
	}
	return count;
}

void
change_drop(const SubscriptionRef *ref)
{
	stage(ref->inbox.number)->kind = CHANGE_DROP;
	subscription_set_dropping(ref->inbox.number, true);
}

static void
settle_member(const Change *change, bool committed)
{
	ChannelSet *set = subscription_channels(change->inbox);
	SetMember *member = change->member;

	if (!committed)
		member->is_removed = change->kind != CHANGE_REMOVE;
	if (--member->changes > 0)
		return;
	if (committed && member->is_new)
		channel_set_confirm(set, member);
	if (member->is_removed)
		channel_set_remove(set, member);
}

/* Acts on the end of a subtransaction, or of the transaction.  Cannot fail. */
static void
settle_changes(SubTransactionId subid, bool committed)
{
	Change *change;

	while ((change = staged_pop(&changes, subid)) != NULL)
	{
		if (change->member != NULL)
			settle_member(change, committed);
		else if (change->kind == CHANGE_DROP && !committed)
			subscription_set_dropping(change->inbox, false);
		else if (change->kind == CHANGE_DROP || (change->kind == CHANGE_CREATE && !committed))
			subscription_end(change->inbox, ENDING_UNSUBSCRIBED);
		else if (change->kind == CHANGE_CREATE)
			subscription_commit(change->inbox);
		if (change->kind == CHANGE_PIN || change->kind == CHANGE_CREATE)
			subscription_unpin(change->inbox);
		pfree(change);
	}
}

static void
check_two_phase(void)
{
	if (changes != NIL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot PREPARE a transaction that has changed a subscription")));
}

static void
rollback_to(SubTransactionId subid)
{
	settle_changes(subid, false);
}

static void
at_end(bool committed)
{
	settle_changes(InvalidSubTransactionId, committed);
}

const Participant subscription_changes_participant = {
	.check_two_phase = check_two_phase, .rollback_to = rollback_to, .at_end = at_end};
