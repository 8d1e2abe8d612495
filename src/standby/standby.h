/*
 * standby.h
 *	  What the follower of a standby shares with backends, and what they wait for.
 */
#ifndef FASTNOTIFY_STANDBY_H
#define FASTNOTIFY_STANDBY_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

#include "base/channel_list.h"
#include "base/module.h"

/* How far the follower's list of channels can be relied on. */
typedef enum ListState
{
	LIST_GUESSED,  /* not at all; it is from list_hint.c */
	LIST_DECLARED, /* the primary replicates these channels */
	LIST_LAPSED	   /* the primary has restarted, and has committed nothing since */
} ListState;

/* All that a follower needs to take over from one that was killed. */
typedef struct FollowerProgress
{
	XLogRecPtr position;   /* all records before this have had their effect */
	XLogRecPtr restart;	   /* no transaction that is still open has a record before this */
	XLogRecPtr first_list; /* the record that ended LIST_GUESSED */
	ListState list_state;
	TimestampTz list_due; /* in LIST_LAPSED: zero until the primary is seen to be up */
	uint64 transactions;
	TimestampTz caught_up; /* when the follower last had nothing left to read */
} FollowerProgress;

typedef struct FollowerStatus
{
	int32 pid; /* zero while no follower runs */
	FollowerProgress progress;
} FollowerStatus;

extern const Module standby_module;

/* For the follower. */
extern void standby_set_follower(int32 pid);
extern void standby_report(const FollowerProgress *progress, const char *list);
extern void standby_set_fed(bool fed);

/* For anyone. */
extern bool standby_is_fed(void);
extern FollowerStatus standby_status(char list[CHANNEL_LIST_SIZE]);

/* After a promotion, makes senders wait for all that was replayed. */
extern const Participant handover_participant;

#endif
