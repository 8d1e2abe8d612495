/*
 * subscription_arguments.h
 *	  What the SQL functions for subscriptions share.  The code is in subscription_functions.c.
 */
#ifndef FASTNOTIFY_SUBSCRIPTION_ARGUMENTS_H
#define FASTNOTIFY_SUBSCRIPTION_ARGUMENTS_H

#include "fmgr.h"

#include "consumer/source.h"

extern Datum format_id(Cursor cursor);
extern Cursor parse_id(NullableDatum value);
extern char *subscription_name(FunctionCallInfo fcinfo, const char *function);
extern void require_subscribe_privilege(FunctionCallInfo fcinfo);
extern void put_notification(Cursor id, const SourceItem *item, int attempts, void *arg);
extern uint64 max_count_argument(NullableDatum value);
extern double interval_milliseconds(const Interval *interval);

#endif
