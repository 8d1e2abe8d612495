/*
 * reading.h
 *	  Makes a durable subscription a source for readers.
 */
#ifndef FASTNOTIFY_DURABLE_READING_H
#define FASTNOTIFY_DURABLE_READING_H

#include "consumer/source.h"
#include "durable/scan.h"

extern void durable_require_primary(const char *name);
extern DurableSubscription *durable_subscription_retain(const Definition *definition);
extern void durable_report_gap(const char *name);
extern void durable_find_oldest(uint64 id, TimestampTz *time);
extern void durable_source(const Definition *definition, Source *source);
extern bool durable_source_has_gap(const Source *source);
extern void durable_source_of(DurableSubscription *subscription, Source *source);
extern DurableDatabase *durable_database_to_write(const DurableSubscription *subscription);

#endif
