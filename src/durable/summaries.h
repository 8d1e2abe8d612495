/*
 * summaries.h
 *	  Says where a subscription's history has which channels.
 */
#ifndef FASTNOTIFY_SUMMARIES_H
#define FASTNOTIFY_SUMMARIES_H

#include "durable/log.h"

/*
 * What it costs to read notifications, in units of one of their bytes.  A stretch of the lowest level has
 * this weight, and one of each higher level sixteen times as much.
 */
#define MESSAGE_WEIGHT 128
#define ROW_WEIGHT 2048
#define STRETCH_WEIGHT(level) ((uint64) 512 * 1024 << 4 * (level))

/* The largest stretch needs a tenth of this. */
#define MAX_PARTS 65536

/* The values of a summary's row. */
enum
{
	SUMMARY_SUBSCRIPTION,
	SUMMARY_BASE,
	SUMMARY_PARTS,
	SUMMARY_ENTRIES
};

/* An entry is a channel's span_hash(), and below that a position less the base, or ENTRY_MANY. */
#define ENTRY_MANY PG_UINT32_MAX

/* The channels that a read asks for. */
typedef struct ChannelChoice
{
	const Span *names;
	int count;
} ChannelChoice;

static inline uint32
entry_hash(uint64 entry)
{
	return entry >> 32;
}

/* Each part of a summary has an equal range of the hashes. */
static inline uint32
part_of(uint32 hash, int nparts)
{
	return (uint64) hash * nparts >> 32;
}

static inline uint64
weight_of(Amount amount, uint64 rows)
{
	return amount.bytes + amount.count * MESSAGE_WEIGHT + rows * ROW_WEIGHT;
}

extern uint64 summary_key(uint64 id, int level, uint32 part);
extern uint64 summary_row_subscription(const LogRow *row);
extern void summaries_keep_up(DurableDatabase *database, const DurableSubscription *subscription);
extern void summaries_request(DurableSubscription *subscription, uint64 weight);
extern bool summaries_step(DurableDatabase *database, bool in_worker);

/* The caller of these has the ledger's lock in exclusive mode. */
extern void summaries_begin(History *history, bool has_rows);
extern void summaries_note_sent(DurableSubscription *subscription, Amount amount, uint64 own_rows);

/* In summary_scan.c. */
extern bool summaries_scan(DurableSubscription *subscription, const SourceScan *scan,
						   const ChannelChoice *choice);

#endif
