/*
 * replay.h
 *	  Reads a durable subscription from any id within its history.
 */
#ifndef FASTNOTIFY_REPLAY_H
#define FASTNOTIFY_REPLAY_H

#include "durable/summaries.h"
#include "subscription/taking.h"

extern void replay_rows(Reader *reader, uint64 after, const ChannelChoice *choice, uint64 max_count,
						const RowSink *sink);
extern bool replay_covers(const Reader *reader, uint64 after);
extern bool replay_is_possible(Reader *reader, uint64 after);

#endif
