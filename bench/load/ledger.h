/*
 * ledger.h
 *	  Accounts for every notification, from its send to its last arrival.
 */
#ifndef BENCH_LEDGER_H
#define BENCH_LEDGER_H

#include "common.h"

/* A payload starts with its number, in this many digits, unless it is empty. */
#define ID_DIGITS 10

/* As options.payload: the server makes up the payloads. */
#define ANY_PAYLOAD (-1)

extern int64_t ledger_sent;		   /* notifications sent in this run */
extern int64_t ledger_outstanding; /* arrivals still due */

extern void ledger_init(void);
extern void ledger_reset(void);
extern int64_t ledger_send(int sender, int channel, int64_t when);
extern void ledger_expect(int64_t count);
extern void ledger_committed(int64_t id, int64_t when);
extern void ledger_arrived(int listener, const char *channel, const char *payload, size_t length,
						   int64_t when);
extern void ledger_print_latency(void);

#endif
