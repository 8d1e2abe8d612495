/*
 * pending.h
 *	  The transactions whose records the follower has met, and not yet their end.
 */
#ifndef FASTNOTIFY_PENDING_H
#define FASTNOTIFY_PENDING_H

#include "lib/ilist.h"
#include "nodes/pg_list.h"

#include "standby/wal_record.h"

typedef struct Pending
{
	dlist_node link;
	TransactionId xid;
	XLogRecPtr start;	/* of the record that made it known */
	bool is_complete;	/* have all of its records so far been read? */
	RecordHeader first; /* if not, only dbid is set, and may be invalid */
	uint32 records;
	size_t size;	/* of all its messages */
	char *messages; /* NULL if they were left in the WAL */
	List *drops;	/* of DroppedObject */
} Pending;

extern void pending_add_record(XLogReaderState *wal, const Record *record);
extern void pending_add_senders(XLogReaderState *wal, const Record *list);
extern void pending_keep_senders(const Record *list);

extern bool pending_load(Pending *pending, XLogRecPtr commit);

extern Pending *pending_find(TransactionId xid);
extern XLogRecPtr pending_oldest(XLogRecPtr otherwise);
extern void pending_forget(Pending *pending);
extern void pending_forget_all(void);

#endif
