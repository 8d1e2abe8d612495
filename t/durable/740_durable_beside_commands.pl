# Durable subscriptions beside an operator's grants, reindexing, dumps and restores.

use v5.36;
use Test::More;

use Fastnotify::DurableLog;
use Fastnotify::Faults;
use Fastnotify::Install;
use Fastnotify::Standby;
use Fastnotify::Subscriptions;
use Fastnotify::Test;

my $node = faulty_node('main', conf => "deadlock_timeout = 50ms\n");
my ($client, $operator) = map { connect_to($node) } 1, 2;
my $dump = temporary_directory() . '/dump';
my $grant = 'GRANT SELECT ON ALL TABLES IN SCHEMA fastnotify_data TO';
my @churn = (
	"SELECT count(fastnotify_notify('a', lpad(n::text, 500000))) FROM generate_series(1, 20) n",
	"SELECT count(*) FROM fastnotify_take('s')");

$client->query('CREATE ROLE one; CREATE ROLE two');
subscribe_as(durable => $client, 's', 'a');
$client->query("SELECT fastnotify_configure('s', retry_delay => '0')");

sub wait_for_lock ($waiter)
{
	return wait_for_event($node, $waiter, 'Lock');
}

subtest 'a command that is left open' => sub {
	my @commands =
	  ("$grant one", join ';', map { "ALTER INDEX ${_}_key SET (fillfactor = 91)" } @LOGS);
	for my $command (@commands)
	{
		wait_for_no_worker($client);
		$operator->query("BEGIN; $command");
		$client->query($_) for @churn;
		my $waits_for = wait_until(
			'the worker waits',
			sub {
				$client->query(
					"SELECT wait_event_type FROM pg_stat_activity WHERE backend_type ~ 'durable log'"
					  . " AND wait_event_type IN ('Lock', 'Extension')");
			});
		if (is($waits_for, 'Extension', "is not waited for under a lock: $command"))
		{
			send_each($client, 'a', 1);
			is(take($client, 's'), 1, 'readers go on');
		}
		is($operator->sqlstate('COMMIT'), '00000', 'it commits');
		ok(wait_for_small_log($client, 1), 'and then the space comes back');
	}
};

subtest 'a change of privileges during a truncation' => sub {
	for my $command ("$grant two", 'DROP OWNED BY two')
	{
		my $flag = pause_worker($node, $client, 'durable-truncated', @churn);
		wait_for_lock($operator->start($command));
		unlink $flag;
		is($operator->finish->{error}, undef, "waits, and succeeds: $command");
	}
	wait_for_no_worker($client);
};

