/*
 * lane_writes.h
 *	  Changes lanes, just before a commit.
 */
#ifndef FASTNOTIFY_LANE_WRITES_H
#define FASTNOTIFY_LANE_WRITES_H

#include "durable/lanes.h"

typedef struct LaneWriter LaneWriter;

extern bool lanes_lock(LOCKMODE mode, bool waits);
extern void lanes_unlock(LOCKMODE mode);
extern void lanes_await_setting_aside(void);

/* Calls "write" with the logs open, unless the subscription has been dropped. */
extern void lanes_write(DurableSubscription *subscription,
						void (*write)(LaneWriter *writer, void *arg), void *arg);

extern Lane lane_writer_read(LaneWriter *writer, uint64 key);
extern void lane_add_row(LaneWriter *writer, uint64 key, const SourceItem *item, int32 failures,
						 uint64 start);
extern void lane_finish_row(LaneWriter *writer, uint64 key, uint64 bytes);
extern Lane lane_from_position(LaneWriter *writer, const Lane *old, uint64 position);
extern void lane_replace(LaneWriter *writer, const Lane *old, Lane lane);

extern void lanes_repair(DurableSubscription *subscription);
extern void lane_writes_settle(SubTransactionId subid, bool committed);

#endif
