/*
 * clients.h
 *	  The generator's connections, by what they do.
 */
#ifndef BENCH_CLIENTS_H
#define BENCH_CLIENTS_H

#include "wire.h"

#define NAME_SIZE 64

extern const Wire *wire;
extern Conn *conns; /* listeners, senders, chores, idle listeners */
extern int conn_count;
extern Conn *listeners;
extern Conn *senders;
extern Conn *chores;
extern char (*channel_names)[NAME_SIZE];

extern void clients_connect(bool senders_listen);
extern void clients_disconnect(void);
extern void client_finish(Conn *conn);
extern void client_execute(Conn *conn, const char *sql);
extern void client_listen(Conn *conn, const char *channel);
extern const char *chore_channel(const Conn *conn);

#endif
