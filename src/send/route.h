/*
 * route.h
 *	  Works out which streams get which of a transaction's notifications.
 */
#ifndef FASTNOTIFY_ROUTE_H
#define FASTNOTIFY_ROUTE_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "store/append.h"

/* Some consecutive messages of a mailing. */
typedef struct MessageRange
{
	const Message *first;
	const Message *end;
} MessageRange;

/* Which messages go into a StreamAppend. */
typedef struct Selection
{
	MessageRange *ranges;
	int nranges;
	uint64 size; /* of the messages */
	bool takes_copies;
} Selection;

typedef struct Routing
{
	/* A message for each pair of channel and path.  A message's "route" is an index of one. */
	const Message **samples;
	int nsamples;
	bool has_both_paths; /* is something sent through core, and something not? */

	/* One of each for each stream, in the order of their first messages; then the hosts. */
	StreamAppend *appends;
	Selection *selections;
	int nappends;

	uint64 sent;
	uint64 sent_copies;
	uint64 unheard;
	const Message *last_unheard;
} Routing;

extern void route_find_channels(const Mailing *mailing, Routing *routing);
extern void route_find_streams(const Mailing *mailing, Routing *routing,
							   ChannelTest is_heard_elsewhere, bool may_bundle);
extern void route_release(Routing *routing);
extern uint64 route_append_size(const Routing *routing, int append);

#endif
