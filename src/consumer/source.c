/*
 * source.c
 *	  The checks and errors that both kinds of subscription share.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "base/compat.h"
#include "consumer/source.h"

/* Tells our advisory locks from those of SQL, which have 1 or 2 here. */
#define NAME_LOCK_CLASS 0x666E

/* Raises FN001.  The cause is a whole sentence. */
void
report_gap(const char *name, const char *cause)
{
	ereport(ERROR, (errcode(ERRCODE_FASTNOTIFY_GAP),
					errmsg("notifications of subscription \"%s\" may have been missed", name),
					errdetail("%s", cause),
					errhint("Subscribe again, then resynchronize from the tables.")));
}

void
require_ownership(const char *name, Oid owner)
{
	if (!has_privs_of_role(GetUserId(), owner))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for subscription \"%s\"", name)));
}

static LOCKTAG
name_lock(const char *name)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) name, strlen(name), 0);
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (hash >> 32), (uint32) hash, NAME_LOCK_CLASS);
	return tag;
}

/* Makes transactions that create, change or drop a subscription of this name take turns. */
void
lock_subscription_name(const char *name)
{
	LOCKTAG tag = name_lock(name);

	LockAcquire(&tag, ExclusiveLock, false, false);
}

bool
try_to_lock_subscription_name(const char *name)
{
	LOCKTAG tag = name_lock(name);

	return LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* Waits for the one whose turn it is. */
void
await_subscription_name(const char *name)
{
	LOCKTAG tag = name_lock(name);

	LockAcquire(&tag, ShareLock, false, false);
	LockRelease(&tag, ShareLock, false);
}

SourceItem *
source_item_copy(const SourceItem *item)
{
	SourceItem *copy = palloc(sizeof(SourceItem) + item->channel.length + item->payload.length);
	char *text = (char *) (copy + 1);

	*copy = *item;
	copy->channel.data = memcpy(text, item->channel.data, item->channel.length);
	copy->payload.data =
		memcpy(text + item->channel.length, item->payload.data, item->payload.length);
	return copy;
}

/* Tells whether a snapshot sees a sender's writes.  An id too old to compare is visible. */
bool
snapshot_sees(Snapshot snapshot, FullTransactionId xid, FullTransactionId next_xid)
{
	return !FullTransactionIdIsValid(xid) ||
		   (int64) (U64FromFullTransactionId(next_xid) - U64FromFullTransactionId(xid)) >
			   PG_INT32_MAX / 2 ||
		   !XidInMVCCSnapshot(XidFromFullTransactionId(xid), snapshot);
}

static bool
copy_first(const SourceItem *item, void *copy)
{
	*(SourceItem **) copy = source_item_copy(item);
	return false;
}

/* Returns a copy of the row at a position that is not acknowledged, or NULL if there is none. */
SourceItem *
source_row_at(const Source *source, uint64 position)
{
	SourceItem *item = NULL;

	source->methods->scan(source,
						  &(SourceScan){position, position + 1, 1, NULL, copy_first, &item});
	return item;
}
