/*
 * wal_record.h
 *	  The records that a primary writes for its standbys.
 */
#ifndef FASTNOTIFY_WAL_RECORD_H
#define FASTNOTIFY_WAL_RECORD_H

#include "access/transam.h"
#include "access/xlogreader.h"

#include "base/message.h"

/*
 * These numbers are in the WAL.  A change of format takes new ones.  A reader that meets a kind
 * which it does not know ends its listeners.
 */
typedef enum RecordKind
{
	RECORD_MALFORMED = 0, /* never written */
	RECORD_MESSAGES = 1,  /* Messages, back to back */
	RECORD_DROP = 2,	  /* a DroppedObject */
	RECORD_LIST = 3,	  /* "number" SenderIds, then the list's text and a zero */
	RECORD_EXTENDED = 4	  /* Messages, of which some have an audience or a long name */
} RecordKind;

static inline bool
record_has_messages(uint32 kind)
{
	return kind == RECORD_MESSAGES || kind == RECORD_EXTENDED;
}

/* A list belongs to no transaction, and has zeroes for xid, dbid and pid. */
typedef struct RecordHeader
{
	uint32 kind;
	uint32 number; /* of the transaction's earlier records */
	FullTransactionId xid;
	Oid dbid;
	int32 pid;
} RecordHeader;

/* A transaction that may have written records, and was not yet over. */
typedef struct SenderId
{
	TransactionId xid;
	Oid dbid;
} SenderId;

typedef struct Record
{
	RecordHeader header;
	Span body; /* not aligned */
} Record;

extern XLogRecPtr record_write(const RecordHeader *header, Span body);
extern bool record_is_ours(XLogReaderState *wal);
extern bool record_is_list(XLogReaderState *wal);
extern Record record_read(XLogReaderState *wal);

extern SenderId record_sender(const Record *record, uint32 index);
extern const char *record_list(const Record *record);

#endif
