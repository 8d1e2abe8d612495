/*
 * connection.c
 *	  Connections as consumers: what other processes do to a listening backend.
 */
#include "postgres.h"

#include "base/compat.h"
#include "base/dropped_objects.h"
#include "base/settings.h"
#include "latch_wakeup.h"
#include "session/connection.h"
#include "session/listener_info.h"
#include "store/evict.h"
#include "store/inbox.h"
#include "store/registration.h"

static int
max_connections(void)
{
	Assert(MaxBackends > 0);
	return MaxBackends;
}

static int
describe_connection(int inbox, unsigned long long kilobytes)
{
	return errdetail("The listener with PID %d holds %llu kB.", inbox_status(inbox).pid, kilobytes);
}

/* Ends the backend first: closing can take long, and the pid must still be the victim's. */
static void
evict_connection(InboxRef inbox, EvictReason reason)
{
	InboxStatus status = inbox_status(inbox.number);

	if (status.open && status.generation == inbox.generation)
		evict_backend(inbox.number, status.pid, reason);
	inbox_close(inbox);
}

/* The connection may never try to commit, so the log is where an operator can find this. */
static bool
discard_uncommitted(int inbox)
{
	if (!inbox_discard_tentative(inbox))
		return false;
	ereport(LOG_SERVER_ONLY,
			(errmsg("discarded the notifications for an uncommitted listen of the server process "
					"with PID %d",
					inbox_status(inbox).pid),
			 errdetail("There was no more room for them."), errhidestmt(true)));
	return true;
}

/* Without the extension, pg_notify() reaches LISTEN clients only.  Others would go deaf. */
static bool
depends_on(int inbox, Oid dbid, Oid role, const DroppedObject *object)
{
	return dropped_object_is_extension(object) && dbid == object->objectid &&
		   listener_info(inbox).needs_extension;
}

const Consumer connection_consumer = {.capacity = max_connections,
									  .wake = wakeup_send,
									  .describe = describe_connection,
									  .evict = evict_connection,
									  .discard_uncommitted = discard_uncommitted,
									  .depends_on = depends_on,
									  .reserved_listens = RESERVED_LISTENS};

static void
install(void)
{
	consumer_register(&connection_consumer);
}

const Module connection_module = {.install = install};
