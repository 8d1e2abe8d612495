/*
 * wal_record.c
 *	  The records that a primary writes for its standbys.
 *
 * They are logical decoding messages, which every server replays by doing
 * nothing.  They name no database.  Logical decoding therefore drops them, and
 * SQL cannot forge one: pg_logical_emit_message() always names the caller's.
 */
#include "postgres.h"

#include "access/rmgr.h"
#include "access/xloginsert.h"
#include "replication/message.h"

#include "base/channel_list.h"
#include "base/dropped_objects.h"
#include "privilege/audience.h"
#include "standby/wal_record.h"

#define PREFIX "fastnotify"

/* Writes a record, and returns its end. */
XLogRecPtr
record_write(const RecordHeader *header, Span body)
{
	xl_logical_message message;

	memset(&message, 0, sizeof(message));
	message.dbId = InvalidOid;
	message.transactional = header->kind != RECORD_LIST;
	message.prefix_size = sizeof(PREFIX);
	message.message_size = sizeof(RecordHeader) + body.length;

	XLogBeginInsert();
	XLogRegisterData((char *) &message, SizeOfLogicalMessage);
	XLogRegisterData(PREFIX, sizeof(PREFIX));
	XLogRegisterData((char *) header, sizeof(RecordHeader));
	XLogRegisterData((char *) body.data, body.length);

	/* A list follows each checkpoint, and must not be the reason for the next. */
	if (header->kind == RECORD_LIST)
		XLogSetRecordFlags(XLOG_MARK_UNIMPORTANT);
	return XLogInsert(RM_LOGICALMSG_ID, XLOG_LOGICAL_MESSAGE);
}

bool
record_is_ours(XLogReaderState *wal)
{
	const xl_logical_message *message = (const xl_logical_message *) XLogRecGetData(wal);

	return XLogRecGetRmid(wal) == RM_LOGICALMSG_ID &&
		   XLogRecGetDataLen(wal) >= SizeOfLogicalMessage + sizeof(PREFIX) &&
		   !OidIsValid(message->dbId) && memcmp(message->message, PREFIX, sizeof(PREFIX)) == 0;
}

/* Tells whether a record of ours claims to be a list, without checking it. */
bool
record_is_list(XLogReaderState *wal)
{
	return !((const xl_logical_message *) XLogRecGetData(wal))->transactional;
}

static bool
is_string(const char *text, size_t length)
{
	return strnlen(text, length + 1) == length;
}

/* Checks what follows a message's channel.  All of the message lies within the record. */
static bool
payload_is_valid(const Message *message, const char *payload, bool may_have_audience)
{
	size_t length = message->payload_length;
	uint16 audience_length;

	if (message->kind != MESSAGE_PLAIN)
	{
		if (!may_have_audience || message->kind == MESSAGE_EVENT_AFTER_GAP ||
			length < AUDIENCE_OVERHEAD)
			return false;
		memcpy(&audience_length, payload + length - sizeof(uint16), sizeof(uint16));
		if (audience_length > length - AUDIENCE_OVERHEAD)
			return false;
		length -= audience_length + AUDIENCE_OVERHEAD;
		if (!audience_is_valid((Span){payload + length + 1, audience_length}))
			return false;
	}
	return length <= MAX_PAYLOAD_LENGTH && is_string(payload, length);
}

static bool
messages_are_valid(Span rest, bool is_extended)
{
	while (rest.length >= sizeof(Message))
	{
		const char *text = rest.data + offsetof(Message, text);
		Message message;

		memcpy(&message, rest.data, sizeof(Message));
		if (message.is_copy || message.channel_length == 0 ||
			(message.channel_length > MAX_SHORT_NAME && !is_extended) ||
			message_size(&message) > rest.length || !is_string(text, message.channel_length) ||
			!payload_is_valid(&message, text + message.channel_length + 1, is_extended))
			return false;
		rest.data += message_size(&message);
		rest.length -= message_size(&message);
	}
	return rest.length == 0;
}

static bool
body_is_valid(const Record *record)
{
	Span body = record->body;

	switch (record->header.kind)
	{
		case RECORD_MESSAGES:
		case RECORD_EXTENDED:
			return messages_are_valid(body, record->header.kind == RECORD_EXTENDED);
		case RECORD_DROP:
			return body.length == sizeof(DroppedObject);
		case RECORD_LIST:
			return (uint64) record->header.number * sizeof(SenderId) < body.length &&
				   body.data[body.length - 1] == '\0' &&
				   channel_list_parse(record_list(record), NULL) == NULL;
		default:
			return false;
	}
}

/* Checks all of a record that is ours.  The body lasts as long as the WAL record. */
Record
record_read(XLogReaderState *wal)
{
	size_t start = SizeOfLogicalMessage + sizeof(PREFIX);
	size_t body_start = start + sizeof(RecordHeader);
	Record record;

	if (XLogRecGetDataLen(wal) >= body_start)
	{
		memcpy(&record.header, XLogRecGetData(wal) + start, sizeof(RecordHeader));
		record.body = (Span){XLogRecGetData(wal) + body_start, XLogRecGetDataLen(wal) - body_start};
		if (body_is_valid(&record))
			return record;
	}
	return (Record){.header.kind = RECORD_MALFORMED};
}

SenderId
record_sender(const Record *record, uint32 index)
{
	SenderId sender;

	memcpy(&sender, record->body.data + index * sizeof(SenderId), sizeof(SenderId));
	return sender;
}

const char *
record_list(const Record *record)
{
	return record->body.data + record->header.number * sizeof(SenderId);
}
