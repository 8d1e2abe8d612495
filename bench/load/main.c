/*
 * main.c
 *	  The load generator: one thread, many connections.
 *
 * It connects, prints a line of JSON, and then answers each command on its
 * standard input with another, so that all rounds use the same connections:
 *
 *	run SECONDS COUNT	send for that long, or COUNT statements if that is not 0,
 *						and wait for the last arrival
 *	hold SECONDS COUNT	send likewise, while the listeners sit in a transaction
 *						or do not fetch
 *	drain 0 0			let them go on, and wait for the last arrival
 *	expect 0 COUNT		wait until COUNT from another program have arrived
 *
 * At the end of input it makes sure that nothing more arrives.  Any miscount
 * ends it with a message and status 1.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "clients.h"
#include "ledger.h"

#define MAX_EVENTS 256

/* A run fails after this long without a commit or an arrival. */
#define PATIENCE_NS (60 * NS_PER_SECOND)

/* A prime, so that stepping by it visits every channel. */
#define CHANNEL_STEP 7919

/* An eager sender is served again after this many other connections. */
#define EAGER_EVENTS 4

typedef enum Mode
{
	FLOOD,
	EAGER,
	LOCKSTEP,
	PINGPONG,
	PACED,
	CONNECT,
	MODE_COUNT
} Mode;

static const char *const mode_names[MODE_COUNT] = {"flood",	   "eager", "lockstep",
												   "pingpong", "paced", "connect"};

/* The command being served. */
static struct
{
	int64_t start;
	int64_t deadline;
	int64_t limit;		  /* of statements, or 0 */
	int64_t statements;	  /* begun so far */
	int64_t progress;	  /* time of the latest commit or arrival */
	int64_t chores;		  /* finished so far */
	int64_t chores_until; /* when the latest finished */
	int busy;			  /* sends and chores in flight */
	bool active;
	bool fetching;
} run;

static Mode mode;
static int poll_fd;
static char *payload;
static size_t payload_length;
static int turn; /* the next sender in lockstep, kept from one command to the next */
static int64_t now;

/* Sources of events that are not connections. */
static Conn command_input;
static Conn pace_timer;
static Conn fetch_timer;

static void
watch(Conn *conn)
{
	struct epoll_event event = {EPOLLIN, {.ptr = conn}};

	if (epoll_ctl(poll_fd, EPOLL_CTL_ADD, conn->fd, &event) != 0)
		die("could not watch a descriptor: %s", strerror(errno));
}

static void
set_timer(const Conn *timer, int64_t when)
{
	struct itimerspec value = {.it_value = {when / NS_PER_SECOND, when % NS_PER_SECOND}};

	timerfd_settime(timer->fd, TFD_TIMER_ABSTIME, &value, NULL);
}

/* When the next statement should go out. */
static int64_t
next_send_time(void)
{
	return mode == PACED ? run.start + run.statements * NS_PER_SECOND / options.rate : now;
}

static bool
more_to_send(void)
{
	if (!run.active || options.senders == 0)
		return false;
	return run.limit ? run.statements < run.limit : next_send_time() < run.deadline;
}

static void
start_send(Conn *conn)
{
	int channel = (int) (run.statements * CHANNEL_STEP % options.channels);
	int64_t id;

	if (mode == PINGPONG)
		channel = 1 - conn->sender;
	else if (options.channels == options.senders)
		channel = conn->sender;

	/* A paced send is timed from when it was due, so waiting for a sender counts. */
	id = conn->sent_id = ledger_send(conn->sender, channel, next_send_time());
	for (int i = ID_DIGITS - 1; i >= 0 && payload_length > 0; i--, id /= 10)
		payload[i] = (char) ('0' + id % 10);
	wire->start(conn, SEND, channel_names[channel], payload);
	run.statements++;
	run.busy++;
}

static bool
floods(void)
{
	return mode == FLOOD || mode == EAGER;
}

/* Tells whether a sender that is free should send now, in the modes that flood. */
static bool
may_flood(void)
{
	return floods() && more_to_send() && (!options.window || ledger_outstanding < options.window);
}

