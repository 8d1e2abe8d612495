/*
 * round.h
 *	  One round of delivery from an inbox, whoever makes it, and the pause that may follow.
 */
#ifndef FASTNOTIFY_ROUND_H
#define FASTNOTIFY_ROUND_H

#include "datatype/timestamp.h"

#include "store/reading.h"

/* About what a socket takes in one call.  A reader peeks at this much at a time. */
#define ROUND_SIZE (64 * 1024)

/* What a reader has put out in one go.  All zeroes is an empty round. */
typedef struct Round
{
	TimestampTz time; /* when its latest batch was taken */
	TimestampTz last_commit;
	uint64 transactions;
	uint64 uncounted; /* of the last transaction's notifications */
} Round;

/* How a reader's recent rounds from one inbox went.  All zeroes is no history. */
typedef struct Pause
{
	TimestampTz last_round;
	TimestampTz until; /* zero unless the reader is pausing */
	int backoff;	   /* how many quick rounds it let pass after the last useless pause */
	int countdown;	   /* how many of those are left */
} Pause;

extern void round_add(Round *round, const Notification *notification, bool delivered);
extern void round_count(Round *round);

extern bool pause_after(Pause *pause, const Round *round);
extern bool pause_is_over(const Pause *pause);
extern void pause_start_timer(const Pause *pause);
extern void pause_start_yield_timer(uint32 too_short);
extern bool pause_timer_is_running(void);

/* Returns the body of a message's NotificationResponse, in the server's encoding. */
static inline Span
response_body(const Message *message)
{
	return (Span){(const char *) &message->pid, sizeof(message->pid) + message->channel_length +
													message_payload(message).length + 2};
}

#endif
