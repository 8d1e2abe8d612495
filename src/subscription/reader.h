/*
 * reader.h
 *	  A subscription as the current transaction reads it.  claims.c makes and frees these.
 */
#ifndef FASTNOTIFY_READER_H
#define FASTNOTIFY_READER_H

#include "consumer/source.h"

/* A subscription that this transaction reads.  It lasts until the transaction ends. */
typedef struct Reader
{
	Source source;
	List *fetched;			 /* the Ranges that fetches have returned */
	List *fetched_aside;	 /* the positions of the rows that they have returned from lanes */
	uint64 acknowledged;	 /* the highest position that a fetch has acknowledged, or zero */
	TimestampTz oldest_left; /* see SourceMethods.discard */
	bool is_consumer;		 /* has it been used for more than reading history? */
	bool is_settling;
	Amount settled;
	int64 delivered_besides; /* rows finished in lanes, less those that went there from the log */

	/* See takers.c. */
	struct Taker *taker;
	struct Taker *fetcher;
	SubTransactionId taker_subid;
	bool has_held;
	uint64 from_lanes;
} Reader;

#endif
