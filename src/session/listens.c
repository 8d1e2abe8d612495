/*
 * listens.c
 *	  What this backend listens on.
 *
 * Listens and unlistens are staged, and netted out before the commit.  What the
 * backend gains is registered then, and what it loses is removed afterwards, so
 * the registry always has at least what holds whichever way the transaction
 * ends.  The inbox can therefore get too much.  listens_accept() weeds that out;
 * it is needed only for senders that started before the last change.
 */
#include "postgres.h"

#include "storage/ipc.h"

#include "base/staged.h"
#include "fastnotify.h"
#include "group/membership.h"
#include "session/client_comm.h"
#include "session/delivery.h"
#include "session/listen_table.h"
#include "session/listener_info.h"
#include "session/listens.h"
#include "shmem_dir.h"
#include "sql/stand_ins.h"
#include "standby/standby.h"
#include "store/inflight.h"
#include "store/reading.h"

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

static ListenTable table;
static ListenTable ended;				   /* see note_endings() */
static int count_by_kinds[LISTEN_ANY + 1]; /* committed */

static bool inbox_is_open;
static uint64 inbox_since;
static uint64 last_change; /* an epoch */

/* The current transaction's. */
static List *actions;
static Listen *touched;
static bool prepared;

/* Counts the committed listens that have one of "with" and none of "without". */
static int
count_listens(int with, int without)
{
	int count = 0;

	for (int kinds = 1; kinds <= LISTEN_ANY; kinds++)
		if ((kinds & with) && !(kinds & without))
			count += count_by_kinds[kinds];
	return count;
}

bool
listens_exist(int kinds)
{
	return count_listens(kinds, 0) > 0;
}

void
listens_stage_listen(const ChannelKey *key, int kind, const char *group)
{
	ListenAction *action;

	standby_check_listen(key);
	action = staged_add(&actions, sizeof(ListenAction));
	action->add = true;
	action->kinds = kind;
	action->role = GetUserId();
	action->key = *key;
	if (group != NULL)
		strlcpy(action->group, group, NAMEDATALEN);
}

/* Without a key, this is for all channels and prefixes.  Worker groups count as native. */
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

bool
listens_are_staged(void)
{
	return actions != NIL;
}

void
listens_rollback(SubTransactionId subid)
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

	if (table.hash == NULL)
		return;
	hash_seq_init(&scan, table.hash);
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
		change_listen(listen_table_enter(&table, &action->key), action->kinds, 0);
	else
	{
		groups_plan_leave(action->all ? NULL : &action->key);
		if (action->all)
			change_all_listens(action->kinds);
		else if ((listen = listen_table_find(&table, &action->key)) != NULL)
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
		count_listens(LISTEN_ANY, 0) + groups_count(), listens_exist(LISTEN_CORE),
		gaining_fast || count_listens(LISTEN_FAST, LISTEN_CORE) > 0 || groups_count() > 0);
}

static void
unlisten_at_exit(int code, Datum arg)
{
	reading_release();
	prepared = true;
	groups_plan_leave(NULL);
	change_all_listens(LISTEN_ANY);
	listens_finish(true);
}

static void
open_inbox(void)
{
	delivery_start(inbox_since = inbox_open(my_backend_number(), GetSessionUserId()));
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
	interests = groups_prepare(interests);

	if (!inbox_is_open)
		open_inbox();
	last_change = inflight_next_epoch();
	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
	{
		if (gains(listen, LISTEN_ANY))
			listen->since = last_change;
		if (gains(listen, LISTEN_FAST))
			listen->via_core_since = last_change;
	}

	test_step("listen-registered");
	standby_confirm_listens(interests);
	inflight_await(interests);
	test_step("listen-waited");
}

/*
 * A prefix can take over from a channel, or the other way round.  What is pending
 * for the listen that ends is then still wanted, though it is too old for the one
 * that remains.  So ended listens are kept until the inbox has been empty.
 */
static void
note_endings(void)
{
	if (table.prefixes == 0 || inbox_is_empty(my_backend_number()))
		return;
	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
		if (listen->kinds & ~listen->next_kinds)
			listen_table_add_ended(&ended, listen, inflight_next_epoch());
}

void
listens_forget_ended(void)
{
	if (ended.hash != NULL && inbox_is_empty(my_backend_number()))
		listen_table_clear(&ended);
}

void
listens_prepare(void)
{
	static bool exit_callback_set;
	ListCell *cell;

	if (actions == NIL)
		return;
	if (!exit_callback_set)
		on_shmem_exit(unlisten_at_exit, 0);
	exit_callback_set = true;

	prepared = true;
	foreach(cell, actions)
		replay_action(lfirst(cell));
	register_gains();
	note_endings();
}

/* Returns whether the inbox may hold something that is not wanted any more. */
static bool
settle_listen(Listen *listen, bool committed)
{
	int kinds = committed ? listen->next_kinds : listen->kinds;
	int lost = (listen->kinds | listen->next_kinds) & ~kinds;

	count_by_kinds[listen->kinds]--;
	count_by_kinds[kinds]++;
	listen->kinds = listen->next_kinds = kinds;
	listen->touched = false;

	if (kinds != 0)
		registry_set_core_only(listen->registration, !(kinds & LISTEN_FAST));
	else
	{
		if (listen->registration != NULL)
			registry_remove(listen->registration);
		listen_table_remove(&table, listen);
	}
	return lost != 0;
}

/* Cannot fail. */
void
listens_finish(bool committed)
{
	bool lost = false;

	actions = NIL;
	if (!prepared)
		return;
	prepared = false;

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
			last_change = inflight_next_epoch();
		return;
	}

	client_detach();
	if (inbox_is_open)
		inbox_close(my_backend_number(), inbox_since);
	inbox_is_open = false;
	listen_table_clear(&ended);
}

int
listens_kinds(Span channel)
{
	const Listen *listen = listen_table_find_name(&table, channel, false);

	return listen == NULL ? 0 : listen->kinds;
}

/* The names of the channels that are listened on in one of these ways. */
List *
listens_channels(int kinds)
{
	List *names = NIL;
	HASH_SEQ_STATUS scan;
	Listen *listen;

	if (table.hash == NULL)
		return NIL;
	hash_seq_init(&scan, table.hash);
	while ((listen = hash_seq_search(&scan)) != NULL)
		if ((listen->kinds & kinds) && !listen->key.is_prefix)
			names = lappend(names, listen->key.name);
	return names;
}

bool
listens_changed_since(uint64 epoch)
{
	return epoch < last_change;
}

/* Has the backend been listening for this message ever since its sender's epoch? */
bool
listens_accept(const Message *message, uint64 epoch)
{
	return listen_table_hears(&table, &ended, message, epoch);
}
