/*
 * route.h
 *	  Works out which inboxes get which of a transaction's notifications.
 */
#ifndef FASTNOTIFY_ROUTE_H
#define FASTNOTIFY_ROUTE_H

#include "nodes/pg_list.h"

#include "base/message.h"
#include "store/frames.h"
#include "store/parcel.h"

#define UNHEARD (-1) /* as a message's route */

/* Some messages: their number, the bytes that statistics count, and their stored size. */
typedef struct Tally
{
	uint64 count;
	uint64 bytes;
	uint64 size;
} Tally;

/* The inboxes that get exactly the same messages, and so share a parcel. */
typedef struct Audience
{
	int ninboxes;
	Tally tally;
	Parcel *parcel; /* for publish.c, as are the following */
	int nlinked;
	FrameWriter writer;
} Audience;

/* A channel that has listeners.  A message's "route" is an index of one. */
typedef struct Route
{
	const Message *sample; /* gives the channel and via_core */
	Tally tally;
	List *audiences;
} Route;

typedef struct Recipient
{
	int inbox;
	int node; /* private to route.c */
	Audience *audience;
} Recipient;

typedef struct Routing
{
	Route *routes;
	int nroutes;
	Recipient *recipients;
	int nrecipients;
	List *audiences;
	uint64 sent;
	uint64 sent_via_core;
	uint64 unheard;
} Routing;

extern void route_mailing(const Mailing *mailing, Routing *routing);

static inline uint64
audience_footprint(const Audience *audience)
{
	return parcel_footprint(frames_max_size(audience->tally.size), audience->ninboxes);
}

#endif
