/*
 * delivery.h
 *	  Writes what is in this backend's inbox to its client.
 */
#ifndef FASTNOTIFY_DELIVERY_H
#define FASTNOTIFY_DELIVERY_H

#include "store/consumer.h"

extern void delivery_start(InboxRef opened);
extern void delivery_run(void);
extern void delivery_run_before_command(void);
extern bool delivery_run_idle(void);
extern int32 delivery_run_up_to(uint64 stamp);
extern bool delivery_is_running(void);
extern uint64 delivery_last_stamp(void);

extern bool delivery_lend(void);
extern void delivery_take_back(void);

#endif
