/*
 * client_comm.h
 *	  Follows a listener's protocol traffic, to deliver whenever it is idle.
 */
#ifndef FASTNOTIFY_CLIENT_COMM_H
#define FASTNOTIFY_CLIENT_COMM_H

extern void client_attach(bool expect_traffic);
extern void client_detach(void);
extern void client_before_commit(void);
extern void client_after_transaction(bool committed);

#endif
