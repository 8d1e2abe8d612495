/*
 * subscribe.h
 *	  Finds subscriptions of either kind by name, checks who asks, and changes them.
 */
#ifndef FASTNOTIFY_SUBSCRIBE_H
#define FASTNOTIFY_SUBSCRIBE_H

#include "durable/catalog.h"
#include "subscription/claims.h"

typedef enum Durability
{
	DURABILITY_AS_IT_IS, /* a new subscription is not durable */
	DURABILITY_OFF,
	DURABILITY_ON
} Durability;

typedef struct SubscribeRequest
{
	const char *name;
	List *keys; /* of ChannelKeys; NIL keeps those that it has */
	bool resume;
	Durability durability;
	bool may_create_durable;
} SubscribeRequest;

extern Cursor subscribe(const SubscribeRequest *request);
extern bool unsubscribe(const char *name);
extern bool subscription_add_channel(const char *name, ChannelKey *key);
extern bool subscription_remove_channel(const char *name, ChannelKey *key);
extern void require_durable(const Reader *reader);
extern Reader *subscription_to_configure(const char *name, Definition *definition);
extern Reader *subscription_viewer(const char *name, const uint64 *token);
extern void reader_begin_consuming(Reader *reader);
extern Reader *subscription_reader(const char *name, const uint64 *token);

#endif
