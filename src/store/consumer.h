/*
 * consumer.h
 *	  The kinds of thing that own inboxes.
 */
#ifndef FASTNOTIFY_CONSUMER_H
#define FASTNOTIFY_CONSUMER_H

#include "base/dropped_objects.h"

/* An inbox, from one opening to its closing.  The number is reused, the generation never. */
typedef struct InboxRef
{
	int number;
	uint64 generation;
} InboxRef;

typedef enum EvictReason
{
	EVICT_QUEUE_FULL,
	EVICT_OBJECT_DROPPED,
	EVICT_NOT_REPLICATED,
	EVICT_NOT_STORED,
	EVICT_WAL_LOST
} EvictReason;

/*
 * Connections, subscriptions and worker groups each register one of these, and get a range
 * of inbox numbers.  The callbacks are called in any process, with no lock held.
 */
typedef struct Consumer
{
	/* Returns how many inboxes this kind needs. */
	int (*capacity)(void);

	/* Tells the inbox's readers that there may be something to read.  Cannot fail. */
	void (*wake)(int inbox);

	/* Adds an errdetail that says whose inbox holds so much. */
	int (*describe)(int inbox, unsigned long long kilobytes);

	/* Closes the inbox, unless someone else has, and tells its readers why.  Cannot fail. */
	void (*evict)(InboxRef inbox, EvictReason reason);

	/*
	 * Optional: discards the backlog of listens that have yet to commit, which then cannot.  Returns
	 * whether there was any.
	 */
	bool (*discard_uncommitted)(int inbox);

	/* Optional: may close an inbox that a sender has added to.  Cannot fail. */
	void (*expire_if_abandoned)(int inbox);

	/* Optional: tells whether the inbox cannot outlive this object.  Cannot fail. */
	bool (*depends_on)(int inbox, Oid dbid, Oid role, const DroppedObject *object);

	/* Does a full queue evict it, whatever fastnotify.on_queue_full says? */
	bool is_expendable;

	/* How many listens each of its inboxes gets however full the registry is. */
	int reserved_listens;
} Consumer;

extern void consumer_register(const Consumer *consumer);

extern int inbox_count(void);
extern const Consumer *consumer_of(int inbox);
extern int consumer_inbox(const Consumer *consumer, int slot);
extern int consumer_slot(const Consumer *consumer, int inbox);

#endif
