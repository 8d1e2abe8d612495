/*
 * clients.c
 *	  The generator's connections, by what they do.
 */
#include "clients.h"

#include <stdio.h>

/* LISTENs in one write: few enough for their replies to fit the socket. */
#define LISTENS_PER_WRITE 50

Conn *conns;
int conn_count;
Conn *listeners;
Conn *senders;
Conn *chores;
char (*channel_names)[NAME_SIZE];

static Conn *
add_conns(int count, const char *address)
{
	Conn *first = &conns[conn_count];

	for (int i = 0; i < count; i++)
	{
		Conn *conn = &conns[conn_count++];

		conn->sender = conn->listener = -1;
		wire_open(conn, address);
	}
	return first;
}

/* Listeners share out the channels; if they outnumber them, each takes one. */
static void
start_listening(Conn *conn, int index)
{
	conn->listener = index;
	for (int i = index % options.channels; i < options.channels; i += options.listeners)
	{
		wire_query(conn, options.listen, channel_names[i]);
		if (conn->replies_due == LISTENS_PER_WRITE)
			wire_finish(conn);
	}
	if (options.fetch[0])
		wire_prepare(conn, options.fetch);
	wire_finish(conn);
}

void
clients_connect(bool senders_listen)
{
	channel_names = allocate(options.channels, NAME_SIZE);
	for (int i = 0; i < options.channels; i++)
		snprintf(channel_names[i], NAME_SIZE, "%s%d", options.prefix, i);

	conns = allocate((size_t) options.listeners + options.senders + options.chores + options.idle,
					 sizeof(Conn));
	listeners = add_conns(options.listeners, options.listen_address);
	for (int i = 0; i < options.listeners; i++)
		start_listening(&listeners[i], i);

	senders = senders_listen ? listeners : add_conns(options.senders, options.address);
	for (int i = 0; i < options.senders; i++)
	{
		senders[i].sender = i;
		wire_prepare(&senders[i], options.send);
		wire_finish(&senders[i]);
	}

	chores = add_conns(options.chores, options.address);
	for (int i = 0; i < options.chores; i++)
	{
		chores[i].chore = true;
		wire_execute(&chores[i], options.chore_setup, "");
	}

	for (int i = 0; i < options.idle; i++)
	{
		Conn *conn = add_conns(1, options.listen_address);
		char channel[NAME_SIZE];

		snprintf(channel, sizeof(channel), "idle%d", i);
		wire_query(conn, options.listen, channel);

		/* Or its backend would wake ten seconds from now, in some round, to do this. */
		wire_execute(conn, "SELECT pg_stat_force_next_flush()", "");
	}
}

/* The last round trip brings out any notification too many. */
void
clients_disconnect(void)
{
	for (int i = 0; i < conn_count; i++)
	{
		wire_ping(&conns[i]);
		wire_close(&conns[i]);
	}
}
