/*
 * subscribe.c
 *	  Finds subscriptions of either kind by name, checks who asks, and changes them.
 *
 * Transactions that create, change or drop a subscription take turns, by a lock on its name.
 * Readers take no lock.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"

#include "base/compat.h"
#include "durable/changes.h"
#include "durable/controls.h"
#include "durable/lane_writes.h"
#include "durable/load.h"
#include "durable/reading.h"
#include "durable/withheld.h"
#include "privilege/privilege.h"
#include "subscription/changes.h"
#include "subscription/fetch.h"
#include "subscription/inbox_source.h"
#include "subscription/subscribe.h"

/* A subscription of either kind. */
typedef struct Found
{
	bool is_durable;
	Definition definition; /* if it is */
	SubscriptionRef ref;   /* if it is not */
} Found;

static Oid
owner_of(const Found *found)
{
	return found->is_durable ? found->definition.owner : found->ref.owner;
}

/* Finds a subscription.  With "to_change", it stays until the end of the transaction. */
static bool
find(const char *name, bool to_change, Found *found)
{
	if (to_change)
		lock_subscription_name(name);
	found->is_durable = !subscription_find(name, &found->ref);
	if (!found->is_durable)
		return !to_change || change_begin(&found->ref);
	if (!definition_find(name, &found->definition))
		return false;
	durable_require_primary(name);
	return true;
}

/* Finds a subscription that the caller may use, or raises an error. */
static Found
find_own(const char *name, bool to_change, const uint64 *token)
{
	Found found;

	if (!find(name, to_change, &found))
		report_ending(name, token, false);
	require_ownership(name, owner_of(&found));
	return found;
}

static Reader *
open_reader(const Found *found)
{
	Source source;

	if (found->is_durable)
		durable_source(&found->definition, &source);
	else
		inbox_source(&found->ref, &source);
	source.methods->touch(&source);
	return reader_for(&source);
}

static bool
has_gap(const Found *found, const Reader *reader)
{
	return found->is_durable && durable_source_has_gap(&reader->source);
}

/* Finds a subscription for reading its history, and counts that as a use.  The token is an id's, if any. */
Reader *
subscription_viewer(const char *name, const uint64 *token)
{
	Found found = find_own(name, false, token);
	Reader *reader = open_reader(&found);

	if (has_gap(&found, reader))
		durable_report_gap(name);
	if (token != NULL && *token != reader->source.token)
		report_ending(name, token, true);
	return reader;
}

/* Lets a reader use the ledger and the lanes.  Its commit may then set rows aside. */
void
reader_begin_consuming(Reader *reader)
{
	if (durable_staged_seek(durable_of(&reader->source)) != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("cannot use the backlog of subscription \"%s\" in the transaction of a seek",
					NameStr(reader->source.name)),
			 errhint("Commit first.")));
	reader->is_consumer = true;
}

/* Finds a subscription for reading its backlog. */
Reader *
subscription_reader(const char *name, const uint64 *token)
{
	Reader *reader = subscription_viewer(name, token);

	reader_begin_consuming(reader);
	return reader;
}

void
require_durable(const Reader *reader)
{
	if (!reader->source.is_durable)
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE),
				 errmsg("subscription \"%s\" is not durable", NameStr(reader->source.name))));
}

/* Finds a durable subscription that is to be configured or moved.  It may have a gap. */
Reader *
subscription_to_configure(const char *name, Definition *definition)
{
	Found found = find_own(name, true, NULL);
	Reader *reader = open_reader(&found);

	require_durable(reader);
	*definition = found.definition;
	return reader;
}

static int
add_channels(const Found *found, const List *keys)
{
	ListCell *cell;

	foreach(cell, keys)
	{
		const ChannelKey *key = lfirst(cell);

		if (!key->is_prefix)
			privilege_require(owner_of(found), channel_key_name(key), PRIVILEGE_LISTEN);
	}
	return found->is_durable ? durable_add_channels(&found->definition, keys)
							 : change_add_channels(&found->ref, keys);
}

