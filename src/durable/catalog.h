/*
 * catalog.h
 *	  The rows that define durable subscriptions and their channels.
 */
#ifndef FASTNOTIFY_CATALOG_H
#define FASTNOTIFY_CATALOG_H

#include "base/message.h"
#include "tables/rows.h"

/* A row of fastnotify_durable_subscriptions. */
typedef struct Definition
{
	uint64 id;
	uint64 token; /* is in its ids; a gap makes a new one necessary */
	uint64 start; /* it has no notification before this position */
	int32 bit;	  /* stands for it in the recipients of the log's rows */
	Oid owner;
	NameData name;
	ItemPointerData tid;
	TransactionId xmin;
} Definition;

/* A subscription that has a channel, or a prefix of it. */
typedef struct Match
{
	uint64 id;
	uint64 change; /* the change that adds it, while that is uncommitted; otherwise zero */
} Match;

typedef struct Matches
{
	int count;
	int capacity;
	bool is_settled; /* no open transaction is changing any of them */
	Match *items;
} Matches;

/* Keeps or leaves out each match in turn.  "kept" stays NULL for as long as all are kept. */
static inline void
matches_keep(const Matches *matches, int index, bool stays, Matches **kept)
{
	if (!stays && *kept == NULL)
	{
		*kept = palloc(sizeof(Matches));
		**kept = (Matches){index, .items = palloc(matches->count * sizeof(Match))};
		memcpy((*kept)->items, matches->items, index * sizeof(Match));
	}
	else if (stays && *kept != NULL)
		(*kept)->items[(*kept)->count++] = matches->items[index];
}

extern void definition_from_tuple(Relation table, HeapTuple tuple, Definition *definition);
extern bool definition_find(const char *name, Definition *definition);
extern List *definitions_list(void);
extern void definition_insert(const Definition *definition);
extern void definition_delete(const Definition *definition);

extern bool channel_row_exists(uint64 id, const ChannelKey *key);
extern void channel_row_insert(uint64 id, const ChannelKey *key, uint64 change);
extern bool channel_row_delete(uint64 id, const ChannelKey *key);
extern List *channel_rows_list(uint64 id, bool is_prefix);

/* For senders.  These also see what open transactions have added. */
extern List *channel_rows_sample(Relation table, bool is_prefix, int max_count);
extern void channel_rows_match(Relation table, Span channel, bool with_prefixes, Matches *matches);

#endif
