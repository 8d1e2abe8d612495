/*
 * wire.h
 *	  Just enough of PostgreSQL's and Redis's protocols to generate load.
 */
#ifndef BENCH_WIRE_H
#define BENCH_WIRE_H

#include "stream.h"

typedef struct Buffer
{
	char *data;
	size_t length;
	size_t capacity;
} Buffer;

typedef struct Conn
{
	Stream stream;
	int pid;		  /* of the backend */
	int sender;		  /* its index as a sender, or -1 */
	int listener;	  /* its index as a listener, or -1 */
	bool chore;		  /* repeats options.chore */
	bool undo_next;	  /* its next chore is options.chore_undo */
	bool prepared[2]; /* for wire_repeat() */
	int replies_due;  /* statements written and not yet answered */
	int64_t sent_id;  /* the send in flight, or 0 */
	char cursor[64];  /* first column of the latest row */
	Buffer in;
} Conn;

extern void wire_init(void);
extern void wire_open(Conn *conn, const char *address);
extern void wire_close(Conn *conn);

/* These queue a request; wire_flush() writes all that is queued at once. */
extern void wire_prepare(Conn *conn, const char *sql);
extern void wire_query(Conn *conn, const char *sql, const char *channel);
extern void wire_send(Conn *conn, const char *first, const char *second, size_t second_length);
extern void wire_repeat(Conn *conn, int number, const char *sql, const char *channel);
extern void wire_flush(Conn *conn);

/* Reads once, and reports each arrival to the ledger.  Returns the time of the read. */
extern int64_t wire_receive(Conn *conn);

/* Flushes, and reads until every request is answered. */
extern void wire_finish(Conn *conn);

/* Runs a query to its end. */
extern void wire_execute(Conn *conn, const char *sql, const char *channel);

/* Makes a round trip, so that whatever the server had written has been seen. */
extern void wire_ping(Conn *conn);

#endif
