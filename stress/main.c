/*
 * main.c
 *	  Options, rounds and the baseline.  stress.h describes the whole.
 */
#include "stress.h"

#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHAPES 5

Options options = {.conninfo = "", .seed = 1, .deliveries = 1000000, .bulk = 20000, .timeout = 60};
Round this_round;
_Atomic uint64_t counters[COUNTERS];

static const char *const counter_names[COUNTERS] = {
	[COUNT_DELIVERIES] = "deliveries",
	[COUNT_FETCHED] = "deliveries to subscriptions",
	[COUNT_GROUP_DELIVERIES] = "deliveries to worker groups",
	[COUNT_DURABLE_DELIVERIES] = "deliveries to durable subscriptions",
	[COUNT_TAKEN] = "rows taken",
	[COUNT_TAKEN_AGAIN] = "rows taken again",
	[COUNT_TAKEN_IN_ORDER] = "rows taken in order",
	[COUNT_RETRIED] = "rows retried",
	[COUNT_REVIVED] = "dead rows revived",
	[COUNT_COURIER_DELIVERIES] = "deliveries by courier",
	[COUNT_LARGE_PAYLOADS] = "large payloads",
	[COUNT_COMMITS] = "commits",
	[COUNT_ABORTS] = "aborts",
	[COUNT_SAVEPOINT_ROLLBACKS] = "savepoint rollbacks",
	[COUNT_SERIALIZATION_FAILURES] = "serialization failures at commit",
	[COUNT_CANCELS] = "statements cancelled",
	[COUNT_TERMINATIONS] = "backends terminated",
	[COUNT_COURIER_TERMINATIONS] = "couriers terminated",
	[COUNT_LISTEN_CHANGES] = "changes of channels",
	[COUNT_UNDONE_LISTENS] = "changes of channels rolled back",
	[COUNT_VISIBILITY_PROBES] = "visibility probes",
	[COUNT_SPILLS_SEEN] = "sightings of backlog on disk",
	[COUNT_OPERATOR_COMMANDS] = "commands of an operator",
};

static const char usage[] =
	"usage: fastnotify_stress [OPTION]... [CONNINFO]\n"
	"  --seed=N            seed of every random choice (1)\n"
	"  --deliveries=N      run until so many have been checked (1000000)\n"
	"  --bulk=N            most notifications in one statement (20000)\n"
	"  --readers=CONNINFO  where listeners connect, if to a standby\n"
	"  --timeout=SECONDS   a wait so long is a failure (60)\n"
	"It makes the extension, and tables named stress_*, in the given database.\n"
	"It changes that database's settings and rules, and needs pg_dump on the PATH.\n";

/* All that must be given back when the last reader has gone. */
static const char holdings_query[] =
	"SELECT format('memory %s, disk %s, registry %s, files %s, listeners %s, channels %s, "
	"subscriptions %s, groups %s', memory_bytes, disk_bytes, registry_bytes,"
	" (SELECT count(*) FROM pg_ls_dir('base/pgsql_tmp/pgsql_tmp.fastnotify', true, false)),"
	" (SELECT count(*) FROM pg_stat_fastnotify_listeners),"
	" (SELECT count(*) FROM pg_stat_fastnotify_channels),"
	" (SELECT count(*) FROM pg_stat_fastnotify_subscriptions),"
	" (SELECT count(*) FROM pg_stat_fastnotify_groups)) AS answer FROM pg_stat_fastnotify";

typedef struct Server
{
	Connection connection;
	char baseline[256];
} Server;

static _Noreturn void
exit_with_usage(void)
{
	fputs(usage, stderr);
	exit(2);
}

static uint64_t
number_argument(uint64_t least, uint64_t most)
{
	char *end;
	uint64_t number = strtoull(optarg, &end, 10);

	if (end == optarg || *end != '\0' || number < least || number > most)
		exit_with_usage();
	return number;
}

static void
parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{"seed", required_argument, NULL, 's'},	   {"deliveries", required_argument, NULL, 'd'},
		{"bulk", required_argument, NULL, 'b'},	   {"readers", required_argument, NULL, 'r'},
		{"timeout", required_argument, NULL, 't'}, {0}};
	int letter;

	while ((letter = getopt_long(argc, argv, "", known, NULL)) != -1)
	{
		if (letter == 's')
			options.seed = number_argument(0, UINT32_MAX);
		else if (letter == 'd')
			options.deliveries = number_argument(1, INT64_MAX);
		else if (letter == 'b')
			options.bulk = (int) number_argument(1, 1000000);
		else if (letter == 'r')
			options.reader_conninfo = optarg;
		else if (letter == 't')
			options.timeout = (int) number_argument(1, 86400);
		else
			exit_with_usage();
	}
	if (optind < argc)
		options.conninfo = argv[optind++];
	if (optind < argc)
		exit_with_usage();
	if (options.reader_conninfo == NULL)
		options.reader_conninfo = options.conninfo;
}

