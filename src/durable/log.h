/*
 * log.h
 *	  The rows of the two tables that hold notifications and acknowledgements.
 *
 * README.md describes the format.
 */
#ifndef FASTNOTIFY_LOG_H
#define FASTNOTIFY_LOG_H

#include "access/transam.h"
#include "lib/stringinfo.h"

#include "durable/state.h"

#define LOG_FORMAT_VERSION 1
#define NUM_LOGS 2

/* The first element of "conditions" in the kinds of row that keep further values there. */
#define LOG_VALUES_VERSION 1

/* Stands in for the subscription in a row of messages that has several recipients. */
#define SEVERAL_SUBSCRIPTIONS 0

typedef enum RowKind
{
	ROW_ACKNOWLEDGEMENT = 'a',
	ROW_CHANGE = 'c',
	ROW_GAP = 'g',
	ROW_HEADER = 'h',
	ROW_MESSAGES = 'm',
	ROW_NATIVE = 'n',

	/* These are written only once the extension has been updated to 1.2. */
	ROW_OPTIONS = 'o',
	ROW_LANE_MESSAGE = 'w',
	ROW_LANE_STATE = 's',
	ROW_LIST_HEADS = 'e',
	ROW_LIST_READY = 'r',
	ROW_LIST_FAILED = 'f',
	ROW_SEEK = 'p',
	ROW_HISTORY_START = 'b',
	ROW_SEGMENT = 'k',
	ROW_SUMMARY = 'x'
} RowKind;

/* The three last fields are zero for a null value, and may be toasted. */
typedef struct LogRow
{
	RowKind kind;
	uint64 subscription;
	uint64 since;
	uint64 upto;
	TimestampTz sent_at;
	FullTransactionId sender_xid; /* in messages, until the state is loaded again; or see load.c */
	int32 sender_pid;
	Datum recipients;
	Datum conditions;
	Datum messages;
} LogRow;

/* Both tables, open. */
typedef struct Logs
{
	Relation tables[NUM_LOGS];
	List *locks;					/* the OIDs of the relations that were locked for this */
	bool has_long_values[NUM_LOGS]; /* are a table's TOAST table and its index among them? */
	Oid obstacle;					/* a relation that could not be locked */
} Logs;

/* Goes through the messages of a row. */
typedef struct MessageReader
{
	const char *next;
	void *copy; /* of the messages, if one had to be made; the caller may free it */
} MessageReader;

/* Goes through rows of both tables. */
typedef struct LogMerge
{
	const Logs *logs;
	TableScan scans[NUM_LOGS];
	LogRow rows[NUM_LOGS];
	bool has_row[NUM_LOGS];
	bool is_used[NUM_LOGS]; /* must the scan advance first? */
	LogRow last;
	StringInfoData returned; /* the "since" of each row that had the keys of the last */
} LogMerge;

/* Takes a row of messages, and returns whether it wants another. */
typedef bool (*RowVisitor)(const Logs *logs, const LogRow *row, void *arg);

/* In log_access.c. */
extern bool logs_open(Logs *logs);
extern bool logs_open_with_long_values(Logs *logs);
extern bool logs_try_to_open(Logs *logs);
extern void logs_close(Logs *logs);
extern Relation log_open_for_writing(const DurableDatabase *database);
extern void log_append(const DurableDatabase *database, const LogRow *row);
extern void log_append_with_reserve(DurableDatabase *database, const LogRow *row);
extern void log_append_version(DurableDatabase *database, LogRow *row);
extern void log_visit_messages(const uint64 *subscriptions, int count, uint64 from, uint64 end,
							   RowVisitor visit, void *arg);

/* In log_search.c. */
extern bool log_find_last(const Logs *logs, RowKind kind, uint64 subscription, uint64 last,
						  LogRow *row);
extern bool log_has_copy(Relation table, const LogRow *row);
extern bool log_has_kind(Relation table, RowKind kind, uint64 subscription);
extern void log_merge_begin(LogMerge *merge, const Logs *logs, RowKind kind, uint64 subscription,
							int64 after);
extern void log_merge_begin_above(LogMerge *merge, const Logs *logs, RowKind kind,
								  uint64 subscription);
extern const LogRow *log_merge_next(LogMerge *merge);
extern void log_merge_end(LogMerge *merge);

extern uint64 log_size(Relation table);
extern uint64 log_row_size(const LogRow *row);
extern void log_insert(Relation table, const LogRow *row);
extern void log_row_from_tuple(Relation table, HeapTuple tuple, LogRow *row);
extern TableScan log_scan_begin(Relation table, RowKind kind, const uint64 *subscription,
								uint64 after);
extern TableScan log_scan_between(Relation table, RowKind kind, uint64 subscription, uint64 after,
								  uint64 last);
extern TableScan log_scan_above(Relation table, RowKind kind, uint64 subscription);
extern uint64 log_end(const Logs *logs, RowKind kind, uint64 subscription);
extern bool log_has_header(Relation table);
extern void log_insert_header(Relation table, uint64 position);
extern bool logs_are_native(const Logs *logs);
extern bool log_has_gap(const Logs *logs, uint64 id, uint64 token);

extern Size log_message_size(const Message *message);
extern Datum log_make_messages(const Message *const *messages, int count, Size size);
extern Datum log_make_pair(Span first, Span second);
extern Datum log_make_values(const int64 *values, int count);
extern const int64 *log_all_values(const LogRow *row, int *count);
extern void log_read_values(const LogRow *row, int64 *values, int count);
extern MessageReader log_read_messages(const LogRow *row);
extern void log_next_message(MessageReader *reader, Span *channel, Span *payload);

extern Span log_recipients(const LogRow *row);
extern const Match *log_conditions(const LogRow *row, uint64 *count);
extern bool log_change_committed(const Logs *logs, Match condition);
extern bool log_row_is_for(const Logs *logs, const LogRow *row, uint64 id, int32 bit);

#endif