static void
start_idle_senders(void)
{
	for (int i = 0; i < options.senders && may_flood(); i++)
	{
		if (senders[i].sent_id == 0)
			start_send(&senders[i]);
	}
}

static void
start_chore(Conn *conn)
{
	bool undo = conn->last == CHORE && options.chore_undo[0];

	if (!undo && options.fresh_channels)
		conn->renamings++;
	wire->start(conn, undo ? CHORE_UNDO : CHORE, chore_channel(conn), "");
	run.busy++;
}

static void
start_idle_fetchers(void)
{
	for (int i = 0; run.fetching && i < options.listeners; i++)
	{
		if (listeners[i].replies_due == 0)
			wire->start(&listeners[i], FETCH, listeners[i].cursor, "");
	}
}

/* Fetches again after a wait or a full batch, and otherwise waits or pauses. */
static void
continue_fetching(Conn *conn)
{
	if (conn->last == WAIT || conn->rows == options.fetch_size)
		wire->start(conn, FETCH, conn->cursor, "");
	else if (options.wait[0])
		wire->start(conn, WAIT, conn->cursor, "");
	else
		set_timer(&fetch_timer, now + options.fetch_pause_us * 1000LL);
}

/* Starts the sends that are due, in the modes where a reply alone does not decide. */
static void
start_due_sends(void)
{
	if (mode == PACED)
	{
		int64_t before = run.statements;

		for (int i = 0; i < options.senders && more_to_send() && next_send_time() <= now; i++)
		{
			if (senders[i].sent_id == 0)
				start_send(&senders[i]);
		}
		if (run.statements > before && next_send_time() > now)
			set_timer(&pace_timer, next_send_time());
	}
	else if (floods())
	{
		if (options.window)
			start_idle_senders();
	}
	else if (ledger_outstanding == 0 && more_to_send() && senders[turn].sent_id == 0)
	{
		start_send(&senders[turn]);
		turn = (turn + 1) % options.senders;
	}
}

static void
serve_conn(Conn *conn)
{
	int64_t outstanding = ledger_outstanding;
	bool was_busy = conn->replies_due > 0;

	now = wire->receive(conn);
	if (ledger_outstanding != outstanding)
		run.progress = now;
	if (!was_busy || conn->replies_due > 0)
		return;

	if (conn->sent_id != 0)
	{
		ledger_committed(conn->sent_id, now);
		conn->sent_id = 0;
		run.progress = now;
		run.busy--;
		if (may_flood())
			start_send(conn);
	}
	else if (conn->chore)
	{
		run.chores++;
		run.chores_until = now;
		run.busy--;
		if (now < run.deadline)
			start_chore(conn);
	}
	else if (run.fetching)
		continue_fetching(conn);
}

/* Serves one batch of events, and returns whether a command is waiting. */
static bool
serve_events(void)
{
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(poll_fd, events, MAX_EVENTS, run.active ? 1000 : -1);
	bool command = false;

	now = clock_ns();
	for (int i = 0; i < count; i++)
	{
		Conn *conn = events[i].data.ptr;

		if (conn == &command_input)
			command = true;
		else if (conn == &pace_timer || conn == &fetch_timer)
		{
			uint64_t expirations;
			bool expired = read(conn->fd, &expirations, sizeof(expirations)) > 0;

			if (expired && conn == &fetch_timer)
				start_idle_fetchers();
		}
		else
			serve_conn(conn);
		if (mode == EAGER && i % EAGER_EVENTS == EAGER_EVENTS - 1)
			serve_conn(senders);
		start_due_sends();
	}
	return command;
}

static void
serve_until_done(bool wait_for_arrivals)
{
	while (more_to_send() || run.busy > 0 || (wait_for_arrivals && ledger_outstanding > 0))
	{
		if (serve_events())
			die("interrupted");
		if (now - run.progress > PATIENCE_NS && now - run.chores_until > PATIENCE_NS)
			die("%lld notifications did not arrive, and %d statements got no reply",
				(long long) ledger_outstanding, run.busy);
	}
}