static int
remove_channels(const Found *found, const List *keys)
{
	return found->is_durable ? durable_remove_channels(&found->definition, keys)
							 : change_remove_channels(&found->ref, keys);
}

static int
compare_keys(const ListCell *a, const ListCell *b)
{
	const ChannelKey *first = lfirst(a);
	const ChannelKey *second = lfirst(b);

	return first->is_prefix != second->is_prefix ? first->is_prefix - second->is_prefix
												 : strcmp(first->name, second->name);
}

/* Makes these the subscription's only channels.  Those that it keeps miss nothing. */
static void
replace_channels(const Found *found, List *keys)
{
	List *old = found->is_durable
					? durable_channel_keys(&found->definition)
					: channel_set_keys(subscription_channels(found->ref.inbox.number), true);
	List *unwanted = NIL;
	ListCell *cell;

	list_sort(keys, compare_keys);
	foreach(cell, old)
		if (bsearch(cell, list_head(keys), list_length(keys), sizeof(ListCell),
					(int (*)(const void *, const void *)) compare_keys) == NULL)
			unwanted = lappend(unwanted, lfirst(cell));
	remove_channels(found, unwanted);
	add_channels(found, keys);
}

static void
create(const SubscribeRequest *request, Found *found)
{
	if (request->resume)
		report_ending(request->name, NULL, false);
	found->is_durable = request->durability == DURABILITY_ON;
	if (!found->is_durable)
		change_create(request->name, &found->ref);
	else if (request->may_create_durable)
		durable_create(request->name, &found->definition);
	else
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied to create a durable subscription"),
						errdetail("Only roles with the %s privilege on function %s may create one.",
								  "EXECUTE", "fastnotify_subscribe_durable")));
}

static void
require_durability(const SubscribeRequest *request, const Found *found)
{
	if (request->durability == (found->is_durable ? DURABILITY_OFF : DURABILITY_ON))
		ereport(ERROR,
				(errcode(ERRCODE_WRONG_OBJECT_TYPE),
				 found->is_durable ? errmsg("subscription \"%s\" is durable", request->name)
								   : errmsg("subscription \"%s\" is not durable", request->name),
				 errhint("Drop it with fastnotify_unsubscribe() first.")));
}

/* Creates or changes a subscription, and returns the id after which to read. */
Cursor
subscribe(const SubscribeRequest *request)
{
	Found found;
	Reader *reader;

	if (find(request->name, true, &found))
	{
		require_ownership(request->name, owner_of(&found));
		require_durability(request, &found);
	}
	else
		create(request, &found);

	/* After a gap, the backlog stays, and the old ids do not. */
	reader = open_reader(&found);
	if (has_gap(&found, reader))
	{
		if (request->resume)
			durable_report_gap(request->name);
		durable_redefine(&found.definition, durable_random(), found.definition.owner);
		reader = open_reader(&found);
		lanes_repair(durable_of(&reader->source));
		withheld_note_reported(&reader->source);
	}
	if (request->keys != NIL)
		replace_channels(&found, request->keys);
	return (Cursor){reader->source.token, fetch_resume_position(reader)};
}

/* Drops a subscription, and returns whether it existed. */
bool
unsubscribe(const char *name)
{
	Found found;

	if (!find(name, true, &found))
		return false;

	/* A durable subscription can stop the database's writers. */
	if (!found.is_durable || !has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER))
		require_ownership(name, owner_of(&found));
	if (found.is_durable)
		durable_drop(&found.definition);
	else
		change_drop(&found.ref);
	return true;
}

/* Adds a channel or prefix, and returns whether it is new. */
bool
subscription_add_channel(const char *name, ChannelKey *key)
{
	Found found = find_own(name, true, NULL);

	return add_channels(&found, list_make1(key)) > 0;
}

/* Removes a channel or prefix, and returns whether the subscription had it. */
bool
subscription_remove_channel(const char *name, ChannelKey *key)
{
	Found found = find_own(name, true, NULL);

	return remove_channels(&found, list_make1(key)) > 0;
}
