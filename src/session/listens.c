/*
 * listens.c
 *	  What a transaction does to the listens of this backend.
 *
 * A listen is registered at its statement, so that it hears all that the transaction's later
 * snapshots may not see.  It gets nothing before the transaction ends.  Listens and unlistens
 * are netted out before the commit, and afterwards each registration is confirmed or ended.
 */
#include "postgres.h"

#include "storage/ipc.h"

#include "base/channel_list.h"
#include "base/compat.h"
#include "base/installed.h"
#include "base/settings.h"
#include "base/staged.h"
#include "consumer/handshake.h"
#include "group/membership.h"
#include "privilege/privilege.h"
#include "privilege/rule_table.h"
#include "session/beside_core.h"
#include "session/client_comm.h"
#include "session/delivery.h"
#include "session/listen_rights.h"
#include "session/listen_state.h"
#include "session/listen_table.h"
#include "session/listener_info.h"
#include "session/listens.h"
#include "session/overdue.h"
#include "store/consumer.h"
#include "store/inbox.h"
#include "store/inflight.h"
#include "store/registration.h"
#include "store/stamp.h"
#include "store/tidy.h"

typedef struct ListenAction
{
	SubTransactionId subid;
	bool add;
	bool all; /* there is no key */
	uint8 kinds;
	ChannelKey key;
	char group[NAMEDATALEN]; /* empty if none */
	Oid role;

	/* What its statement has done, for a rollback to undo. */
	bool has_registered; /* or has joined the group */
	bool has_taken_copies;

	char name[FLEXIBLE_ARRAY_MEMBER]; /* the key's */
} ListenAction;

static bool inbox_is_open;
static InboxRef inbox;

/* The current transaction's. */
static List *actions;
static Listen *touched;
static bool has_changes;  /* also if the actions have been rolled back */
static bool gaining_fast; /* does a listen that is not yet committed need the extension? */

static void settle_listens(bool committed);

static void
report_listens(void)
{
	listener_info_set_listens(
		listens_count(LISTEN_ANY, 0) + groups_count(), listens_exist(LISTEN_CORE),
		gaining_fast || listens_count(LISTEN_FAST, LISTEN_CORE) > 0 || groups_count() > 0);
}

