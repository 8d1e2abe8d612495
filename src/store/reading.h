/*
 * reading.h
 *	  Takes messages out of an inbox.
 *
 * Reading takes two steps.  inbox_peek() takes references, so that the messages
 * can be read with no lock held, and inbox_consume() removes them.  Messages are
 * addressed by position, which a spill in between does not change.
 */
#ifndef FASTNOTIFY_READING_H
#define FASTNOTIFY_READING_H

#include "store/inbox.h"

/* Some messages of a parcel, to which the reader holds a reference. */
typedef struct Slice
{
	Parcel *parcel;
	uint32 first;
	uint32 count;
} Slice;

/* Bounds how long a reader holds the lock. */
#define MAX_SLICES 256

/* What a reader asks for. */
typedef struct Peek
{
	uint64 since;	 /* as returned by inbox_open() */
	uint64 position; /* of the first message wanted */
	uint64 max_count;
	uint64 max_bytes; /* approximate; at least one message is returned */
} Peek;

/* What a reader is done with. */
typedef struct Consumed
{
	uint64 since;
	uint64 position;		 /* after the last message */
	uint64 discarded;		 /* how many were not delivered */
	TimestampTz last_commit; /* of the last message or the next; zero if not known */
} Consumed;

typedef enum PeekResult
{
	PEEK_OK,
	PEEK_GONE,	/* the inbox was closed, or the position consumed */
	PEEK_BEYOND /* the position has not been reached */
} PeekResult;

/* A process has one reading at a time. */
typedef struct Reading
{
	uint64 pending; /* in the whole inbox */
	uint64 count;	/* in the slices */
	int nslices;
	Slice slices[MAX_SLICES];
} Reading;

extern Reading reading;

extern PeekResult inbox_peek(int number, const Peek *peek);
extern void reading_release(void);
extern uint64 inbox_consume(int number, const Consumed *consumed);

#endif