static void
set_up(Connection *primary, Connection *readers)
{
	char position[32];

	insist(primary,
		   "CREATE EXTENSION IF NOT EXISTS fastnotify;"
		   "DROP TABLE IF EXISTS stress_progress, stress_baton, stress_skew;"
		   "CREATE TABLE stress_progress (actor int PRIMARY KEY, newest bigint DEFAULT 0);"
		   "CREATE TABLE stress_baton AS SELECT 0::bigint AS holder, 0::bigint AS previous;"
		   "CREATE TABLE stress_skew (id int PRIMARY KEY, n bigint DEFAULT 0);"
		   "INSERT INTO stress_progress SELECT generate_series(0, %d);"
		   "INSERT INTO stress_skew SELECT generate_series(0, %d)",
		   ACTORS - 1, 2 * SENDERS - 1);

	insist(primary, "SELECT current_setting('fastnotify.accelerate')::bool::int AS answer");
	if (answer(primary, 0, 0) == 0)
		fail("checker", "fastnotify.accelerate must be on, as it is by default");

	insist(readers, "SELECT pg_is_in_recovery()::int AS answer");
	options.standby = answer(readers, 0, 0) != 0;
	insist(primary, "SELECT pg_current_wal_flush_lsn() AS answer");
	snprintf(position, sizeof(position), "%s", PQgetvalue(primary->answer, 0, 0));
	while (options.standby)
	{
		insist(readers, "SELECT (pg_last_wal_replay_lsn() >= '%s')::int AS answer", position);
		if (answer(readers, 0, 0) != 0)
			break;
		usleep(10000);
	}

	/* A run that failed has left its subscriptions behind. */
	insist(readers, "SELECT fastnotify_unsubscribe(name) FROM pg_stat_fastnotify_subscriptions "
					"WHERE datname = current_database() AND name ^@ 'stress_'");
}

/* A standby may yet have to replay what nobody waited for in the last round. */
static void
catch_up(Connection *primary, Connection *standby)
{
	char after[128];

	insist(standby, "SELECT fastnotify_subscribe('stress_fence', '{stress_fence}') AS answer");
	snprintf(after, sizeof(after), "%s", PQgetvalue(standby->answer, 0, 0));
	insist(primary, "SELECT fastnotify_notify('stress_fence')");
	insist(standby,
		   "SELECT fastnotify_wait('stress_fence', '%s', '%d s')::int AS answer;"
		   "SELECT fastnotify_unsubscribe('stress_fence')",
		   after, options.timeout);
	if (answer(standby, 0, 0) == 0)
		fail("lost", "the standby did not hear of the end of the round");
}

static const char *
holdings(Server *server)
{
	insist(&server->connection, "%s", holdings_query);
	return PQgetvalue(server->connection.answer, 0, 0);
}

static uint64_t
delivered_by_courier(Server *server)
{
	insist(&server->connection, "SELECT delivered_by_courier AS answer FROM pg_stat_fastnotify");
	return answer(&server->connection, 0, 0);
}

/* Backends take a moment to exit. */
static void
check_baseline(Server *server)
{
	double since = seconds();

	while (strcmp(holdings(server), server->baseline) != 0)
	{
		if (seconds() - since >= options.timeout)
			fail("leak", "the server holds %s, and began with %s", holdings(server),
				 server->baseline);
		usleep(5000);
	}
}

static void
cast(Actor *actor, int id)
{
	*actor =
		(Actor){.id = id,
				.random = options.seed << 32 | (uint64_t) this_round.number << 8 | (uint64_t) id,
				.main.conninfo = id < SENDERS ? options.conninfo : options.reader_conninfo,
				.side.conninfo = options.conninfo};
}

static void
dismiss(Actor *actor)
{
	disconnect(&actor->main);
	disconnect(&actor->side);
}

/*
 * Rounds take five shapes in turn: many small transactions, for the races;
 * large ones, for the backlog; very few, since only the end of a round can show
 * a lost wakeup; broadcasts between private messages, for the space; and readers
 * that all have the same channels, for the bundles.
 */
static void
choose_shape(Actor *chooser)
{
	static const uint32_t least_transactions[SHAPES] = {60, 15, 3, 30, 100};
	int shape = this_round.number % SHAPES;
	uint32_t least = least_transactions[shape];

	this_round.bulky = shape == 1;
	this_round.crowded = shape == 3;
	this_round.alike = shape == 4;
	this_round.transactions_per_sender = (int) (least + random_below(chooser, least));
	this_round.durable = this_round.number % 3 == 0 && !options.standby;
	this_round.ordered = this_round.durable && this_round.number / 3 % 3 != 2;
	this_round.operated = shape != 2 && !options.standby;
	this_round.lossy_groups = this_round.number % 3 == 2;
	this_round.stopping = false;
	for (int prefix = 0; prefix < PREFIXES; prefix++)
		this_round.prefix_used[prefix] = false;
	for (int channel = 0; channel < CHANNELS; channel++)
		this_round.bytes_sent[channel] = 0;
}

