/*
 * segments.h
 *	  The parts in which a subscription's history expires.
 */
#ifndef FASTNOTIFY_SEGMENTS_H
#define FASTNOTIFY_SEGMENTS_H

#include "durable/log.h"

/* A stretch of positions that expires as a whole.  It ends with a notification. */
typedef struct Segment
{
	uint64 upto;
	TimestampTz acknowledged_at; /* all of it was by then */
	TimestampTz newest;			 /* of its commit times */
	Amount amount;
} Segment;

/* Takes a segment, and returns whether it wants another. */
typedef bool (*SegmentVisitor)(const Segment *segment, void *arg);

extern uint64 segment_file(const DurableSubscription *subscription, uint64 from, uint64 to,
						   uint64 max_size, Segment *segment);
extern void segments_visit(const DurableSubscription *subscription, uint64 from,
						   SegmentVisitor visit, void *arg);
extern uint64 segments_skip_older(const DurableSubscription *subscription, uint64 from,
								  TimestampTz time);

#endif
