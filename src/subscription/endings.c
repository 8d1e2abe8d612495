/*
 * endings.c
 *	  Remembers why subscriptions have ended, to tell their readers.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/counters.h"
#include "base/settings.h"
#include "base/shared.h"
#include "consumer/source.h"
#include "subscription/endings.h"

typedef struct Ended
{
	uint64 token;
	Oid dbid;
	Ending ending;
	NameData name;
} Ended;

/* A ring of the last fastnotify.max_subscriptions endings.  Protected by the lock. */
typedef struct Endings
{
	uint64 count;
	Ended ring[FLEXIBLE_ARRAY_MEMBER];
} Endings;

static const char *const causes[] = {
	[ENDING_UNSUBSCRIBED] = "The subscription was dropped.",
	[ENDING_OBJECT_DROPPED] =
		"The subscription's owner, its database or the extension was dropped.",
	[ENDING_WITHHELD] = "A change of a watched table could not be announced on its channel.",
	[ENDING_IDLE] =
		"The subscription was not used for longer than \"fastnotify.subscription_idle_timeout\".",
	[ENDING_BACKLOG] =
		"The subscription's backlog exceeded \"fastnotify.max_subscription_backlog\".",
	[ENDING_QUEUE_FULL] = "The subscription was in a sender's way when the queue was full.",
	[ENDING_STANDBY] = "The standby could no longer get the subscription's notifications.",
};

static Endings *endings;
static LWLock *lock;

static void
set_up_shmem(bool is_new)
{
	lock = shared_lock("FastnotifyEndings");
	endings = shared_struct("fastnotify ended subscriptions",
							offsetof(Endings, ring) +
								fastnotify_settings.max_subscriptions * sizeof(Ended));
	if (is_new)
		endings->count = 0;
}

const Module endings_module = {.set_up_shmem = set_up_shmem};

/* Remembers an ending.  Cannot fail. */
void
ending_note(Oid dbid, const char *name, uint64 token, Ending ending)
{
	Ended *ended;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	ended = &endings->ring[endings->count++ % fastnotify_settings.max_subscriptions];
	*ended = (Ended){token, dbid, ending};
	namestrcpy(&ended->name, name);
	LWLockRelease(lock);
}

/* Logs and counts an ending, unless the owner asked for it.  Cannot fail. */
void
ending_log(Oid dbid, const char *name, Ending ending, uint64 discarded)
{
	if (ending == ENDING_UNSUBSCRIBED)
		return;
	counter_add(COUNTER_EXPIRIES, ending >= ENDING_IDLE);
	counter_add(COUNTER_DISCARDED, discarded);

	/* The client of this process may have no business with the subscription. */
	ereport(LOG_SERVER_ONLY,
			(errmsg_plural("fastnotify subscription \"%s\" in database %u has ended, and %llu "
						   "notification was discarded",
						   "fastnotify subscription \"%s\" in database %u has ended, and %llu "
						   "notifications were discarded",
						   discarded, name, dbid, (unsigned long long) discarded),
			 errdetail("%s", causes[ending]), errhidestmt(true), errhidecontext(true)));
}

/*
 * Raises FN001 for the subscription with this token, or else for the last one of this name.
 * "exists" says that there is another of this name now.
 */
void
report_ending(const char *name, const uint64 *token, bool exists)
{
	uint64 capacity = fastnotify_settings.max_subscriptions;
	const char *cause =
		exists ? "The id is from an earlier subscription of this name, or from before a gap."
			   : "The server has restarted, the subscription was dropped, or it never existed.";

	LWLockAcquire(lock, LW_SHARED);
	for (uint64 age = 1; age <= Min(endings->count, capacity); age++)
	{
		const Ended *ended = &endings->ring[(endings->count - age) % capacity];

		if (ended->dbid == MyDatabaseId && strcmp(NameStr(ended->name), name) == 0 &&
			(token == NULL || ended->token == *token))
		{
			cause = causes[ended->ending];
			break;
		}
	}
	LWLockRelease(lock);
	report_gap(name, cause);
}
