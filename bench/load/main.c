/*
 * main.c
 *	  The load generator: one thread, many connections.
 *
 * It connects, prints a line of JSON, and then answers each command on its
 * standard input with another, so that all rounds use the same connections:
 *
 *	run SECONDS COUNT	send for that long, or COUNT statements if that is not 0,
 *						and wait for the last arrival
 *	hold 0 COUNT		put the listeners in a transaction, and send
 *	drain 0 0			end that transaction, and wait for the last arrival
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

typedef enum Mode
{
	FLOOD,
	LOCKSTEP,
	PINGPONG,
	PACED,
	CONNECT,
	MODE_COUNT
} Mode;

static const char *const mode_names[MODE_COUNT] = {"flood", "lockstep", "pingpong", "paced",
												   "connect"};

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
} run;

static Mode mode;
static int poll_fd;
static char *payload;
static size_t payload_length;
static int64_t now;

/* Sources of events that are not connections. */
static Conn command_input;
static Conn pace_timer;
static Conn fetch_timer;

static void
watch(Conn *conn)
{
	struct epoll_event event = {EPOLLIN, {.ptr = conn}};

	if (epoll_ctl(poll_fd, EPOLL_CTL_ADD, conn->stream.fd, &event) != 0)
		die("could not watch a descriptor: %s", strerror(errno));
}

static void
set_timer(const Conn *timer, int64_t when)
{
	struct itimerspec value = {.it_value = {when / NS_PER_SECOND, when % NS_PER_SECOND}};

	timerfd_settime(timer->stream.fd, TFD_TIMER_ABSTIME, &value, NULL);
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
	for (int i = ID_DIGITS - 1; i >= 0; i--, id /= 10)
		payload[i] = (char) ('0' + id % 10);
	wire_send(conn, channel_names[channel], payload, payload_length);
	wire_flush(conn);
	run.statements++;
	run.busy++;
}

static void
start_chore(Conn *conn)
{
	char channel[NAME_SIZE];

	snprintf(channel, sizeof(channel), "chore%d", (int) (conn - chores));
	wire_repeat(conn, conn->undo_next, conn->undo_next ? options.chore_undo : options.chore,
				channel);
	wire_flush(conn);
	conn->undo_next = options.chore_undo[0] && !conn->undo_next;
	run.busy++;
}

static void
start_fetch(void)
{
	wire_send(listeners, listeners->cursor, "", 0);
	wire_flush(listeners);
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
	else if (mode != FLOOD && ledger_outstanding == 0 && more_to_send())
	{
		Conn *conn = &senders[run.statements % options.senders];

		if (conn->sent_id == 0)
			start_send(conn);
	}
}

static void
serve_conn(Conn *conn)
{
	int64_t outstanding = ledger_outstanding;
	bool was_busy = conn->replies_due > 0;

	now = wire_receive(conn);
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
		if (mode == FLOOD && more_to_send())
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
	else if (options.fetch[0])
		set_timer(&fetch_timer, now + options.fetch_pause_us * 1000LL);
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
			bool expired = read(conn->stream.fd, &expirations, sizeof(expirations)) > 0;

			if (expired && conn == &fetch_timer && run.active && listeners->replies_due == 0)
				start_fetch();
		}
		else
			serve_conn(conn);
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
		wire_open(&conn, options.address);
		wire_execute(&conn, options.listen, channel_names[0]);
		wire_close(&conn);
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
	for (int i = 0; mode == FLOOD && i < options.senders && more_to_send(); i++)
		start_send(&senders[i]);
	start_due_sends();
	if (options.fetch[0] && listeners->replies_due == 0)
		start_fetch();
}

static void
serve_command(const char *command, double seconds, int64_t count)
{
	bool hold = strcmp(command, "hold") == 0;
	bool expect = strcmp(command, "expect") == 0;
	clock_t cpu_start = clock();

	for (int i = 0; hold && i < options.listeners; i++)
		wire_execute(&listeners[i], "BEGIN", "");

	memset(&run, 0, sizeof(run));
	run.start = run.progress = run.chores_until = now = clock_ns();
	run.deadline = now + (int64_t) (seconds * NS_PER_SECOND);
	run.limit = count;
	run.active = true;

	if (hold || strcmp(command, "run") == 0)
		start_load();
	else if (expect)
		ledger_expect(count);
	else if (strcmp(command, "drain") == 0)
	{
		for (int i = 0; i < options.listeners; i++)
		{
			wire_query(&listeners[i], "COMMIT", "");
			wire_flush(&listeners[i]);
		}
	}
	else
		die("unknown command \"%s\"", command);
	serve_until_done(!hold);
	run.active = false;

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
	if (options.payload != 0 && options.payload < ID_DIGITS)
		die("a payload must be empty or hold its number");

	payload_length = options.pad_in_sql ? ID_DIGITS : options.payload;
	payload = memset(allocate(payload_length + ID_DIGITS, 1), 'x', payload_length);

	poll_fd = epoll_create1(0);
	command_input.stream.fd = STDIN_FILENO;
	pace_timer.stream.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
	fetch_timer.stream.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
	watch(&command_input);
	watch(&pace_timer);
	watch(&fetch_timer);
	ledger_init();
	wire_init();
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
	printf("{\"sender_pid\": %d, \"listener_pid\": %d}\n", options.senders ? senders->pid : 0,
		   options.listeners ? listeners->pid : 0);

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
