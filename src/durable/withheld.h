/*
 * withheld.h
 *	  What a durable subscription does about channels that its owner may not hear.
 */
#ifndef FASTNOTIFY_WITHHELD_H
#define FASTNOTIFY_WITHHELD_H

#include "consumer/source.h"
#include "durable/catalog.h"

extern const Matches *withhold_from_matches(const Matches *matches, Span channel);
extern bool withheld_was_reported(const Source *source, const SourceItem *item);
extern void withheld_report(const Source *source, Span channel);
extern void withheld_note_reported(const Source *source);

#endif
