/*
 * claims.h
 *	  What the current transaction has read and holds of subscriptions.
 */
#ifndef FASTNOTIFY_CLAIMS_H
#define FASTNOTIFY_CLAIMS_H

#include "base/module.h"
#include "subscription/reader.h"

extern const Participant claims_participant;

extern Reader *reader_for(const Source *source);
extern bool reader_claim(Reader *reader, const Range *seen, const Range *wanted);
extern bool reader_claim_locked(Reader *reader, const Range *seen, const Range *wanted);
extern bool reader_has_taken(const Reader *reader, uint64 position);
extern void reader_note_fetched(Reader *reader, uint64 start, uint64 end);
extern bool reader_has_fetched(const Reader *reader, uint64 start, uint64 end);

#endif
