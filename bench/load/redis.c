/*
 * redis.c
 *	  Connections to Redis over a Unix socket, with just enough of its protocol for pub/sub.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "ledger.h"
#include "wire.h"

/* Bounds a request and a reply. */
#define BUFFER_SIZE 16384

typedef struct Input
{
	size_t length;
	char data[BUFFER_SIZE];
} Input;

static void
redis_open(Conn *conn, const char *address)
{
	struct sockaddr_un peer = {.sun_family = AF_UNIX};

	snprintf(peer.sun_path, sizeof(peer.sun_path), "%s", address);
	conn->fd = socket(AF_UNIX, SOCK_STREAM, 0);
	if (connect(conn->fd, (struct sockaddr *) &peer, sizeof(peer)) != 0)
		die("could not connect to %s: %s", address, strerror(errno));
	conn->client = allocate(1, sizeof(Input));
}

static void
redis_close(Conn *conn)
{
	close(conn->fd);
	free(conn->client);
}

/* Writes an inline command.  No channel or payload here needs quoting. */
static void
request(Conn *conn, const char *command, const char *first, const char *second)
{
	char line[BUFFER_SIZE];
	int length = snprintf(line, sizeof(line), "%s %s %s\r\n", command, first, second);

	if (length >= BUFFER_SIZE || send(conn->fd, line, length, MSG_NOSIGNAL) != length)
		die("could not write to Redis");
	conn->replies_due++;
}

static void
redis_listen(Conn *conn, const char *const *channels, int count)
{
	for (int i = 0; i < count; i++)
		request(conn, "SUBSCRIBE", channels[i], "");
}

static void
redis_query(Conn *conn, const char *sql)
{
	if (sql[0] != '\0')
		die("Redis cannot run \"%s\"", sql);
	request(conn, "PING", "", "");
}

static void
redis_prepare(Conn *conn, Statement statement, const char *channel)
{
	(void) conn;
	(void) channel;
	if (statement != SEND)
		die("Redis can only publish");
}

static void
redis_start(Conn *conn, Statement statement, const char *first, const char *second)
{
	request(conn, "PUBLISH", first, second);
	conn->last = statement;
}

/*
 * Handles the reply at data, and returns its size, or 0 if it is incomplete.
 * A reply is one line, or an array of up to three values.
 */
static size_t
parse(Conn *conn, const char *data, size_t available, int64_t now)
{
	const char *end = data + available;
	const char *next = data;
	const char *values[4] = {0};
	long length = 0;
	int count = 1;

	for (int i = 0; i < count; i++)
	{
		const char *line = next;

		if (line >= end || (next = memchr(line, '\n', end - line)) == NULL)
			return 0;
		values[i] = ++next;
		length = atol(line + 1);
		if (line[0] == '$')
			next += length + 2;
		else if (line[0] == '*' && i == 0 && length <= 3)
			count += (int) length;
		else if (line[0] != ':' && line[0] != '+')
			die("Redis says: %.*s", (int) (next - line), line);
	}
	if (next > end)
		return 0;
	if (count == 4 && strncmp(values[1], "message", 7) == 0)
		ledger_arrived(conn->listener, values[2], values[3], length, now);
	else
		conn->replies_due--;
	return next - data;
}

static int64_t
redis_receive(Conn *conn)
{
	Input *in = conn->client;
	ssize_t count = recv(conn->fd, in->data + in->length, BUFFER_SIZE - in->length, MSG_DONTWAIT);
	int64_t now;
	size_t done = 0;
	size_t size;

	if (count == 0 || (count < 0 && errno != EAGAIN))
		die("Redis closed a connection");
	now = clock_ns();
	if (count < 0)
		return now;
	in->length += count;
	while ((size = parse(conn, in->data + done, in->length - done, now)) > 0)
		done += size;
	in->length -= done;
	memmove(in->data, in->data + done, in->length);
	return now;
}

const Wire redis_wire = {
	.open = redis_open,
	.close = redis_close,
	.listen = redis_listen,
	.query = redis_query,
	.prepare = redis_prepare,
	.start = redis_start,
	.receive = redis_receive,
};
