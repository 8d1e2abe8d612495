/*
 * client_comm.h
 *	  Follows a listener's protocol traffic, to deliver whenever it is idle.
 */
#ifndef FASTNOTIFY_CLIENT_COMM_H
#define FASTNOTIFY_CLIENT_COMM_H

#include "base/module.h"

extern void client_attach(bool expect_traffic);
extern void client_deliver_overdue(uint64 stamp);
extern void client_detach(void);

extern const Participant client_participant;

#endif
