/*
 * clients.h
 *	  The generator's connections, by what they do.
 */
#ifndef BENCH_CLIENTS_H
#define BENCH_CLIENTS_H

#include "wire.h"

#define NAME_SIZE 64

extern Conn *conns; /* listeners, senders, chores, idle listeners */
extern int conn_count;
extern Conn *listeners;
extern Conn *senders;
extern Conn *chores;
extern char (*channel_names)[NAME_SIZE];

extern void clients_connect(bool senders_listen);
extern void clients_disconnect(void);

#endif
