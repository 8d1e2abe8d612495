# Unchanged SQL gives the same results, tags, errors and notifications as on a
# server without the library.

use v5.36;

use Test::More;

use Fastnotify::Routes;
use Fastnotify::Test;

my $CONF = "max_prepared_transactions = 2\n";
my $stock = new_node('stock', conf => $CONF, preload => '', extension => 0);
my $node = new_node('main', conf => $CONF . 'fastnotify.max_queue_size = 4MB');

my ($longest, $too_long) = ('c' x 63, 'c' x 64);
my $CHANNELS = 'SELECT c FROM pg_listening_channels() c ORDER BY 1';

my @script = (
	qq{LISTEN ch; LISTEN "Mixed"; LISTEN "12+""34"; LISTEN "a:b#c.d"; LISTEN $too_long},
	'LISTEN ch', $CHANNELS,

	# Identifiers
	'NOTIFY CH', 'NOTIFY Mixed', 'NOTIFY "Mixed"', 'NOTIFY "12+""34"', 'NOTIFY ""', 'NOTIFY a.b',
	"NOTIFY $too_long",
	(map { "SELECT pg_notify($_, 'x')" } "'CH'", "'Mixed'", "'a:b#c.d'", "''", 'NULL'),
	(map { "SELECT pg_notify('$_', 'x')" } $longest, $too_long, "\xc3\xa9" x 32),

	# Payloads
	(map { "NOTIFY ch, '$_'" } '', 'p' x 7999, 'p' x 8000, "\xc3\xa9" x 4000),
	(map { "SELECT pg_notify('ch', $_)" } 'NULL', "repeat('p', 7999)", "repeat('p', 8000)"),
	"SELECT pg_notify('', repeat('p', 8000))",
	"SELECT pg_notify('ch', repeat('p', 2000000))",
	"CREATE TEMP TABLE toasted AS SELECT repeat('p', 7000) AS p",
	"SELECT pg_notify('ch', p) FROM toasted",
	"SELECT pg_notify('ch', 'x') IS NULL, pg_typeof(pg_notify('ch', 'y'))",

	# Transactions
	"NOTIFY ch, 'x'; NOTIFY ch, 'y'; SELECT pg_notify('ch', 'x'), pg_notify('ch', NULL); NOTIFY ch",
	"NOTIFY ch, 'x'; SELECT 1 / 0",
	'BEGIN',
	'NOTIFY ch',
	'SAVEPOINT s',
	"SELECT pg_notify('', '')",
	'NOTIFY ch',
	'ROLLBACK TO s',
	"NOTIFY ch, 'y'",
	'COMMIT',
	'BEGIN READ ONLY; NOTIFY ch; COMMIT AND CHAIN',
	"NOTIFY ch, 'y'; COMMIT",
	'BEGIN; NOTIFY fresh; LISTEN fresh; COMMIT',
	'BEGIN; NOTIFY fresh; UNLISTEN fresh; COMMIT',
	"BEGIN; LISTEN undone; UNLISTEN ch; $CHANNELS; ROLLBACK",
	$CHANNELS,
	(
		map { ("BEGIN; $_; PREPARE TRANSACTION 'p'", "COMMIT PREPARED 'p'") } 'NOTIFY ch',
		"SELECT pg_notify('ch', '')",
		'LISTEN more',
		'UNLISTEN ch',
		'SAVEPOINT s; NOTIFY ch; ROLLBACK TO s'),

	# Restricted places
	"CREATE FUNCTION pg_temp.stable() RETURNS void STABLE LANGUAGE sql AS 'NOTIFY ch'",
	'SELECT pg_temp.stable()',
	"CREATE FUNCTION in_worker() RETURNS void PARALLEL SAFE LANGUAGE plpgsql"
	  . " AS \$\$ BEGIN PERFORM pg_notify('ch', 'x'); END \$\$",
	"SELECT count(set_config(name, 'on', true)) FROM pg_settings"
	  . " WHERE name IN ('force_parallel_mode', 'debug_parallel_query'); SELECT in_worker()",
	'DROP FUNCTION in_worker',

	'UNLISTEN absent',
	'UNLISTEN "Mixed"',
	$CHANNELS,
	'BEGIN; DISCARD ALL',
	'ROLLBACK',
	$CHANNELS,
	'UNLISTEN *',
	$CHANNELS,
	'LISTEN ch',
	'DISCARD ALL',
	$CHANNELS,
	'NOTIFY ch',
	"BEGIN; UNLISTEN *; PREPARE TRANSACTION 'p'",
	"COMMIT PREPARED 'p'",
	'SELECT pg_notification_queue_usage() < 0.001',);

sub transcript ($client)
{
	my @entries;
	for my $sql (@script)
	{
		my $result = $client->run($sql);
		my @heard = $client->take_notifications;

		# This hint is the one difference, and is tested below.
		delete $result->{error}{hint}
		  if $result->{error} && $result->{error}{message} =~ /^payload/;
		push @entries,
		  {
			sql => substr($sql, 0, 80),
			heard => texts(@heard),
			from_self => [ map { $_->{pid} == $client->pid } @heard ],
			%$result
		  };
	}
	return \@entries;
}

my $expected = transcript(connect_to($stock));
is_deeply(transcript(unaccelerated($node)), $expected, 'with acceleration off');
my $route = sent_counts(connect_to($node),
	sub { is_deeply(transcript(accelerated($node)), $expected, 'with acceleration on') });
like($route, qr/^[1-9]\d+ fast, 0 core$/, 'which took the fast path throughout');

my $client = accelerated($node);
is_deeply(
	[ @{ $client->error("SELECT pg_notify('ch', repeat('p', 8000))") }{qw(sqlstate message)} ],
	[ '22023', 'payload string too long' ],
	'8,000 bytes is an error');

for my $sql ("SELECT pg_notify('ch', repeat('p', 8000))", "NOTIFY ch, '" . 'p' x 8000 . "'")
{
	like(
		$_->error($sql)->{hint},
		qr/fastnotify_notify\(\) takes 1048576/,
		'whose hint has the way out') for $client, unaccelerated($node);
}

subtest 'pg_notification_queue_usage() reports the fuller queue' => sub {
	my $stuck = core_listener_on($node, 'ch');
	my $fill =
	  "SELECT count(pg_notify('ch', n || repeat('p', 7000))) FROM generate_series(1, 100) n";
	my $usage = 'SELECT pg_notification_queue_usage() = greatest(queue_usage, core_queue_usage),'
	  . ' sign(queue_usage - core_queue_usage) FROM pg_stat_fastnotify';

	$stuck->query('BEGIN');
	unaccelerated($node)->query($fill);
	is($client->query($usage), 't|-1', "core's");
	$client->query($fill);
	is($client->query($usage), 't|1', "fastnotify's");
	cmp_ok($client->query('SELECT pg_notification_queue_usage()'), '>', 0.15, 'as a fraction');
};

done_testing();
