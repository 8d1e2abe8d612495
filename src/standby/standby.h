/*
 * standby.h
 *	  What the reader of a standby shares with backends, and what they wait for.
 */
#ifndef FASTNOTIFY_STANDBY_H
#define FASTNOTIFY_STANDBY_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

#include "base/channel_list.h"

/* How far the reader's list of channels can be relied on. */
typedef enum ListState
{
	LIST_GUESSED,  /* not at all; it is from list_hint.c */
	LIST_DECLARED, /* the primary replicates these channels */
	LIST_LAPSED	   /* the primary has restarted, and has committed nothing since */
} ListState;

/* All that a reader needs to take over from one that was killed. */
typedef struct ReaderProgress
{
	XLogRecPtr position;   /* all records before this have had their effect */
	XLogRecPtr restart;	   /* no transaction that is still open has a record before this */
	XLogRecPtr first_list; /* the record that ended LIST_GUESSED */
	ListState list_state;
	TimestampTz list_due; /* in LIST_LAPSED: zero until the primary is seen to be up */
	uint64 transactions;
	TimestampTz caught_up; /* when the reader last had nothing left to read */
} ReaderProgress;

typedef struct ReaderStatus
{
	int32 pid; /* zero while no reader runs */
	ReaderProgress progress;
} ReaderStatus;

extern void standby_shmem_request(void);
extern void standby_shmem_init(void);

/* For the reader. */
extern void standby_set_reader(int32 pid);
extern void standby_report(const ReaderProgress *progress, const char *list);
extern void standby_set_fed(bool fed);

/* For anyone. */
extern bool standby_is_fed(void);
extern ReaderStatus standby_status(char list[CHANNEL_LIST_SIZE]);

/* For listeners: first at the statement, and again once they are registered. */
extern void standby_check_listen(const ChannelKey *key);
extern void standby_confirm_listens(const List *interests);

/* For senders. */
extern void standby_await_handover(void);

#endif
