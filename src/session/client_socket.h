/*
 * client_socket.h
 *	  Waits for the client's socket.
 */
#ifndef FASTNOTIFY_CLIENT_SOCKET_H
#define FASTNOTIFY_CLIENT_SOCKET_H

extern bool client_is_encrypted(void);
extern bool client_has_input(void);
extern uint32 wait_for_socket(uint32 socket_event, long timeout, uint32 wait_event);
extern bool client_is_writable(void);
extern void client_await_room(void);
extern void client_await_writable(void);

#endif
