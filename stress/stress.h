/*
 * stress.h
 *	  A stress checker for fastnotify's guarantees.
 *
 * A run is a series of rounds.  In each, a cast of actors (a thread each, with
 * real connections) sends, listens, fetches, takes and disrupts at random, and
 * records what it did and saw.  When the senders have finished, every reader
 * waits, sending nothing, for all that it is owed, so a lost wakeup shows as a
 * timeout.  Then everyone disconnects, the history is checked and forgotten,
 * and the server must be back at its baseline.  The first violation ends the
 * run.
 *
 * The seed fixes each actor's choices; the interleaving is the machine's.
 *
 * Time is a shared counter.  If one event's tick is below another's, it
 * really did happen first.
 *
 * The server must have no other users of fastnotify, and the role must be a
 * superuser.  With fsync on, commits stay in doubt for longer and more races
 * are met.  For readers on a standby, the primary must have "stress_*" in
 * fastnotify.replicate_channels.
 */
#ifndef STRESS_H
#define STRESS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include <libpq-fe.h>

/* The cast */
#define SENDERS 5
#define LISTENERS 10
#define SUBSCRIBERS 4
#define GROUPS 2
#define GROUP_MEMBERS 3
#define POOLS 2 /* subscriptions whose rows are taken */
#define POOL_TAKERS 3

#define FIRST_SUBSCRIBER (SENDERS + LISTENERS)
#define FIRST_MEMBER (FIRST_SUBSCRIBER + SUBSCRIBERS)
#define FIRST_TAKER (FIRST_MEMBER + GROUPS * GROUP_MEMBERS)
#define ACTORS (FIRST_TAKER + POOLS * POOL_TAKERS)

/*
 * The shared channels are named stress_a0 to stress_d3; the letter is the
 * family, which a prefix can select.  The last channel of each family is never
 * the subject of a LISTEN statement.  A NOTIFY that is not accelerated uses only
 * those, since it would reach a LISTEN client through core, outside the one
 * order.  Each listener and subscriber also has a channel of its own, and so has
 * the hermit (see space.c).
 */
#define FAMILIES 4
#define FAMILY_SIZE 4
#define SHARED_CHANNELS (FAMILIES * FAMILY_SIZE)
#define CHANNELS (SHARED_CHANNELS + LISTENERS + SUBSCRIBERS + 1)
#define BROADCAST_CHANNEL 0
#define OWN_CHANNEL(actor) (SHARED_CHANNELS - SENDERS + (actor)->id)
#define HERMIT_CHANNEL (CHANNELS - 1)

/* The prefix after those of the families covers every channel. */
#define PREFIXES (FAMILIES + 1)

typedef uint64_t ChannelSet;

#define ONLY(channel) ((ChannelSet) 1 << (channel))
#define ALL_CHANNELS (ONLY(CHANNELS) - 1)

/* This channel has the longest name, and the one before it has as much of that as LISTEN takes. */
#define LONG_CHANNEL (SHARED_CHANNELS - 1)
#define LONG_NAME 255
#define SHORT_NAME 63

#define NEVER_IN_CORE(channel)                                                                     \
	((channel) < SHARED_CHANNELS && (channel) % FAMILY_SIZE == FAMILY_SIZE - 1)

/* Bounds a round's history, and the array that must not move during it. */
#define MAX_TRANSACTIONS 8192

typedef uint64_t Tick;

#define NEVER UINT64_MAX

/* Appends to a growing array, given as a pointer and its element count. */
#define APPEND(array, count, value)                                                                \
	do                                                                                             \
	{                                                                                              \
		(array) = make_room((array), (count), sizeof(*(array)));                                   \
		(array)[(count)++] = (value);                                                              \
	} while (0)

typedef struct Options
{
	const char *conninfo;
	const char *reader_conninfo;
	bool standby; /* are the readers on a server in recovery? */
	uint64_t seed;
	uint64_t deliveries; /* stop after the round that reaches this */
	int bulk;			 /* most notifications in one statement */
	int timeout;		 /* seconds of waiting that count as a hang */
} Options;

/* What a run has exercised.  main.c has the names. */
typedef enum Counter
{
	COUNT_DELIVERIES,
	COUNT_FETCHED,
	COUNT_GROUP_DELIVERIES,
	COUNT_DURABLE_DELIVERIES,
	COUNT_TAKEN,
	COUNT_TAKEN_AGAIN,
	COUNT_TAKEN_IN_ORDER,
	COUNT_RETRIED,
	COUNT_REVIVED,
	COUNT_COURIER_DELIVERIES,
	COUNT_LARGE_PAYLOADS,
	COUNT_COMMITS,
	COUNT_ABORTS,
	COUNT_SAVEPOINT_ROLLBACKS,
	COUNT_SERIALIZATION_FAILURES,
	COUNT_CANCELS,
	COUNT_TERMINATIONS,
	COUNT_COURIER_TERMINATIONS,
	COUNT_LISTEN_CHANGES,
	COUNT_UNDONE_LISTENS,
	COUNT_VISIBILITY_PROBES,
	COUNT_SPILLS_SEEN,
	COUNT_OPERATOR_COMMANDS,
	COUNTERS
} Counter;

