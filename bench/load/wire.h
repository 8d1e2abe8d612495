/*
 * wire.h
 *	  A connection, and what the generator asks of the client library behind it.
 */
#ifndef BENCH_WIRE_H
#define BENCH_WIRE_H

#include "common.h"

/* The statements that a connection repeats.  Each is prepared unless the protocol is simple. */
typedef enum Statement
{
	SEND,
	FETCH,
	WAIT,
	CHORE,
	CHORE_UNDO
} Statement;

typedef struct Conn
{
	void *client; /* the client library's own state */
	int fd;
	int pid;		 /* of the backend */
	int sender;		 /* its index as a sender, or -1 */
	int listener;	 /* its index as a listener, or -1 */
	bool chore;		 /* repeats options.chore */
	int renamings;	 /* how often its chore has gone on to a fresh channel */
	Statement last;	 /* the latest that it started */
	int replies_due; /* requests written and not yet answered */
	int64_t sent_id; /* the send in flight, or 0 */
	int rows;		 /* in the latest result */
	char cursor[64]; /* first column of the latest row */
} Conn;

/* A client library.  Any failure ends the program. */
typedef struct Wire
{
	/* Connects to a socket's path, or to a port on 127.0.0.1. */
	void (*open)(Conn *conn, const char *address);
	void (*close)(Conn *conn);

	/* Starts to listen on these channels. */
	void (*listen)(Conn *conn, const char *const *channels, int count);

	/* Starts a statement that is not repeated.  An empty one only makes a round trip. */
	void (*query)(Conn *conn, const char *sql);

	/* Readies a statement for start(), and waits for that.  A chore's $1 is set here. */
	void (*prepare)(Conn *conn, Statement statement, const char *channel);

	/* Starts a statement with its $1 and $2. */
	void (*start)(Conn *conn, Statement statement, const char *first, const char *second);

	/* Reads once without waiting, and reports each arrival to the ledger.  Returns the time. */
	int64_t (*receive)(Conn *conn);
} Wire;

extern const Wire postgres_wire;
extern const Wire redis_wire;

#endif
