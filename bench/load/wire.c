/*
 * wire.c
 *	  Just enough of PostgreSQL's and Redis's protocols to generate load.
 *
 * The generator shares the processors with the server, so a statement costs it
 * one write, one read and no allocation.
 *
 * A row of three columns (cursor, channel, payload) counts as an arrival, just
 * as a NotificationResponse does.
 */
#include "wire.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ledger.h"

#define READ_SIZE (256 * 1024)
#define PROTOCOL_3_0 0x30000
#define TLS_REQUEST 80877103
#define TEXT_OID 25

#define PUT_LITERAL(text) put(text, sizeof(text) - 1)

static Buffer out;
static bool redis;
static bool simple;

static void
reserve(Buffer *buffer, size_t room)
{
	if (buffer->length + room > buffer->capacity)
	{
		buffer->capacity = 2 * (buffer->length + room);
		buffer->data = resize(buffer->data, buffer->capacity);
	}
}

static void
put(const void *data, size_t length)
{
	reserve(&out, length);
	memcpy(out.data + out.length, data, length);
	out.length += length;
}

static void
put_string(const char *text)
{
	put(text, strlen(text) + 1);
}

static void
put_int32(uint32_t value)
{
	value = htonl(value);
	put(&value, 4);
}

static uint32_t
get_int32(const char *data)
{
	uint32_t value;

	memcpy(&value, data, 4);
	return ntohl(value);
}

static void
put_bulk(const char *data, size_t length)
{
	char header[24];

	put(header, snprintf(header, sizeof(header), "$%zu\r\n", length));
	put(data, length);
	PUT_LITERAL("\r\n");
}

/* Starts a message, of no type if that is 0.  Pass the result to end_message(). */
static size_t
begin_message(char type)
{
	if (type)
		put(&type, 1);
	put_int32(0);
	return out.length - 4;
}

static void
end_message(size_t start)
{
	uint32_t length = htonl(out.length - start);

	memcpy(out.data + start, &length, 4);
}

static void
put_sync(Conn *conn)
{
	end_message(begin_message('S'));
	conn->replies_due++;
}

/* A statement, with $1 and $2 replaced as they are. */
static void
put_filled(const char *sql, const char *first, const char *second, size_t second_length)
{
	const char *mark;

	while ((mark = strchr(sql, '$')) != NULL)
	{
		put(sql, mark - sql);
		if (mark[1] == '1')
			put(first, strlen(first));
		else
			put(second, second_length);
		sql = mark + 2;
	}
	put_string(sql);
}

static void
put_query(const char *sql, const char *first, const char *second, size_t second_length)
{
	size_t start = begin_message('Q');

	put_filled(sql, first, second, second_length);
	end_message(start);
}

static void
put_execute(Conn *conn)
{
	size_t start = begin_message('E');

	put_string("");
	put_int32(0);
	end_message(start);
	put_sync(conn);
}

void
wire_init(void)
{
	redis = strcmp(options.protocol, "redis") == 0;
	simple = strcmp(options.protocol, "simple") == 0;
}

void
wire_open(Conn *conn, const char *address)
{
	size_t start;

	stream_open(&conn->stream, address);
	if (redis)
		return;
	if (options.tls)
	{
		put_int32(8);
		put_int32(TLS_REQUEST);
		wire_flush(conn);
		stream_start_tls(&conn->stream);
	}
	start = begin_message(0);
	put_int32(PROTOCOL_3_0);
	PUT_LITERAL("user\0postgres\0options\0");
	put_string(options.settings);
	put_string("");
	end_message(start);
	conn->replies_due++;
	wire_finish(conn);
}

void
wire_close(Conn *conn)
{
	if (!redis)
	{
		end_message(begin_message('X'));
		wire_flush(conn);
	}
	stream_close(&conn->stream);
}

/* Prepares what wire_send() executes.  It has two text parameters, used or not. */
void
wire_prepare(Conn *conn, const char *sql)
{
	size_t start;

	if (redis || simple)
		return;
	start = begin_message('P');
	put_string("s");
	put_string(sql);
	PUT_LITERAL("\0\2");
	put_int32(TEXT_OID);
	put_int32(TEXT_OID);
	end_message(start);
	put_sync(conn);
}

/* All that Redis is ever asked this way is to subscribe. */
void
wire_query(Conn *conn, const char *sql, const char *channel)
{
	if (redis)
	{
		PUT_LITERAL("*2\r\n$9\r\nSUBSCRIBE\r\n");
		put_bulk(channel, strlen(channel));
	}
	else
		put_query(sql, channel, "", 0);
	conn->replies_due++;
}