/* Each connection that starts, listens and ends counts as a chore. */
static void
connect_repeatedly(void)
{
	static Conn conn = {.sender = -1, .listener = -1};

	do
	{
		wire->open(&conn, options.address);
		client_listen(&conn, channel_names[0]);
		wire->close(&conn);
		run.chores++;
		run.chores_until = now = clock_ns();
	} while (now < run.deadline);
}

static void
start_load(void)
{
	ledger_reset();
	if (mode == CONNECT)
		connect_repeatedly();
	for (int i = 0; options.chore[0] && i < options.chores; i++)
		start_chore(&chores[i]);
	start_idle_senders();
	start_due_sends();
}

static void
serve_command(const char *command, double seconds, int64_t count)
{
	bool hold = strcmp(command, "hold") == 0;
	bool expect = strcmp(command, "expect") == 0;
	clock_t cpu_start = clock();

	for (int i = 0; hold && !options.fetch[0] && i < options.listeners; i++)
		client_execute(&listeners[i], "BEGIN");

	memset(&run, 0, sizeof(run));
	run.start = run.progress = run.chores_until = now = clock_ns();
	run.deadline = now + (int64_t) (seconds * NS_PER_SECOND);
	run.limit = count;
	run.active = true;
	run.fetching = options.fetch[0] && !hold;

	if (hold || strcmp(command, "run") == 0)
		start_load();
	else if (expect)
		ledger_expect(count);
	else if (strcmp(command, "drain") == 0)
	{
		for (int i = 0; !options.fetch[0] && i < options.listeners; i++)
			wire->query(&listeners[i], "COMMIT");
	}
	else
		die("unknown command \"%s\"", command);
	start_idle_fetchers();
	serve_until_done(!hold);
	run.active = run.fetching = false;

	printf("{\"sent\": %lld, \"seconds\": %.6f, \"chores\": %lld, \"chore_seconds\": %.6f"
		   ", \"generator_cpu_seconds\": %.6f",
		   (long long) ledger_sent, (run.progress - run.start) / 1e9, (long long) run.chores,
		   (run.chores_until - run.start) / 1e9, (double) (clock() - cpu_start) / CLOCKS_PER_SEC);
	ledger_print_latency();
	printf("}\n");
	if (!hold)
		ledger_reset();
}

static void
initialize(void)
{
	while (strcmp(mode_names[mode], options.mode) != 0)
	{
		if (++mode == MODE_COUNT)
			die("unknown mode \"%s\"", options.mode);
	}
	if (options.payload > 0 && options.payload < ID_DIGITS)
		die("a payload must be empty or hold its number");

	payload_length =
		options.pad_in_sql || options.payload == ANY_PAYLOAD ? ID_DIGITS : options.payload;
	payload = memset(allocate(payload_length + 1, 1), 'x', payload_length);

	poll_fd = epoll_create1(0);
	command_input.fd = STDIN_FILENO;
	pace_timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
	fetch_timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
	watch(&command_input);
	watch(&pace_timer);
	watch(&fetch_timer);
	ledger_init();
}

static void
print_pids(const char *before, const Conn *first, int count)
{
	printf("%s", before);
	for (int i = 0; i < count; i++)
		printf("%s%d", i > 0 ? ", " : "", first[i].pid);
}

int
main(int argc, char **argv)
{
	char line[128];

	parse_options(argc, argv);
	initialize();
	clients_connect(mode == PINGPONG);
	for (int i = 0; i < conn_count; i++)
		watch(&conns[i]);
	print_pids("{\"sender\": [", senders, options.senders);
	print_pids("], \"listener\": [", listeners, options.listeners);
	printf("]}\n");

	for (;;)
	{
		char command[16];
		double seconds;
		long long count;

		fflush(stdout);
		while (!serve_events())
			continue;
		if (fgets(line, sizeof(line), stdin) == NULL)
			break;
		if (sscanf(line, "%15s %lf %lld", command, &seconds, &count) != 3)
			die("malformed command");
		serve_command(command, seconds, count);
	}

	clients_disconnect();
	ledger_reset();
	return 0;
}
