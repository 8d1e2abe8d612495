/*
 * listens.c
 *	  What a transaction does to the listens of this backend.
 *
 * Listens and unlistens are staged, and netted out before the commit.  What the
 * backend gains is registered then, and what it loses is removed afterwards, so
 * the registry always has at least what holds whichever way the transaction
 * ends.  The inbox can therefore get too much.  listens_accept() weeds that out;
 * it is needed only for senders that started before the last change.
 */
#include "postgres.h"

#include "storage/ipc.h"

#include "base/compat.h"
#include "base/installed.h"
#include "base/staged.h"
#include "consumer/handshake.h"
#include "group/membership.h"
#include "session/client_comm.h"
#include "session/delivery.h"
#include "session/listen_state.h"
#include "session/listen_table.h"
#include "session/listener_info.h"
#include "session/listens.h"
#include "shmem_dir.h"
#include "store/consumer.h"
#include "store/inbox.h"
#include "store/inflight.h"

typedef struct ListenAction
{
	SubTransactionId subid;
	bool add;
	bool all; /* there is no key */
	uint8 kinds;
	ChannelKey key;
	char group[NAMEDATALEN]; /* empty if none */
	Oid role;
} ListenAction;

static bool inbox_is_open;
static InboxRef inbox;

/* The current transaction's. */
static List *actions;
static Listen *touched;
static bool has_netted; /* have the actions been applied to "touched"? */

static void settle_listens(bool committed);

void
listens_stage_listen(const ChannelKey *key, int kind, const char *group)
{
	ListenAction *action;

	handshake_check(key);
	action = staged_add(&actions, sizeof(ListenAction));
	action->add = true;
	action->kinds = kind;
	action->role = GetUserId();
	action->key = *key;
	if (group != NULL)
		strlcpy(action->group, group, NAMEDATALEN);
}

/*
 * Stages an unlisten, without a key for all channels and prefixes.  Worker groups
 * count as native.
 */
void
listens_stage_unlisten(const ChannelKey *key, int kinds)
{
	ListenAction *action;

	if (!inbox_is_open && actions == NIL)
		return;
	action = staged_add(&actions, sizeof(ListenAction));
	action->kinds = kinds;
	action->all = key == NULL;
	if (key != NULL)
		action->key = *key;
}

static void
check_two_phase(void)
{
	staged_refuse_two_phase(actions != NIL);
}

static void
rollback_to(SubTransactionId subid)
{
	staged_discard(&actions, subid);
}

static void
change_listen(Listen *listen, int add, int remove)
{
	if (!listen->touched)
	{
		listen->touched = true;
		listen->next_touched = touched;
		touched = listen;
	}
	listen->next_kinds = (listen->next_kinds | add) & ~remove;
}

static void
change_all_listens(int remove)
{
	HASH_SEQ_STATUS scan;
	Listen *listen;

	if (listen_state.table.hash == NULL)
		return;
	hash_seq_init(&scan, listen_state.table.hash);
	while ((listen = hash_seq_search(&scan)) != NULL)
		change_listen(listen, 0, remove);
}

static void
replay_action(const ListenAction *action)
{
	Listen *listen;

	if (action->group[0] != '\0')
		groups_plan_join(&action->key, action->group, action->role);
	else if (action->add)
		change_listen(listen_table_enter(&listen_state.table, &action->key), action->kinds, 0);
	else
	{
		groups_plan_leave(action->all ? NULL : &action->key);
		if (action->all)
			change_all_listens(action->kinds);
		else if ((listen = listen_table_find(&listen_state.table, &action->key)) != NULL)
			change_listen(listen, 0, action->kinds);
	}
}

static bool
gains(const Listen *listen, int kinds)
{
	return (listen->next_kinds & kinds) && !(listen->kinds & kinds);
}

static void
report_listens(bool gaining_fast)
{
	listener_info_set_listens(
		listens_count(LISTEN_ANY, 0) + groups_count(), listens_exist(LISTEN_CORE),
		gaining_fast || listens_count(LISTEN_FAST, LISTEN_CORE) > 0 || groups_count() > 0);
}

static void
unlisten_at_exit(int code, Datum arg)
{
	has_netted = true;
	groups_plan_leave(NULL);
	change_all_listens(LISTEN_ANY);
	settle_listens(true);
}