/* Keeps the extension from being dropped unnoticed, for a listen that core cannot serve. */
static void
rely_on_extension(void)
{
	extension_lock();
	gaining_fast = true;
	report_listens();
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

static int
ways_of_joining(int kinds)
{
	return ((kinds & LISTEN_NATIVE) ? JOIN_BY_FUNCTION : 0) |
		   ((kinds & ~LISTEN_NATIVE) ? JOIN_BY_LISTEN : 0);
}

static void
unlisten_at_exit(int code, Datum arg)
{
	/* An error that ends the process may have come while we were reading. */
	LWLockReleaseAll();
	has_changes = true;
	groups_plan_leave(NULL, ways_of_joining(LISTEN_ANY));
	change_all_listens(LISTEN_ANY);
	settle_listens(true);

	/* A backend that is terminated must not hold up a shutdown. */
	if (code == 0)
		tidy_after_freeing();
	else
		tidy_briefly(0);
}

static void
become_listener(void)
{
	static bool exit_callback_set;

	if (!exit_callback_set)
		on_shmem_exit(unlisten_at_exit, 0);
	exit_callback_set = true;

	client_attach(extension_is_installed());
	if (!inbox_is_open)
	{
		inbox = inbox_open(my_backend_number(), GetSessionUserId());
		inbox_is_open = true;
		delivery_start(inbox);
	}
}

/* Makes sure that the inbox collects all that a listen is to hear. */
static void
register_listen(ListenAction *action)
{
	Listen *listen = listen_table_enter(&listen_state.table, &action->key);
	bool takes_copies = beside_core_needs_copies(listen, action->kinds);
	uint64 next = stamp_next();

	change_listen(listen, 0, 0);
	if (listen->registration == NULL)
	{
		listen->start = next;
		listen->registration =
			registration_add(inbox, &action->key, GetSessionUserId(), takes_copies);
		action->has_registered = true;
		action->has_taken_copies = takes_copies;
	}
	else if (takes_copies && !listen->registration->takes_copies)
	{
		registration_set_takes_copies(listen->registration, true);
		action->has_taken_copies = true;
	}
	if (action->has_taken_copies)
		listen->copies_start = next;
}

/* Adds an action to the transaction's.  Without a key, it is for all channels and prefixes. */
static inline ListenAction *
stage_action(const ChannelKey *key, int kinds)
{
	ListenAction *action = staged_add_for(
		CONCERN_LISTENING, &actions, sizeof(ListenAction) + (key != NULL ? key->length + 1 : 0));

	has_changes = true;
	action->kinds = kinds;
	action->all = key == NULL;
	if (key != NULL)
		channel_key_copy(&action->key, key, action->name);
	return action;
}

/* Listens on a channel or prefix in one of the ways, or joins a group on a channel. */
void
listens_stage_listen(const ChannelKey *key, int kind, const char *group)
{
	ListenAction *action;

	if (!key->is_prefix)
		privilege_require(GetUserId(), channel_key_name(key), PRIVILEGE_LISTEN);
	handshake_check(key);
	action = stage_action(key, kind);
	action->add = true;
	action->role = GetUserId();
	listens_note_new(key, action->role);

	if (kind != LISTEN_CORE || group != NULL)
		rely_on_extension();
	become_listener();

	/* Nothing that this listen collects may count as owed: only our own commit releases it. */
	overdue_note_command();
	if (group == NULL)
		register_listen(action);
	else
	{
		strlcpy(action->group, group, NAMEDATALEN);
		groups_join(key, group, action->role, &action->has_registered);
	}

	if (action->has_registered || action->has_taken_copies)
	{
		Interest interest = {key, action->has_taken_copies || group != NULL};
		List *interests = list_make1(&interest);

		handshake_complete(interests);
		list_free(interests);
	}
}

/* Returns the group that a LISTEN on this channel is to join, or NULL. */
const char *
listens_group_for(const ChannelKey *key)
{
	if (fastnotify_settings.group_channels[0] == '\0' || !extension_is_installed() ||
		!channel_list_covers_key(channel_list_entries(fastnotify_settings.group_channels), key))
		return NULL;
	return GetUserNameFromId(GetUserId(), false);
}

/*
 * Stages an unlisten, without a key for all channels and prefixes.  It covers worker
 * groups too.
 */
void
listens_stage_unlisten(const ChannelKey *key, int kinds)
{
	if (inbox_is_open || actions != NIL)
		stage_action(key, kinds);
}

static void
check_two_phase(void)
{
	staged_refuse_two_phase(actions != NIL);
}

static void
undo_action(const ListenAction *action)
{
	Listen *listen;

	if (!action->has_registered && !action->has_taken_copies)
		return;
	if (action->group[0] != '\0')
	{
		groups_undo_join(&action->key, action->group);
		return;
	}
	listen = listen_table_find(&listen_state.table, &action->key);
	if (action->has_registered)
	{
		registration_end(listen->registration, false);
		listen->registration = NULL;
	}
	else
		registration_set_takes_copies(listen->registration, false);
}

static void
rollback_to(SubTransactionId subid)
{
	ListenAction *action;

	while ((action = staged_pop(&actions, subid)) != NULL)
	{
		undo_action(action);
		pfree(action);
	}
}

static void
apply_action(const ListenAction *action)
{
	Listen *listen = action->all ? NULL : listen_table_find(&listen_state.table, &action->key);

	if (action->group[0] != '\0')
		groups_plan_join(&action->key, action->group, ways_of_joining(action->kinds));
	else if (action->add)
	{
		/* A LISTEN takes the place of one that has joined a group. */
		if (action->kinds != LISTEN_NATIVE)
			groups_plan_leave(&action->key, JOIN_BY_LISTEN);
		change_listen(listen, action->kinds, 0);
		listen->next_role = action->role;
	}
	else
	{
		groups_plan_leave(action->all ? NULL : &action->key, ways_of_joining(action->kinds));
		if (action->all)
			change_all_listens(action->kinds);
		else if (listen != NULL)
			change_listen(listen, 0, action->kinds);
	}
}

/*
 * Works out what the actions come to.  An unlisten of everything takes a pass over all listens,
 * so one that a later one makes pointless is skipped.
 */
static void
net_actions(void)
{
	int erased = 0;
	ListCell *cell;

	for (int i = list_length(actions) - 1; i >= 0; i--)
	{
		ListenAction *action = list_nth(actions, i);

		if (action->all)
		{
			action->kinds &= ~erased;
			erased |= action->kinds;
		}
	}
	foreach(cell, actions)
		if (((ListenAction *) lfirst(cell))->kinds != 0)
			apply_action(lfirst(cell));
}

/*
 * A prefix can take over from a channel, or the other way round.  What is pending
 * for the listen that ends is then still wanted, though it is too old for the one
 * that remains.  So ended listens are kept until the inbox has been empty.
 * Each end uses up a stamp, so that a listen that begins later cannot seem to overlap it.
 */
static void
note_endings(void)
{
	if (listen_state.table.prefixes == 0 || inbox_is_empty(my_backend_number()))
		return;
	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
		if (listen->kinds & ~listen->next_kinds)
			listen_table_add_ended(&listen_state.ended, listen, stamp_take());
}

/* Delivers what the listens that are ending would have heard before this transaction, in core. */
static void
deliver_overdue(void)
{
	uint64 stamp = 0;

	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
	{
		uint64 owed = listen->kinds != 0 && listen->next_kinds == 0
						  ? overdue_before_ending(listen->registration)
						  : 0;

		stamp = Max(stamp, owed);
	}
	if (stamp == 0)
		return;

	/* DISCARD ALL may have changed the encoding in which they will be sent. */
	ReportChangedGUCOptions();
	client_deliver_overdue(stamp);
}

/* Fails the commit if a sender has had to discard what a new listen was to hear. */
static void
secure_new_listens(void)
{
	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
	{
		if (listen->kinds != 0 || listen->next_kinds == 0 ||
			registration_secure(listen->registration))
			continue;

		/* If the whole inbox was evicted, the signal has the real reason. */
		CHECK_FOR_INTERRUPTS();
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				 errmsg("too many notifications were sent before the listen on \"%s\" committed",
						listen->key.name),
				 errdetail("They were discarded to make room in the fastnotify queue."),
				 errhint("Listen again, and commit at once.")));
	}
}