subtest 'reindexing' => sub {
	my @indexes = map {
		(
			"${_}_key",
			$client->query(
				"SELECT indexrelid::regclass FROM pg_index, pg_class c WHERE c.oid = '$_'::regclass"
				  . ' AND indrelid = reltoastrelid'))
	} @LOGS;
	$client->query("SELECT fastnotify_notify('a', lpad('long', 10000))");
	my $log = $client->query("SELECT count(*) FROM $LOGS[1] WHERE kind = 'm'");
	for my $first (@indexes[ 0, 2, 2 * $log + 1 ])
	{
		$operator->query("BEGIN; REINDEX INDEX $first");
		wait_for_lock($client->start('BEGIN;' . take_sql('s')));
		is($operator->sqlstate(join ';', map { "REINDEX TABLE $_" } @LOGS),
			'00000', "can go on from $first to the others");
		$operator->query('COMMIT');
		is($client->finish->{error}, undef, 'and so can the reader that waited');
		$client->query('ROLLBACK');
	}
	$operator->query($_)
	  for 'REINDEX SCHEMA CONCURRENTLY fastnotify_data', "VACUUM FULL $LOGS[$log]",
	  "CLUSTER $LOGS[$log] USING fastnotify_durable_log_${log}_key";
	like(take($client, 's'), qr/^long#\d$/, 'the row is still there');
};

subtest 'a dump on a standby' => sub {
	my $standby = standby_of($node, 'standby',
		conf => "hot_standby_feedback = on\nmax_standby_streaming_delay = -1\n");
	my $watcher = connect_to($standby);

	# The dump stops at this table, which comes after the logs, since nobody reads its output.
	$client->query(
		'CREATE TABLE last AS SELECT lpad(n::text, 1000) FROM generate_series(1, 2000) n');
	wait_for_replay($node, $standby);
	## no critic (RequireBriefOpen)
	open my $output, '-|', 'pg_dump', '-d', $standby->connstr('postgres') or die $!;
	my $pid = wait_until(
		'the dump has copied the logs',
		sub {
			$watcher->query("SELECT pid FROM pg_stat_activity WHERE query ~ '^COPY public.last'");
		});
	my $locks =
	  "SELECT count(*) FROM pg_locks WHERE relation::regclass::text ~ 'durable_log' AND pid =";
	if (is($watcher->query("$locks $pid"), 0, 'keeps no lock on the logs'))
	{
		$client->query($_) for @churn;
		wait_for_small_log($client, 1);
		wait_for_replay($node, $standby);
	}
	is(scalar(grep { /\th\t/ } <$output>), 2, 'has both headers');
	ok(close($output), 'and ends well after a truncation');

	$watcher->query($_)
	  for "SELECT set_config('search_path', '', false)", 'SET synchronize_seqscans = off', 'BEGIN',
	  "LOCK TABLE $LOGS[0] IN ACCESS SHARE MODE NOWAIT";
	is($watcher->query("$locks pg_backend_pid()"), 0, 'nor does a worker of a parallel one');
	is($watcher->sqlstate("COPY (SELECT 1 / (upto - upto) FROM $LOGS[0]) TO STDOUT"),
		'22012', 'an error is passed on');
	$standby->stop;
	$client->query('DROP TABLE last');
};

sub new_database ($name)
{
	$client->query("CREATE DATABASE $name");
	my $there = connect_to($node, database => $name);
	$there->query('CREATE EXTENSION fastnotify');
	return $there;
}

sub restore_table ($database, $table)
{
	my @command = (qw(pg_restore --data-only -d), $node->connstr($database), $dump);
	return (attempt(@command, '-t', "fastnotify_durable_$table"))[0];
}

subtest 'a restore beside a reader of the view' => sub {

	# Most of this log could be reclaimed.
	$operator->query("BEGIN; LOCK $LOGS[0], $LOGS[1] IN ACCESS SHARE MODE");
	$client->query($_) for @churn;
	send_range($client, 'a', 1, 3);
	must(qw(pg_dump -Fc -Z0 -f), $dump, '-d', $node->connstr('postgres'));
	$operator->query('COMMIT');

	my $number = 0;
	for my $order ('subscriptions channels log_0 log_1', 'log_1 subscriptions log_0 channels')
	{
		my $name = 'copy' . ++$number;
		my $there = new_database($name);
		my @restored = grep {
			my $is_restored = restore_table($name, $_);
			view_of($there, 's', 'pending');
			wait_for_no_worker($client);
			$is_restored;
		} split ' ', $order;
		is("@restored", $order, "succeeds in this order: $order");
		is(view_of($there, 's', 'pending, gap'), '3|f', 'is whole');
		ok(@restored == 4 && wait_for_small_log($there, 1), 'and is then looked after');
	}

	my ($restorer, $reader) = (new_database('slow'), connect_to($node, database => 'slow'));
	$restorer->query(
		"BEGIN; INSERT INTO fastnotify_data.fastnotify_durable_channels VALUES (1, 1, false, 'b')");
	is($reader->sqlstate("SET lock_timeout = '1s'; TABLE pg_stat_fastnotify_subscriptions"),
		'00000', 'the view does not wait for one');
};

subtest 'subscribing again after a gap' => sub {
	my $all = 'FROM generate_series(1, 100) n';
	$client->query("SELECT fastnotify_subscribe_durable('s' || n, '{b}') $all");
	for my $libraries ('', 'fastnotify')
	{
		$node->append_conf('postgresql.conf', "shared_preload_libraries = '$libraries'");
		$node->restart;
		($client = connect_to($node))->query('NOTIFY b; SELECT txid_current()') unless $libraries;
	}
	$client = connect_to($node);
	is(view_of($client, 's100', 'gap'), 't', 'there is one');
	$client->query("SELECT fastnotify_subscribe('s' || n, '{b}') $all");
	cmp_ok(
		$client->query(
			"SELECT count(*) FROM (SELECT xmin FROM $LOGS[0] UNION ALL SELECT xmin FROM $LOGS[1]) l"
			  . ' WHERE xmin = (SELECT xmin FROM fastnotify_data.fastnotify_durable_subscriptions'
			  . " WHERE name = 's1')"),
		'<=', 100,
		'writes a row for each at most');
	is(view_of($client, 's100', 'gap') . view_of($client, 's', 'gap'), 'ft', 'and mends no other');
};

done_testing();