static void
play_round(void)
{
	Actor *actors = this_round.actors;
	Actor saboteur;
	Actor caretaker;

	cast(&saboteur, ACTORS);
	cast(&caretaker, ACTORS + 1);
	choose_shape(&saboteur);
	for (int id = 0; id < ACTORS; id++)
		cast(&actors[id], id);
	subscribe_hermit();

	for (int id = SENDERS; id < ACTORS; id++)
	{
		if (id < FIRST_SUBSCRIBER)
			start_thread(&actors[id], listener_main, &actors[id]);
		else if (id < FIRST_MEMBER)
			start_thread(&actors[id], subscriber_main, &actors[id]);
		else if (id < FIRST_TAKER)
			start_thread(&actors[id], member_main, &actors[id]);
		else
			start_thread(&actors[id], taker_main, &actors[id]);
	}
	pthread_barrier_wait(&this_round.readers_ready);
	for (int id = 0; id < SENDERS; id++)
		start_thread(&actors[id], sender_main, &actors[id]);
	start_thread(&saboteur, saboteur_main, &saboteur);
	if (this_round.operated)
		start_thread(&caretaker, operator_main, &caretaker);

	for (int id = 0; id < SENDERS; id++)
		pthread_join(actors[id].thread, NULL);
	this_round.stopping = true;
	pthread_join(saboteur.thread, NULL);
	if (this_round.operated)
		pthread_join(caretaker.thread, NULL);
	for (int id = SENDERS; id < ACTORS; id++)
		pthread_join(actors[id].thread, NULL);

	dismiss(&saboteur);
	dismiss(&caretaker);
	for (int id = 0; id < ACTORS; id++)
		dismiss(&actors[id]);
	settle_hermit();
}

static void
check_round(void)
{
	for (const Stream *stream = all_streams(); stream != NULL; stream = stream->next)
	{
		check_stream(stream);
		counters[COUNT_DELIVERIES] += stream->count;
	}
	check_order();
	reset_groups();
	reset_pools();
	for (size_t i = 0; i < transaction_count(); i++)
	{
		counters[COUNT_COMMITS] += transaction_at(i)->outcome == COMMITTED;
		counters[COUNT_ABORTS] += transaction_at(i)->outcome == ABORTED;
	}
	forget_history();
}

static void
report_hang(int signal_number)
{
	static const char message[] = "FAILED: hang: a round did not end\n";

	(void) signal_number;
	_exit(write(STDOUT_FILENO, message, sizeof(message) - 1) < 0 ? 2 : 1);
}

int
main(int argc, char **argv)
{
	Server servers[2] = {0};
	double since = seconds();
	uint64_t by_courier_before;

	parse_options(argc, argv);
	name_channels();
	setvbuf(stdout, NULL, _IOLBF, 0);
	signal(SIGALRM, report_hang);
	pthread_barrier_init(&this_round.readers_ready, NULL, ACTORS - SENDERS + 1);
	pthread_barrier_init(&this_round.sending_over, NULL, ACTORS - SENDERS);

	alarm((unsigned) options.timeout);
	servers[0].connection.conninfo = options.conninfo;
	servers[1].connection.conninfo = options.reader_conninfo;
	set_up(&servers[0].connection, &servers[1].connection);
	for (int i = 0; i < 2; i++)
		snprintf(servers[i].baseline, sizeof(servers[i].baseline), "%s", holdings(&servers[i]));
	reset_groups();
	reset_pools();
	by_courier_before = delivered_by_courier(&servers[1]);

	/* Every shape of round is played at least once. */
	for (; counters[COUNT_DELIVERIES] < options.deliveries || this_round.number < SHAPES;
		 this_round.number++)
	{
		alarm(3 * (unsigned) options.timeout);
		play_round();
		check_round();
		if (options.standby)
			catch_up(&servers[0].connection, &servers[1].connection);
		for (int i = 0; i < 2; i++)
			check_baseline(&servers[i]);
		fprintf(stderr, "round %d: %" PRIu64 " deliveries after %.1f s\n", this_round.number,
				(uint64_t) counters[COUNT_DELIVERIES], seconds() - since);
	}

	counters[COUNT_COURIER_DELIVERIES] = delivered_by_courier(&servers[1]) - by_courier_before;
	printf("rounds: %d\nseconds: %.0f\n", this_round.number, seconds() - since);
	for (int i = 0; i < COUNTERS; i++)
		printf("%s: %" PRIu64 "\n", counter_names[i], (uint64_t) counters[i]);
	printf("back at the baseline: %s\nviolations: 0\n", servers[1].baseline);
	for (int i = 0; i < 2; i++)
		disconnect(&servers[i].connection);
	return 0;
}