static void
plan_listens(void)
{
	if (actions == NIL)
		return;
	net_actions();

	/* Ending a LISTEN can leave a native listen on its own. */
	for (Listen *listen = touched; listen != NULL; listen = listen->next_touched)
	{
		if ((listen->next_kinds & LISTEN_FAST) && !(listen->next_kinds & LISTEN_CORE))
		{
			rely_on_extension();
			break;
		}
	}
	deliver_overdue();
	secure_new_listens();
	note_endings();
}

/* Keeps or undoes the changes to one listen. */
static void
settle_listen(Listen *listen, bool committed)
{
	int kinds = committed ? listen->next_kinds : listen->kinds;

	listen_state.count_by_kinds[listen->kinds]--;
	listen_state.count_by_kinds[kinds]++;
	if (kinds == 0)
	{
		if (listen->registration != NULL &&
			registration_end(listen->registration, listen_state.ended.hash != NULL))
			listen_state.last_change = stamp_next();
		listen_table_remove(&listen_state.table, listen);
		return;
	}

	beside_core_settle(listen, kinds);
	if (listen->kinds == 0)
		registration_confirm(listen->registration);
	listen->kinds = listen->next_kinds = kinds;
	listen->role = listen->next_role = committed ? listen->next_role : listen->role;
	listen->touched = false;
}

/* Keeps or undoes the changes, and closes the inbox if no listen is left. */
static void
settle_listens(bool committed)
{
	bool any_left;

	actions = NIL;
	if (!has_changes)
		return;
	has_changes = gaining_fast = false;

	while (touched != NULL)
	{
		Listen *listen = touched;

		touched = listen->next_touched;
		settle_listen(listen, committed);
	}
	groups_finish(committed);
	report_listens();
	any_left = listens_exist(LISTEN_ANY) || groups_count() > 0;
	listens_note_change(any_left);
	if (any_left)
		return;

	client_detach();
	if (inbox_is_open)
		inbox_close(inbox);
	inbox_is_open = false;
	listens_forget_ended();
	beside_core_reset();
}

static bool
has_work(void)
{
	return has_changes;
}

const Participant listens_participant = {.pre_commit = plan_listens,
										 .check_two_phase = check_two_phase,
										 .rollback_to = rollback_to,
										 .at_end = settle_listens,
										 .has_work = has_work};
