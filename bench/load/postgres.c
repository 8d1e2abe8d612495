/*
 * postgres.c
 *	  Connections to PostgreSQL, through libpq's asynchronous interface.
 *
 * A row of three columns (cursor, channel, payload) counts as an arrival, just
 * as a notification does.
 */
#include <libpq-fe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ledger.h"
#include "wire.h"

#define TEXT_OID 25

static const struct
{
	const char *name;
	const char *const *sql;
	int parameters; /* all of type text, used or not */
} statements[] = {
	[SEND] = {"send", &options.send, 2},
	[FETCH] = {"fetch", &options.fetch, 1},
	[WAIT] = {"wait", &options.wait, 1},
	[CHORE] = {"chore", &options.chore, 0},
	[CHORE_UNDO] = {"chore_undo", &options.chore_undo, 0},
};

static bool simple;

/* The text of the statement that is being put together. */
static char *text;
static size_t text_length;

static void
check(const Conn *conn, bool succeeded)
{
	if (!succeeded)
		die("%s", PQerrorMessage(conn->client));
}

static void
append(const char *data, size_t length)
{
	static size_t capacity;

	if (text_length + length >= capacity)
	{
		capacity = 2 * (text_length + length + 1);
		text = resize(text, capacity);
	}
	memcpy(text + text_length, data, length);
	text_length += length;
	text[text_length] = '\0';
}

/* Appends a statement, with $1 and $2 replaced as they are. */
static void
append_filled(const char *sql, const char *first, const char *second)
{
	const char *mark;

	while ((mark = strchr(sql, '$')) != NULL)
	{
		const char *value = mark[1] == '1' ? first : second;

		append(sql, mark - sql);
		append(value, strlen(value));
		sql = mark + 2;
	}
	append(sql, strlen(sql));
}

static const char *
filled(const char *sql, const char *first, const char *second)
{
	text_length = 0;
	append_filled(sql, first, second);
	return text;
}

static void
postgres_open(Conn *conn, const char *address)
{
	static const char *const keys[] = {"host", "port", "sslmode", "gssencmode", "options", NULL};
	bool local = address[0] == '/';
	char *directory = local ? strndup(address, strrchr(address, '/') - address) : NULL;
	const char *values[] = {local ? directory : "127.0.0.1",
							local ? strrchr(address, '.') + 1 : address,
							options.tls ? "require" : "disable",
							"disable",
							options.settings,
							NULL};

	simple = strcmp(options.protocol, "simple") == 0;
	conn->client = PQconnectdbParams(keys, values, false);
	free(directory);
	check(conn, PQstatus(conn->client) == CONNECTION_OK);
	conn->fd = PQsocket(conn->client);
	conn->pid = PQbackendPID(conn->client);
}

static void
postgres_close(Conn *conn)
{
	PQfinish(conn->client);
}

static void
postgres_query(Conn *conn, const char *sql)
{
	check(conn, PQsendQuery(conn->client, sql));
	conn->replies_due++;
}

static void
postgres_listen(Conn *conn, const char *const *channels, int count)
{
	text_length = 0;
	for (int i = 0; i < count; i++)
	{
		append_filled(options.listen, channels[i], "");
		append(";", 1);
	}
	postgres_query(conn, text);
}

static void
postgres_prepare(Conn *conn, Statement statement, const char *channel)
{
	static const Oid types[] = {TEXT_OID, TEXT_OID};
	const char *sql = *statements[statement].sql;
	int parameters = statements[statement].parameters;
	PGresult *result;

	if (simple || sql[0] == '\0')
		return;
	result = PQprepare(conn->client, statements[statement].name,
					   parameters ? sql : filled(sql, channel, ""), parameters, types);
	check(conn, PQresultStatus(result) == PGRES_COMMAND_OK);
	PQclear(result);
}

static void
postgres_start(Conn *conn, Statement statement, const char *first, const char *second)
{
	const char *values[] = {first, second};

	if (simple)
		check(conn, PQsendQuery(conn->client, filled(*statements[statement].sql, first, second)));
	else
		check(conn, PQsendQueryPrepared(conn->client, statements[statement].name,
										statements[statement].parameters, values, NULL, NULL, 0));
	conn->last = statement;
	conn->replies_due++;
}

static void
take_result(Conn *conn, const PGresult *result, int64_t now)
{
	if (PQresultStatus(result) == PGRES_FATAL_ERROR)
		die("%s", PQresultErrorMessage(result));
	conn->rows = PQntuples(result);
	if (conn->rows == 0 || conn->last == WAIT)
		return;
	if (options.fetch[0] && conn->listener >= 0)
		snprintf(conn->cursor, sizeof(conn->cursor), "%s", PQgetvalue(result, conn->rows - 1, 0));
	for (int i = 0; PQnfields(result) == 3 && i < conn->rows; i++)
		ledger_arrived(conn->listener < 0 ? 0 : conn->listener, PQgetvalue(result, i, 1),
					   PQgetvalue(result, i, 2), PQgetlength(result, i, 2), now);
}

static int64_t
postgres_receive(Conn *conn)
{
	PGnotify *notification;
	int64_t now;

	check(conn, PQconsumeInput(conn->client));
	now = clock_ns();
	while (conn->replies_due > 0 && !PQisBusy(conn->client))
	{
		PGresult *result = PQgetResult(conn->client);

		if (result == NULL)
			conn->replies_due--;
		else
			take_result(conn, result, now);
		PQclear(result);
	}
	while ((notification = PQnotifies(conn->client)) != NULL)
	{
		ledger_arrived(conn->listener, notification->relname, notification->extra,
					   strlen(notification->extra), now);
		PQfreemem(notification);
	}
	return now;
}

const Wire postgres_wire = {
	.open = postgres_open,
	.close = postgres_close,
	.listen = postgres_listen,
	.query = postgres_query,
	.prepare = postgres_prepare,
	.start = postgres_start,
	.receive = postgres_receive,
};
