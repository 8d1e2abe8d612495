/*
 * connection.c
 *	  Talking to the server.  Any error, warning or disconnection that the
 *	  checker did not ask for is a violation.
 */
#include "stress.h"

#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define QUERY_CANCELED "57014"
#define ADMIN_SHUTDOWN "57P01"
#define SERIALIZATION_FAILURE "40001"
#define DIVISION_BY_ZERO "22012"

static void
add_va(Script *script, const char *format, va_list args)
{
	if (script->file == NULL)
		script->file = open_memstream(&script->text, &script->length);
	if (script->file == NULL || vfprintf(script->file, format, args) < 0)
		fail("checker", "out of memory");
}

void
add(Script *script, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_va(script, format, args);
	va_end(args);
}

/* Takes warnings, and errors that arrive while no query runs. */
static void
receive_notice(void *arg, const PGresult *notice)
{
	Connection *connection = arg;
	const char *sqlstate = PQresultErrorField(notice, PG_DIAG_SQLSTATE);

	if (sqlstate != NULL && strcmp(sqlstate, QUERY_CANCELED) == 0)
		connection->wait_cancelled = true;
	else if (sqlstate == NULL || strcmp(sqlstate, ADMIN_SHUTDOWN) != 0)
		fail("unexpected message", "pid %d: %s", connection->pid, PQresultErrorMessage(notice));
}

void
connect_if_needed(Connection *connection)
{
	static const char *const keywords[] = {"dbname", "options", NULL};
	const char *const values[] = {connection->conninfo,
								  "-c commit_siblings=0 -c client_min_messages=warning -c jit=off"
								  " -c statement_timeout=0 -c lock_timeout=0",
								  NULL};

	if (connection->conn != NULL)
		return;
	connection->conn = PQconnectdbParams(keywords, values, true);
	if (PQstatus(connection->conn) != CONNECTION_OK)
		fail("no connection", "%s", PQerrorMessage(connection->conn));
	PQsetNoticeReceiver(connection->conn, receive_notice, connection);
	connection->pid = PQbackendPID(connection->conn);
}

void
disconnect(Connection *connection)
{
	connection->pid = 0;
	PQfinish(connection->conn);
	PQclear(connection->answer);
	connection->conn = NULL;
	connection->answer = NULL;
	connection->stream = NULL;
}

/* A backend keeps its socket until it exits, so its transaction is over. */
static Status
lose(Connection *connection)
{
	if (connection->doomed != connection->pid)
		fail("connection lost", "pid %d: %s", connection->pid, PQerrorMessage(connection->conn));
	counters[COUNT_TERMINATIONS]++;
	disconnect(connection);
	return LOST;
}

/* Records the notifications that libpq has read, and says if there were any. */
static bool
collect(Connection *connection)
{
	PGnotify *notify;
	bool any = false;

	while ((notify = PQnotifies(connection->conn)) != NULL)
	{
		if (connection->stream == NULL)
			fail("stray", "pid %d, which does not listen, got \"%.40s\"", connection->pid,
				 notify->extra);
		record_delivery(connection->stream, notify->relname, notify->extra, notify->be_pid);
		PQfreemem(notify);
		any = true;
	}
	return any;
}

static void
note_error(Connection *connection, const PGresult *result, const char *sql)
{
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	/* libpq's own errors have no code; lose() judges them. */
	if (sqlstate == NULL)
		return;
	if (strcmp(sqlstate, QUERY_CANCELED) == 0)
		counters[COUNT_CANCELS]++;
	else if (strcmp(sqlstate, ADMIN_SHUTDOWN) != 0 &&
			 strcmp(sqlstate, SERIALIZATION_FAILURE) != 0 &&
			 strcmp(sqlstate, DIVISION_BY_ZERO) != 0)
		fail("unexpected error", "pid %d: %s: %sin %.2000s", connection->pid, sqlstate,
			 PQresultErrorMessage(result), sql);
	snprintf(connection->sqlstate, sizeof(connection->sqlstate), "%s", sqlstate);
}

static Status
exchange(Connection *connection, const char *sql)
{
	bool was_in_block = PQtransactionStatus(connection->conn) != PQTRANS_IDLE;
	Status status = PQsendQuery(connection->conn, sql) ? DONE : FAILED;
	PGresult *result;

	while ((result = PQgetResult(connection->conn)) != NULL)
	{
		if (PQresultStatus(result) == PGRES_FATAL_ERROR)
		{
			note_error(connection, result, sql);
			status = FAILED;
		}
		if (PQnfields(result) > 0 && strcmp(PQfname(result, 0), "answer") == 0)
		{
			PQclear(connection->answer);
			connection->answer = result;
		}
		else
			PQclear(result);
	}
	if (PQstatus(connection->conn) != CONNECTION_OK)
		return lose(connection);
	if (collect(connection) && was_in_block &&
		PQtransactionStatus(connection->conn) != PQTRANS_IDLE)
		fail("early", "%s was notified in a transaction block", connection->stream->name);
	return status;
}

/* Runs SQL, and rolls back if it fails.  The rollback can be cancelled too. */
static Status
run_text(Connection *connection, const char *sql)
{
	Status status;

	connect_if_needed(connection);
	PQclear(connection->answer);
	connection->answer = NULL;
	connection->sqlstate[0] = '\0';
	status = exchange(connection, sql);
	while (status == FAILED && PQtransactionStatus(connection->conn) != PQTRANS_IDLE)
	{
		if (exchange(connection, "ROLLBACK") == LOST)
			status = LOST;
	}
	return status;
}

static char *
take_text(Script *script)
{
	char *text;

	if (fclose(script->file) != 0)
		fail("checker", "out of memory");
	text = script->text;
	*script = (Script){0};
	return text;
}

/* Runs a script and leaves it empty. */
Status
run_script(Connection *connection, Script *script)
{
	char *sql = take_text(script);
	Status status = run_text(connection, sql);

	free(sql);
	return status;
}

Status
run(Connection *connection, const char *format, ...)
{
	Script script = {0};
	va_list args;

	va_start(args, format);
	add_va(&script, format, args);
	va_end(args);
	return run_script(connection, &script);
}

/* Runs SQL that may be repeated until it succeeds, reconnecting if need be. */
void
insist(Connection *connection, const char *format, ...)
{
	Script script = {0};
	va_list args;
	char *sql;

	va_start(args, format);
	add_va(&script, format, args);
	va_end(args);
	sql = take_text(&script);
	while (run_text(connection, sql) != DONE)
		continue;
	free(sql);
}

uint64_t
answer(const Connection *connection, int row, int column)
{
	return strtoull(PQgetvalue(connection->answer, row, column), NULL, 10);
}

/* Reads what the server pushes, sending nothing.  FAILED if it is silent. */
Status
await_push(Connection *connection, int milliseconds)
{
	struct pollfd input = {.fd = PQsocket(connection->conn), .events = POLLIN};

	if (poll(&input, 1, milliseconds) <= 0)
		return FAILED;
	if (!PQconsumeInput(connection->conn))
		return lose(connection);
	collect(connection);
	return DONE;
}
