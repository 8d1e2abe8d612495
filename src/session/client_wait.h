/*
 * client_wait.h
 *	  An idle listener's wait for its client.
 */
#ifndef FASTNOTIFY_CLIENT_WAIT_H
#define FASTNOTIFY_CLIENT_WAIT_H

extern bool client_wait_is_possible(void);
extern int client_wait(void);

#endif
