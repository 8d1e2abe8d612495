/*
 * claims.h
 *	  What the current transaction has read and holds of subscriptions.
 */
#ifndef FASTNOTIFY_CLAIMS_H
#define FASTNOTIFY_CLAIMS_H

#include "base/module.h"
#include "consumer/source.h"

/* A subscription that this transaction reads.  It lasts until the transaction ends. */
typedef struct Reader
{
	Source source;
	List *fetched;			 /* the Ranges that fetches have returned */
	uint64 acknowledged;	 /* the highest position that a fetch has acknowledged, or zero */
	TimestampTz oldest_left; /* see SourceMethods.discard */
	bool is_settling;
	Amount settled;
} Reader;

extern const Participant claims_participant;

extern Reader *reader_for(const Source *source);
extern uint64 reader_resume_position(const Reader *reader);
extern bool reader_claim(Reader *reader, const Range *seen, const Range *wanted);
extern void reader_note_fetched(Reader *reader, uint64 start, uint64 end);
extern bool reader_has_fetched(const Reader *reader, uint64 start, uint64 end);

#endif
