/*
 * clients.c
 *	  The generator's connections, by what they do.
 */
#include "clients.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

/* LISTENs in one write: few enough for their replies to fit the socket. */
#define LISTENS_PER_WRITE 50

const Wire *wire;
Conn *conns;
int conn_count;
Conn *listeners;
Conn *senders;
Conn *chores;
char (*channel_names)[NAME_SIZE];

/* Reads until every request is answered. */
void
client_finish(Conn *conn)
{
	while (conn->replies_due > 0)
	{
		poll(&(struct pollfd){conn->fd, POLLIN, 0}, 1, -1);
		wire->receive(conn);
	}
}

void
client_execute(Conn *conn, const char *sql)
{
	client_finish(conn);
	wire->query(conn, sql);
	client_finish(conn);
}

void
client_listen(Conn *conn, const char *channel)
{
	wire->listen(conn, &channel, 1);
	client_finish(conn);
}

/* Returns the channel that a chore works on, valid until the next call. */
const char *
chore_channel(const Conn *conn)
{
	static char channel[NAME_SIZE];

	snprintf(channel, sizeof(channel), "chore%d_%d", (int) (conn - chores), conn->renamings);
	return channel;
}

static Conn *
add_conns(int count, const char *address)
{
	Conn *first = &conns[conn_count];

	for (int i = 0; i < count; i++)
	{
		Conn *conn = &conns[conn_count++];

		conn->sender = conn->listener = -1;
		wire->open(conn, address);
	}
	return first;
}

/* Listeners share out the channels; if they outnumber them, each takes one. */
static void
start_listening(Conn *conn, int index)
{
	const char *channels[LISTENS_PER_WRITE];
	int count = 0;

	conn->listener = index;
	for (int i = index % options.channels; i < options.channels; i += options.listeners)
	{
		channels[count++] = channel_names[i];
		if (count == LISTENS_PER_WRITE || i + options.listeners >= options.channels)
		{
			wire->listen(conn, channels, count);
			client_finish(conn);
			count = 0;
		}
	}
	if (options.fetch[0])
	{
		wire->prepare(conn, FETCH, "");
		wire->prepare(conn, WAIT, "");
	}
}

void
clients_connect(bool senders_listen)
{
	wire = strcmp(options.protocol, "redis") == 0 ? &redis_wire : &postgres_wire;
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
		wire->prepare(&senders[i], SEND, "");
	}

	chores = add_conns(options.chores, options.address);
	for (int i = 0; i < options.chores; i++)
	{
		chores[i].chore = true;
		client_execute(&chores[i], options.chore_setup);
		wire->prepare(&chores[i], CHORE, chore_channel(&chores[i]));
		wire->prepare(&chores[i], CHORE_UNDO, chore_channel(&chores[i]));
	}

	for (int i = 0; i < options.idle; i++)
	{
		Conn *conn = add_conns(1, options.listen_address);
		char channel[NAME_SIZE];

		snprintf(channel, sizeof(channel), "idle%d", i);
		client_listen(conn, channel);

		/* Or its backend would wake ten seconds from now, in some round, to do this. */
		client_execute(conn, "SELECT pg_stat_force_next_flush()");
	}
}

/* The last round trip brings out any notification too many. */
void
clients_disconnect(void)
{
	for (int i = 0; i < conn_count; i++)
	{
		client_execute(&conns[i], "");
		wire->close(&conns[i]);
	}
}
