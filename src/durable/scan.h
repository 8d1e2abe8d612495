/*
 * scan.h
 *	  Goes through a durable subscription's notifications in the log, acknowledged or not.
 */
#ifndef FASTNOTIFY_DURABLE_SCAN_H
#define FASTNOTIFY_DURABLE_SCAN_H

#include "durable/log.h"

extern uint64 durable_await_horizon(const DurableSubscription *subscription);
extern uint64 durable_scan(const DurableSubscription *subscription, const SourceScan *scan);
extern bool durable_open_logs(const DurableSubscription *subscription, Logs *logs);
extern bool durable_try_to_open_logs(const DurableDatabase *database, Logs *logs);

#endif