typedef enum Outcome
{
	ABORTED,
	COMMITTED,
	UNKNOWN /* the connection ended during the commit */
} Outcome;

/* A notification, known by its index in its transaction: its key. */
typedef struct Message
{
	uint32_t length;
	uint8_t channel;
	bool staged; /* is its key in Transaction.expected? */
} Message;

/*
 * A sending transaction.  Its sender writes it, and has settled all but
 * the fields below commit_begin before it sets that.  Readers look at those
 * only after the senders have finished, except that they may set commit_end.
 */
typedef struct Transaction
{
	uint32_t id; /* unique in the run, and rising for each actor */
	int actor;
	int pid;
	bool writes; /* does it store its id in stress_progress? */
	Message *messages;
	size_t message_count;
	uint32_t *expected; /* the keys that a listener to all channels gets */
	size_t expected_count;
	ChannelSet channels;
	_Atomic Tick commit_begin; /* 0 until the commit is requested */

	_Atomic Tick commit_end; /* when anyone first knew that it had ended */
	Tick answered;			 /* when its sender knew */
	Outcome outcome;
	uint32_t saw; /* a transaction whose row it read, or 0 */
} Transaction;

typedef struct Delivery
{
	uint32_t transaction; /* id */
	uint32_t key;
} Delivery;

/* For each actor, the newest of its writing transactions in some set. */
typedef struct Progress
{
	uint32_t newest[ACTORS];
} Progress;

/* When a statement that listens or subscribes ran, and what was visible just after it. */
typedef struct Listen
{
	Tick begin;
	Tick end;
	Progress snapshot;
} Listen;

/* The time between two commits that change what a reader listens to. */
typedef struct Phase
{
	ChannelSet channels;
	size_t position;		  /* deliveries before it */
	bool in_block;			  /* was the reader in a transaction block at that position? */
	Tick block_begin;		  /* before that block's BEGIN was sent, or 0 */
	Listen listens[CHANNELS]; /* for the channels that the phase before lacks */
} Phase;

/* A listener can be interested in a channel in two ways, or in a prefix. */
#define INTERESTS (2 * CHANNELS + PREFIXES)

/*
 * What a listener listens to, in the course of a transaction.  That is sent to
 * the server in numbered steps.  Step 0 stands for "never", and EARLIER_STEP for
 * an earlier transaction.
 */
#define EARLIER_STEP 1

typedef struct Interests
{
	bool uses_functions;
	bool uses_statements;
	uint8_t step;			  /* the one that is being composed */
	uint8_t since[INTERESTS]; /* the step since which each interest has lasted */
	uint8_t first[CHANNELS];  /* the first step that listened on each channel */
} Interests;

/* All that one connection, subscription or group member received, in order. */
typedef struct Stream
{
	char name[48];
	bool is_durable; /* and so has an order of its own */
	Delivery *deliveries;
	size_t count;
	Phase *phases;
	size_t phase_count;
	Progress heard;
	uint32_t last_writer; /* the last writing transaction received, or 0 */
	struct Stream *next;
} Stream;

/* The work of a worker group, or of the takers of a subscription. */
typedef struct Share
{
	ChannelSet channels;
	Stream received; /* by all of them, in no order; share.c locks it */
	atomic_bool complete;
} Share;

typedef struct Connection
{
	const char *conninfo;
	PGconn *conn;		 /* NULL until first used, and after it is lost */
	atomic_int pid;		 /* 0 unless ready for use */
	atomic_int doomed;	 /* the last pid that the saboteur terminated */
	Stream *stream;		 /* takes pushed notifications; NULL if none are due */
	PGresult *answer;	 /* the last result whose first column is "answer" */
	char sqlstate[6];	 /* of the last error */
	bool wait_cancelled; /* has it been warned that its own notifications will be late? */
} Connection;

typedef enum Status
{
	DONE,
	FAILED, /* for an expected reason; the connection is idle again */
	LOST
} Status;

typedef struct Actor
{
	int id;
	uint64_t random;
	pthread_t thread;
	bool spared; /* never terminated */
	Connection main;
	Connection side; /* to the primary, and left alone by the saboteur */
} Actor;

/* SQL being put together, to be sent as one query. */
typedef struct Script
{
	char *text;
	size_t length;
	FILE *file;
} Script;