void
wire_send(Conn *conn, const char *first, const char *second, size_t second_length)
{
	if (redis)
	{
		PUT_LITERAL("*3\r\n$7\r\nPUBLISH\r\n");
		put_bulk(first, strlen(first));
		put_bulk(second, second_length);
		conn->replies_due++;
	}
	else if (simple)
	{
		put_query(options.send, first, second, second_length);
		conn->replies_due++;
	}
	else
	{
		size_t start = begin_message('B');

		/* the unnamed portal, statement "s", text format, two values */
		PUT_LITERAL("\0s\0\0\0\0\2");
		put_int32(strlen(first));
		put(first, strlen(first));
		put_int32(second_length);
		put(second, second_length);
		PUT_LITERAL("\0\0");
		end_message(start);
		put_execute(conn);
	}
}

/* Runs a statement that is prepared on its first use, unless the protocol is simple. */
void
wire_repeat(Conn *conn, int number, const char *sql, const char *channel)
{
	char name[] = {(char) ('0' + number), '\0'};
	size_t start;

	if (simple)
	{
		wire_query(conn, sql, channel);
		return;
	}
	if (!conn->prepared[number])
	{
		start = begin_message('P');
		put_string(name);
		put_filled(sql, channel, "", 0);
		PUT_LITERAL("\0\0");
		end_message(start);
		conn->prepared[number] = true;
	}
	start = begin_message('B');
	put_string("");
	put_string(name);
	PUT_LITERAL("\0\0\0\0\0\0");
	end_message(start);
	put_execute(conn);
}

void
wire_flush(Conn *conn)
{
	stream_write(&conn->stream, out.data, out.length);
	out.length = 0;
}

static void
parse_row(Conn *conn, const char *body, int64_t now)
{
	const char *values[3];
	uint32_t lengths[3];
	int columns = body[1];
	const char *next = body + 2;

	if (columns != 1 && columns != 3)
		return;
	for (int i = 0; i < columns; i++)
	{
		lengths[i] = get_int32(next) == UINT32_MAX ? 0 : get_int32(next);
		values[i] = next + 4;
		next += 4 + lengths[i];
	}
	if (lengths[0] < sizeof(conn->cursor))
	{
		memcpy(conn->cursor, values[0], lengths[0]);
		conn->cursor[lengths[0]] = '\0';
	}

	/* The high byte of the payload's length ends the channel's name. */
	if (columns == 3)
		ledger_arrived(conn->listener < 0 ? 0 : conn->listener, values[1], values[2], lengths[2],
					   now);
}

/* Handles the message at data, and returns its size, or 0 if it is incomplete. */
static size_t
parse_postgres(Conn *conn, const char *data, size_t available, int64_t now)
{
	const char *body = data + 5;
	size_t size;

	if (available < 5 || (size = 1 + (size_t) get_int32(data + 1)) > available)
		return 0;
	if (data[0] == 'A')
	{
		const char *payload = body + 4 + strlen(body + 4) + 1;

		ledger_arrived(conn->listener, body + 4, payload, data + size - 1 - payload, now);
	}
	else if (data[0] == 'Z')
		conn->replies_due--;
	else if (data[0] == 'D')
		parse_row(conn, body, now);
	else if (data[0] == 'K')
		conn->pid = (int) get_int32(body);
	else if (data[0] == 'R' && get_int32(body) != 0)
		die("the server asks for a password");
	else if (data[0] == 'E')
	{
		while (*body && *body != 'M')
			body += strlen(body) + 1;
		die("the server says: %s", body + 1);
	}
	return size;
}

/* The same for Redis, whose replies here are one line, or an array of up to three values. */
static size_t
parse_redis(Conn *conn, const char *data, size_t available, int64_t now)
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

int64_t
wire_receive(Conn *conn)
{
	Buffer *in = &conn->in;
	size_t done = 0;
	size_t size;
	int64_t now;

	do
	{
		reserve(in, READ_SIZE);
		in->length += stream_read(&conn->stream, in->data + in->length, READ_SIZE);
	} while (stream_has_more(&conn->stream));

	now = clock_ns();
	do
	{
		size =
			(redis ? parse_redis : parse_postgres)(conn, in->data + done, in->length - done, now);
		done += size;
	} while (size > 0);
	in->length -= done;
	if (done > 0)
		memmove(in->data, in->data + done, in->length);
	return now;
}

void
wire_finish(Conn *conn)
{
	wire_flush(conn);
	while (conn->replies_due > 0)
		wire_receive(conn);
}

void
wire_execute(Conn *conn, const char *sql, const char *channel)
{
	wire_query(conn, sql, channel);
	wire_finish(conn);
}

void
wire_ping(Conn *conn)
{
	if (redis)
	{
		PUT_LITERAL("PING\r\n");
		conn->replies_due++;
	}
	else
		put_sync(conn);
	wire_finish(conn);
}
