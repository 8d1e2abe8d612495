/*
 * route.c
 *	  Works out which inboxes get which of a transaction's notifications.
 *
 * Each inbox gets one parcel, with its own messages and no others, and inboxes
 * that hear the same set of the transaction's channels share theirs.  The sets
 * are kept as paths in a tree: when a channel turns out to reach an inbox, the
 * inbox moves from its node to that node's child for the channel.  This takes
 * time in proportion to the number of registrations found.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/compat.h"
#include "send/route.h"
#include "shmem_dir.h"
#include "store/consumer.h"

#define ROOT 0 /* the node of the empty set */

typedef struct SetNode
{
	int parent;
	int route;		/* what this set has more than its parent */
	int last_child; /* ROOT if it has none */
	Audience *audience;
} SetNode;

typedef struct RouteEntry
{
	const Message *sample;
	int route;
	char status;
} RouteEntry;

#define SH_PREFIX routes
#define SH_ELEMENT_TYPE RouteEntry
#define SH_KEY_TYPE const Message *
#define SH_KEY sample
#define SH_HASH_KEY(tb, key) channel_hash((key)->via_core, message_channel(key))
#define SH_EQUAL(tb, a, b) same_route(a, b)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct Router
{
	Routing *routing;
	routes_hash *known; /* made when a second channel turns up */
	SetNode *nodes;
	int nnodes;
} Router;

/*
 * For each inbox, its index among the recipients.  This is never cleared: a
 * value counts only if the recipient points back.
 */
static int *recipient_index;

/* Makes room for one more element in an array that has "count" of them. */
static void *
grow(void *array, int count, Size element)
{
	if (count == 0)
		return palloc(4 * element);
	if (count >= 4 && (count & (count - 1)) == 0)
		return repalloc_huge(array, (Size) count * 2 * element);
	return array;
}

static int
add_node(Router *router, int parent, int route)
{
	router->nodes = grow(router->nodes, router->nnodes, sizeof(SetNode));
	router->nodes[router->nnodes] = (SetNode){.parent = parent, .route = route};
	return router->nnodes++;
}

static Recipient *
find_recipient(Routing *routing, int inbox)
{
	int index = recipient_index[inbox];

	if (index >= routing->nrecipients || routing->recipients[index].inbox != inbox)
	{
		routing->recipients = grow(routing->recipients, routing->nrecipients, sizeof(Recipient));
		index = recipient_index[inbox] = routing->nrecipients++;
		routing->recipients[index] = (Recipient){.inbox = inbox, .node = ROOT};
	}
	return &routing->recipients[index];
}

/* Adds the route that is being looked up to the sets of these inboxes. */
static void
add_inboxes(const int *inboxes, int count, void *arg)
{
	Router *router = arg;
	int route = router->routing->nroutes;

	for (int i = 0; i < count; i++)
	{
		Recipient *recipient = find_recipient(router->routing, inboxes[i]);
		int node = recipient->node;
		int child = router->nodes[node].last_child;

		if (router->nodes[node].route == route)
			continue; /* overlapping listens deliver once */
		if (router->nodes[child].route != route)
		{
			child = add_node(router, node, route);
			router->nodes[node].last_child = child;
		}
		recipient->node = child;
	}
}

static void
remember_route(Router *router, int route)
{
	bool found;

	routes_insert(router->known, router->routing->routes[route].sample, &found)->route = route;
}

/*
 * Unheard channels are not remembered, so that they take no memory.  If one gains
 * a listener meanwhile, that listener ignores this transaction; see inflight.h.
 */
static int
find_route(Router *router, Oid dbid, const Message *message)
{
	Routing *routing = router->routing;
	ChannelKey key;

	if (routing->nroutes > 0)
	{
		const RouteEntry *entry;

		if (router->known == NULL)
		{
			router->known = routes_create(CurrentMemoryContext, 16, NULL);
			remember_route(router, 0);
		}
		if ((entry = routes_lookup(router->known, message)) != NULL)
			return entry->route;
	}

	CHECK_FOR_INTERRUPTS();
	channel_key_init(&key, dbid, message_channel(message), false);
	if (!registry_lookup(&key, message->via_core, add_inboxes, router))
		return UNHEARD;

	routing->routes = grow(routing->routes, routing->nroutes, sizeof(Route));
	routing->routes[routing->nroutes] = (Route){.sample = message};
	if (router->known != NULL)
		remember_route(router, routing->nroutes);
	return routing->nroutes++;
}

static void
tally_add(Tally *tally, Tally more)
{
	tally->count += more.count;
	tally->bytes += more.bytes;
	tally->size += more.size;
}

static Audience *
make_audience(Router *router, int node)
{
	Routing *routing = router->routing;
	Audience *audience = palloc0(sizeof(Audience));

	for (; node != ROOT; node = router->nodes[node].parent)
	{
		Route *route = &routing->routes[router->nodes[node].route];

		route->audiences = lappend(route->audiences, audience);
		tally_add(&audience->tally, route->tally);
	}
	routing->audiences = lappend(routing->audiences, audience);
	return audience;
}

/* Fills in "routing", in the current memory context, and each message's route. */
void
route_mailing(const Mailing *mailing, Routing *routing)
{
	Router router = {routing};
	const Message *previous = NULL;

	if (recipient_index == NULL)
		recipient_index = MemoryContextAllocZero(TopMemoryContext, inbox_count() * sizeof(int));
	*routing = (Routing){0};
	add_node(&router, ROOT, UNHEARD);

	foreach_message(message, mailing)
	{
		if (previous != NULL && same_route(previous, message))
			message->route = previous->route;
		else
			message->route = find_route(&router, mailing->dbid, message);
		previous = message;

		routing->sent++;
		routing->sent_via_core += message->via_core;
		if (message->route == UNHEARD)
			routing->unheard++;
		else
			tally_add(&routing->routes[message->route].tally,
					  (Tally){1, message_bytes(message), message_size(message)});
	}

	for (int i = 0; i < routing->nrecipients; i++)
	{
		Recipient *recipient = &routing->recipients[i];
		SetNode *node = &router.nodes[recipient->node];

		if (node->audience == NULL)
			node->audience = make_audience(&router, recipient->node);
		recipient->audience = node->audience;
		recipient->audience->ninboxes++;
	}
}