typedef struct Round
{
	int number;
	int transactions_per_sender;
	bool bulky;		   /* has large transactions and payloads */
	bool crowded;	   /* has broadcasts and private messages, for readers that stall */
	bool alike;		   /* readers have nearly all shared channels, which thus form bundles */
	bool durable;	   /* has durable subscriptions, which make senders write */
	bool ordered;	   /* the durable pool keeps each channel in order */
	bool operated;	   /* has an operator at work on the extension's tables */
	bool lossy_groups; /* group members may be terminated */
	Actor actors[ACTORS];
	pthread_barrier_t readers_ready; /* readers and the main thread */
	pthread_barrier_t sending_over;	 /* readers only */
	atomic_bool stopping;
	atomic_bool prefix_used[PREFIXES];
	_Atomic uint64_t bytes_sent[CHANNELS];
} Round;

/* main.c */
extern Options options;
extern Round this_round;
extern _Atomic uint64_t counters[COUNTERS];

/* util.c */
extern void fail(const char *kind, const char *format, ...)
	__attribute__((noreturn, format(printf, 2, 3)));
extern void *allocate(size_t count, size_t size);
extern void *make_room(void *array, size_t count, size_t size);
extern uint32_t random_below(Actor *actor, uint32_t bound);
extern uint32_t random_size(Actor *actor, uint32_t most);
extern bool one_in(Actor *actor, uint32_t odds);
extern void nap(Actor *actor, uint32_t most_microseconds);
extern void start_thread(Actor *actor, void *(*role)(void *), void *arg);
extern double seconds(void);

/* connection.c */
extern void add(Script *script, const char *format, ...) __attribute__((format(printf, 2, 3)));
extern Status run_script(Connection *connection, Script *script);
extern Status run(Connection *connection, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
extern void insist(Connection *connection, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
extern uint64_t answer(const Connection *connection, int row, int column);
extern Status await_push(Connection *connection, int milliseconds);
extern void connect_if_needed(Connection *connection);
extern void disconnect(Connection *connection);

/* channels.c */
extern char channel_names[CHANNELS][LONG_NAME + 1];
extern const char *const prefix_names[PREFIXES];
extern void name_channels(void);
extern ChannelSet prefix_channels(int prefix);
extern int channel_to_read(Actor *actor);
extern int channel_to_notify(Actor *actor);
extern void add_channel_array(Script *script, ChannelSet channels);

/* history.c */
extern Tick tick(void);
extern Transaction *new_transaction(Actor *actor);
extern size_t transaction_count(void);
extern Transaction *transaction_at(size_t index);
extern size_t index_of(uint32_t id);
extern Transaction *find_transaction(uint32_t id);
extern void note_ended(Transaction *transaction);
extern Stream *new_stream(const char *kind, const Actor *actor);
extern const Stream *all_streams(void);
extern void record_delivery(Stream *stream, const char *channel, const char *payload, int pid);
extern void forget_history(void);

/* compose.c */
extern void compose_sends(Actor *actor, Transaction *transaction, Script *script);
extern void compose_single(Transaction *transaction, int channel, Script *script);

/* interests.c */
extern Interests begin_changes(const Interests *committed);
extern void compose_listen_on(Actor *actor, Interests *interests, int channel, Script *script);
extern void compose_listen(Actor *actor, Interests *interests, Script *script);
extern void compose_unlisten_from(Interests *interests, int channel, Script *script);
extern void compose_unlisten(Actor *actor, Interests *interests, Script *script);
extern void describe_phase(Phase *phase, const Interests *interests, const Listen *steps);

/* sender.c */
extern Status commit(Actor *actor, Transaction *transaction, Script *script);
extern void *sender_main(void *arg);

/* reader.c */
extern Status run_listens(Connection *connection, Script *script, Listen *listen);
extern Status probe_visibility(Connection *connection, Stream *stream);
extern int record_rows(const Connection *connection, Stream *stream);
extern Status dawdle(Actor *actor);
extern void expect_in_time(const Stream *stream, const Transaction *due, double since);

/* listener.c, subscriber.c, saboteur.c, operator.c */
extern void *listener_main(void *arg);
extern void *subscriber_main(void *arg);
extern void subscribe_hermit(void);
extern void settle_hermit(void);
extern void *saboteur_main(void *arg);
extern void *operator_main(void *arg);

/* group.c */
extern void *member_main(void *arg);
extern void reset_groups(void);

/* taker.c */
extern void *taker_main(void *arg);
extern void reset_pools(void);

/* share.c */
extern const Transaction *check_share(Share *share);
extern void hand_in(Share *share, Stream *stream);
extern void reset_share(Share *share, Counter counter);

/* space.c */
extern void count_as_sent(const Transaction *transaction);
extern void check_space(Connection *connection);
extern void await_space(Connection *connection, ChannelSet channels);

/* check_stream.c, check_order.c */
extern const Transaction *check_stream(const Stream *stream);
extern void check_order(void);

#endif
