# long
# Work is done exactly once under load, through PgBouncer, with kills, crashes and a promotion.

use v5.36;
use IPC::Run;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

use Fastnotify::Pooler;
use Fastnotify::Standby;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = new_node('main', conf => "wal_keep_size = 1GB\nlog_min_messages = warning\n");

# An older PgBouncer cannot negotiate the protocol's version.
local $ENV{PGMAXPROTOCOLVERSION} = '3.0';
my $directory = PostgreSQL::Test::Utils::tempdir();
connect_to($node)->query(<<~'SQL');
	CREATE TABLE sent (n bigserial);
	CREATE TABLE done (subscription text, n bigint);
	SELECT fastnotify_subscribe_durable(name, '{a}') FROM unnest('{taken,fetched}'::text[]) name;

	CREATE FUNCTION work(how_many int) RETURNS bigint BEGIN ATOMIC
		WITH i AS (INSERT INTO done SELECT 'taken', payload::bigint
		           FROM fastnotify_take('taken', how_many) RETURNING 1)
		SELECT count(*) FROM i;
	END;

	CREATE TABLE progress AS SELECT fastnotify_subscribe('fetched', resume => true) AS id;
	CREATE FUNCTION follow() RETURNS bigint LANGUAGE plpgsql AS $$
	DECLARE r record; count bigint := 0;
	BEGIN
		FOR r IN SELECT * FROM fastnotify_fetch('fetched', (TABLE progress)) LOOP
			INSERT INTO done VALUES ('fetched', r.payload::bigint);
			count := count + 1;
		END LOOP;
		IF count > 0 THEN
			PERFORM fastnotify_fetch('fetched', r.id, 0);
			UPDATE progress SET id = r.id;
		END IF;
		RETURN count;
	EXCEPTION WHEN serialization_failure OR SQLSTATE 'FN001' THEN RETURN 0;
	END $$;
	SQL

# The payloads are padded, so that the log is truncated many times.
my $send = <<~'SQL';
	\set count random(1, 5)
	BEGIN;
	WITH i AS (INSERT INTO sent SELECT FROM generate_series(1, :count) RETURNING n)
	SELECT pg_notify('a', lpad(n::text, :count * 1000)) FROM i;
	SQL
my %scripts = (
	'send@8' => "$send COMMIT;",
	'unsend@1' => "$send ROLLBACK;",
	'take@6' => "SELECT fastnotify_wait('taken', NULL, '1ms'); SELECT work(20);",
	'fail@1' => 'BEGIN; SAVEPOINT s; SELECT work(2); ROLLBACK TO s; SELECT work(1); ROLLBACK;',
	'follow@2' => 'SELECT follow();');
append_to_file("$directory/" . s/@.*//r, $scripts{$_}) for keys %scripts;

# Runs the load until the code, which gets a connection, has returned.
sub under_load ($server, $entrance, $code)
{
	my $client = connect_to($server);
	my $enough = 1000 + $client->query('SELECT count(*) FROM done');
	local $ENV{PGAPPNAME} = 'pgbench';
	my $pgbench = IPC::Run::start(
		[
			qw(pgbench -n -c 8 -T 600 --random-seed=1 -h), $entrance->host,
			'-p' => $entrance->port,
			(map { ('-f', "$directory/$_") } sort keys %scripts), 'postgres'
		],
		'&>' => "$directory/output");
	wait_for_query($client, "SELECT count(*) > $enough FROM done");
	sleep 0.5;
	$code->($client);
	$pgbench->kill_kill;
	return;
}

sub check_exactly_once ($server, $title)
{
	my $client = connect_to($server);
	wait_for_query(
		$client,
		"SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench' AND state <> 'idle'",
		0);
	wait_for_query($client, 'SELECT work(10000) + follow()', 0);
	for my $name (qw(taken fetched))
	{
		wait_for_query(
			$client,
			"SELECT work(10000) + follow() + pending FROM pg_stat_fastnotify_subscriptions WHERE name = '$name'",
			0);
		my $done = "SELECT n FROM done WHERE subscription = '$name'";
		is(
			$client->query(
					"SELECT (SELECT count(*) FROM (TABLE sent EXCEPT ALL $done) s),"
				  . "(SELECT count(*) FROM ($done EXCEPT ALL TABLE sent) s)"),
			'0|0',
			"$title: nothing $name is lost or doubled");
	}
	return;
}

{
	my $pooler = Fastnotify::Pooler->new($node, 4);
	under_load(
		$node, $pooler,
		sub ($client) {
			like($client->query(<<~'SQL'), qr/^t/m, 'backends are terminated');
				SELECT pg_terminate_backend(pid), pg_sleep(0.1) FROM pg_stat_activity
				WHERE application_name = 'pgbench' OR backend_type ~ 'durable log' LIMIT 3
				SQL
		});
}
check_exactly_once($node, 'through a pooler, with backends terminated');

for my $round (1 .. 2)
{
	under_load($node, $node, sub ($client) { $node->stop('immediate') });
	$node->start;
}
check_exactly_once($node, 'after crashes');

my $standby = standby_of($node, 'standby');
under_load($node, $node, sub ($client) { $standby->promote });
$node->stop('immediate');
under_load($standby, $standby, sub ($client) { });
check_exactly_once($standby, 'after a promotion');

my $client = connect_to($standby);
note $client->query('SELECT count(*) FROM sent') . ' were sent';
ok(wait_until('the log is small', sub { log_bytes($client) < 10_000_000 }), 'the log is small');

done_testing();