static void
open_inbox(void)
{
	inbox = inbox_open(my_backend_number(), GetSessionUserId());
	delivery_start(inbox);
	inbox_is_open = true;
}

/* Registers what the backend gains, and waits for the senders that may have missed it. */
static void
register_gains(void)
{
	List *interests = NIL;
	bool gaining_fast = groups_are_joining();

	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
	{
		gaining_fast |= (listen->next_kinds & LISTEN_FAST) && !(listen->next_kinds & LISTEN_CORE);
		if (gains(listen, LISTEN_ANY) || gains(listen, LISTEN_FAST))
			interests = interests_add(interests, &listen->key, gains(listen, LISTEN_FAST));
	}
	if (gaining_fast)
		extension_lock();
	report_listens(gaining_fast);
	if (interests == NIL && !groups_are_joining())
		return;
	client_attach(extension_is_installed());

	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
	{
		if (gains(listen, LISTEN_ANY))
			listen->registration =
				registry_add(&listen->key, my_backend_number(), GetSessionUserId(),
							 !(listen->next_kinds & LISTEN_FAST));
		else if (gains(listen, LISTEN_FAST))
			registry_set_core_only(listen->registration, false);
	}
	interests = groups_join(interests);

	if (!inbox_is_open)
		open_inbox();
	listen_state.last_change = handshake_complete(interests);
	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
	{
		if (gains(listen, LISTEN_ANY))
			listen->start = listen_state.last_change;
		if (gains(listen, LISTEN_FAST))
			listen->via_core_start = listen_state.last_change;
	}
}

/*
 * A prefix can take over from a channel, or the other way round.  What is pending
 * for the listen that ends is then still wanted, though it is too old for the one
 * that remains.  So ended listens are kept until the inbox has been empty.
 */
static void
note_endings(void)
{
	if (listen_state.table.prefixes == 0 || inbox_is_empty(my_backend_number()))
		return;
	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
		if (listen->kinds & ~listen->next_kinds)
			listen_table_add_ended(&listen_state.ended, listen, inflight_next_epoch());
}

static void
register_listens(void)
{
	static bool exit_callback_set;
	ListCell *cell;

	if (actions == NIL)
		return;
	if (!exit_callback_set)
		on_shmem_exit(unlisten_at_exit, 0);
	exit_callback_set = true;

	has_netted = true;
	foreach(cell, actions)
		replay_action(lfirst(cell));
	register_gains();
	note_endings();
}

/* Keeps or undoes a change.  Returns whether the inbox may now hold something unwanted. */
static bool
settle_listen(Listen *listen, bool committed)
{
	int kinds = committed ? listen->next_kinds : listen->kinds;
	int lost = (listen->kinds | listen->next_kinds) & ~kinds;

	listen_state.count_by_kinds[listen->kinds]--;
	listen_state.count_by_kinds[kinds]++;
	listen->kinds = listen->next_kinds = kinds;
	listen->touched = false;

	if (kinds != 0)
		registry_set_core_only(listen->registration, !(kinds & LISTEN_FAST));
	else
	{
		if (listen->registration != NULL)
			registry_remove(listen->registration);
		listen_table_remove(&listen_state.table, listen);
	}
	return lost != 0;
}

/* Keeps or undoes the changes, and closes the inbox if no listen is left. */
static void
settle_listens(bool committed)
{
	bool lost = false;

	actions = NIL;
	if (!has_netted)
		return;
	has_netted = false;

	while (touched != NULL)
	{
		Listen *listen = touched;

		touched = listen->next_touched;
		lost |= settle_listen(listen, committed);
	}
	groups_finish(committed);
	report_listens(false);

	if (listens_exist(LISTEN_ANY) || groups_count() > 0)
	{
		if (lost)
			listen_state.last_change = inflight_next_epoch();
		return;
	}

	client_detach();
	if (inbox_is_open)
		inbox_close(inbox);
	inbox_is_open = false;
	listen_table_clear(&listen_state.ended);
}

const Participant listens_participant = {.pre_commit = register_listens,
										 .check_two_phase = check_two_phase,
										 .rollback_to = rollback_to,
										 .at_end = settle_listens};
